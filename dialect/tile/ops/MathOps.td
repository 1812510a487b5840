// Arithmetic that upstream's dialects lack. Included by Ops.td.

def Tile_CastOp : Tile_Op<"cast", [Pure, Elementwise]> {
  let summary = "Convert between any two float types";
  let description = [{
    The value is rounded once, by default to the nearest. A cast to fp8
    saturates: what is too large, infinity included, becomes the largest finite
    value. NaN stays NaN.

        %b = tile.cast %a rounding toward_zero : tensor<128xf32, #l> to tensor<128xf16, #l>
  }];
  let arguments = (ins Tile_Floats:$source,
                       DefaultValuedAttr<Tile_Rounding, "Rounding::NearestEven">:$rounding);
  let results = (outs Tile_Floats:$result);
  let assemblyFormat = [{
    $source (`rounding` $rounding^)? attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_ApproxOp : Tile_Op<"approx", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "A function as one instruction of the special-function unit computes it";
  let description = [{
    Good to about 22 bits, or 11 for `tanh`; subnormal f32 numbers count as zero.
    f16 and bf16 are computed in f32. The math dialect has the exact functions.

        %p = tile.approx exp2 %scores : tensor<64x128xf32, #l>
  }];
  let arguments = (ins Tile_ApproxFunction:$function, Tile_Floats:$source);
  let results = (outs Tile_Floats:$result);
  let assemblyFormat = "$function $source attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_LibdeviceOp : Tile_Op<"libdevice", [Pure, Elementwise]> {
  let summary = "Call a function of NVIDIA's libdevice on each element";
  let description = [{
    The element types must be those that the function declares. A scalar
    operand goes to every call.

        %y = tile.libdevice "__nv_erfinvf"(%x) : (tensor<128xf32, #l>) -> tensor<128xf32, #l>
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Tile_Value>:$inputs);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllTypesMatch<["c", "result"]>]> {
  let summary = "The matrix product `a` x `b`, plus `c`";
  let description = [{
    The shapes are MxK, KxN and MxN, with or without a batch dimension in front.

    | Operands                   | Accumulator | Runs on                       |
    |----------------------------|-------------|-------------------------------|
    | f16                        | f16, f32    | tensor cores                  |
    | bf16                       | f32         | tensor cores                  |
    | fp8, either type for each  | f32         | tensor cores, from sm_89      |
    | i8, signed unless marked   | i32         | tensor cores                  |
    | f32 with `tf32`            | f32         | tensor cores; drops 13 bits   |
    | f32; f64                   | f32; f64    | fused multiply-adds           |

    Any layouts and extents work. No data moves if `c` has an MMA layout (for
    multiply-adds, a blocked one) and `a` and `b` have its dot-operand layouts.

        %d = tile.dot %a, %b, %c
           : tensor<64x32xf16, #a>, tensor<32x64xf16, #b> to tensor<64x64xf32, #mma>
  }];
  let arguments = (ins Tile_Tile:$a, Tile_Tile:$b, Tile_Tile:$c, UnitAttr:$tf32,
                       UnitAttr:$a_unsigned, UnitAttr:$b_unsigned);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $c oilist(`tf32` $tf32 | `a_unsigned` $a_unsigned | `b_unsigned` $b_unsigned)
    attr-dict `:` type($a) `,` type($b) `to` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool usesTensorCores() { return getTf32() || elementBytes(getA().getType().getElementType()) < 4; }
  }];
}
