// Pointers and global memory. Included by Ops.td.

def Tile_AddPtrOp : Tile_Op<"addptr", [Pure, Elementwise, AllTypesMatch<["base", "result"]>,
                                       Tile_PointersLike<"offset", "base">]> {
  let summary = "Advance pointers by a signed number of elements";
  let description = [{
    The offsets of one tile must not straddle the overflow of their type.

        %q = tile.addptr %p, %i x f16 : tensor<128xi32, #layout>
  }];
  let arguments = (ins Tile_Pointers:$base, Tile_Integers:$offset, TypeAttr:$element);
  let results = (outs Tile_Pointers:$result);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_PtrToIntOp : Tile_Op<"ptr_to_int", [Pure, Elementwise,
                                             Tile_PointersLike<"result", "source">]> {
  let summary = "The address in a pointer";
  let description = [{ `%a = tile.ptr_to_int %p : tensor<128xi64, #layout>` }];
  let arguments = (ins Tile_Pointers:$source);
  let results = (outs Tile_ValueOf<I64.predicate, "an i64 or a tile of i64">:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Tile_IntToPtrOp : Tile_Op<"int_to_ptr", [Pure, Elementwise,
                                             Tile_PointersLike<"source", "result">]> {
  let summary = "The pointer to an address in global memory";
  let description = [{ `%p = tile.int_to_ptr %a : tensor<128xi64, #layout>` }];
  let arguments = (ins Tile_ValueOf<I64.predicate, "an i64 or a tile of i64">:$source);
  let results = (outs Tile_Pointers:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def Tile_AssumeOp : Tile_Op<"assume", [Pure, Tile_Renames, SameOperandsAndResultType]> {
  let summary = "Promise facts about integers, pointers or a mask, so that accesses get wider";
  let description = [{
    Each list has one power of two for each dimension, or one for a scalar.
    Along a dimension, aligned groups of `contiguous` elements rise by 1 (for
    pointers, by the size of `element`), and aligned groups of `constant`
    elements are equal. The first element of each contiguous run is a multiple of
    `multiple_of` (for pointers, in bytes). A false promise gives wrong results.

        %b = tile.assume %a multiple_of [1, 16] contiguous [1, 8] : tensor<64x64xi32, #l>
  }];
  let arguments = (ins Tile_Value:$source, OptionalAttr<DenseI64ArrayAttr>:$multiple_of,
                       OptionalAttr<DenseI64ArrayAttr>:$contiguous,
                       OptionalAttr<DenseI64ArrayAttr>:$constant, OptionalAttr<TypeAttr>:$element);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $source (`multiple_of` $multiple_of^)? (`contiguous` $contiguous^)? (`constant` $constant^)?
    (`element` $element^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_Op<"load", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    Tile_PointersLike<"result", "pointers">, Tile_MaskLike<"result", "mask">,
    OptionalTypesMatchWith<"other has the result's type", "result", "other", "$_self">]> {
  let summary = "Read a scalar or a tile from global memory";
  let description = [{
    Where `mask` is false nothing is read, and the result is `other`, or zero.
    Each instruction is as wide as the proven alignment allows. An i1 takes a byte.

        %x = tile.load %p mask %m other %z cache streaming evict first : tensor<128xf16, #l>
  }];
  let arguments = (ins Tile_Pointers:$pointers, Optional<Tile_Mask>:$mask,
                       Optional<Tile_Value>:$other, OptionalAttr<Tile_CacheMode>:$cache,
                       OptionalAttr<Tile_Eviction>:$evict, UnitAttr:$is_volatile);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $pointers (`mask` $mask^)? (`other` $other^)? (`cache` $cache^)? (`evict` $evict^)?
    (`volatile` $is_volatile^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Tile_StoreOp : Tile_Op<"store", [Tile_PointersLike<"value", "pointers">,
                                     Tile_MaskLike<"value", "mask">]> {
  let summary = "Write a scalar or a tile to global memory";
  let description = [{
    Where `mask` is false nothing is written. An element that several threads
    hold is written once.

        tile.store %p, %x mask %m cache streaming : tensor<128xf16, #layout>
  }];
  let arguments = (ins Arg<Tile_Pointers, "", [MemWrite<Tile_GlobalMemory>]>:$pointers,
                       Tile_Value:$value, Optional<Tile_Mask>:$mask,
                       OptionalAttr<Tile_CacheMode>:$cache, OptionalAttr<Tile_Eviction>:$evict);
  let assemblyFormat = [{
    $pointers `,` $value (`mask` $mask^)? (`cache` $cache^)? (`evict` $evict^)?
    attr-dict `:` type($value)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def Tile_Address : Type<CPred<"::llvm::isa<::mlir::LLVM::LLVMPointerType>($_self)">, "a pointer">,
                   BuildableType<"::mlir::LLVM::LLVMPointerType::get($_builder.getContext())">;
def Tile_Positions : Variadic<AnyTypeOf<[I32, I64]>>;

def Tile_InArrayOp : Tile_Op<"in_array", [Pure, AttrSizedOperandSegments,
                                          AllTypesMatch<["pointers", "result"]>,
                                          Tile_MaskLike<"result", "mask">]> {
  let summary = "Promise that pointers lie in an array, so that the scheduler can use TMA";
  let description = [{
    The result is `pointers`. Wherever `mask` is true, they point into the array
    at `base`, whose strides count elements. The promise covers the accesses that
    take the result and this same mask. A false promise gives wrong results.

    `at` promises more: the pointers are the rectangle that starts at that position
    and spans the array's last dimensions, and `mask` is true exactly inside the array.

        %q = tile.in_array %p mask %m of %base shape [%rows, %columns : i32, i32]
            strides [%stride, %one : i32, i32] at [%i, %j : i32, i32] : tensor<128x64x!llvm.ptr>
  }];
  let arguments = (ins Tile_Pointers:$pointers, Optional<Tile_Mask>:$mask, Tile_Address:$base,
                       Tile_Positions:$shape, Tile_Positions:$strides, Tile_Positions:$at);
  let results = (outs Tile_Pointers:$result);
  let assemblyFormat = [{
    $pointers (`mask` $mask^)? `of` $base (`shape` ` ` `[` $shape^ `:` type($shape) `]`)?
    (`strides` ` ` `[` $strides^ `:` type($strides) `]`)? (`at` ` ` `[` $at^ `:` type($at) `]`)?
    attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}
