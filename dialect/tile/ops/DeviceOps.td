// Inline PTX, debugging, and the order of launches. Included by Ops.td.

def Tile_InlinePtxOp : Tile_Op<"inline_ptx", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Run PTX on the elements of tiles";
  let description = [{
    All tiles share one shape and layout. Each run of the text gets `pack`
    elements of every tile, from a thread's registers in order, and each scalar
    once. Narrow elements share registers of up to 32 bits; a lone byte takes 16.
    `$0` and up name the registers of the results, then those of the inputs, and
    `$$` is a dollar sign. `constraints`, in LLVM's form, overrides the kinds of
    register that follow from the types.

    Every thread runs the text, on its copies too. Unless it is `pure`, it keeps
    its place among accesses to global memory and is never removed.

        %y = tile.inline_ptx "max.f16x2 $0, $1, $2;"(%a, %b) pack 2 pure
           : (tensor<256xf16, #l>, tensor<256xf16, #l>) -> tensor<256xf16, #l>
  }];
  let arguments = (ins StrAttr:$text, Variadic<Tile_Value>:$inputs,
                       DefaultValuedAttr<I64Attr, "1">:$pack, UnitAttr:$pure,
                       OptionalAttr<StrAttr>:$constraints);
  let results = (outs Variadic<Tile_Value>:$results);
  let assemblyFormat = [{
    $text `(` $inputs `)` (`pack` $pack^)? (`pure` $pure^)? (`constraints` $constraints^)?
    attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// How many elements of a result or input of `type` share a register, and how many registers
    /// one run gets.
    unsigned elementsPerRegister(::mlir::Type type);
    unsigned registersOf(::mlir::Type type);
  }];
}

def Tile_ExpectOp : Tile_Op<"expect", [
    MemoryEffects<[MemRead<Tile_GlobalMemory>, MemWrite<Tile_GlobalMemory>]>]> {
  let summary = "State a rule about run-time values, for the simulator to check";
  let description = [{
    Lowers to the PTX comment `// tw.expect.rule`, which costs nothing on a GPU.
    In `rule`, `$0` and up name the values. The op keeps its place among accesses
    to global memory. The simulator's page lists the rules.

        tile.expect "slot $0, 1, 3"(%i) : i32
  }];
  let arguments = (ins StrAttr:$rule, Variadic<Tile_Scalar>:$values);
  let assemblyFormat = "$rule (`(` $values^ `)` `:` type($values))? attr-dict";
  let hasVerifier = 1;
}

def Tile_PrintOp : Tile_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Print a line for each element";
  let description = [{
    All tiles share one shape and layout. A line starts with the block and the
    element's coordinates; copies print once. In `format`, `{}` is the next
    value, `{u}` takes it as unsigned, `{x}` shows its bits, and `{{` and `}}`
    are braces.

        tile.print "x = {}, n = {u}"(%x, %n) : tensor<8xf32, #l>, i32
  }];
  let arguments = (ins StrAttr:$format, Variadic<Tile_Value>:$values);
  let assemblyFormat = "$format (`(` $values^ `)` `:` type($values))? attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Text, then the placeholder that follows it: 'd' for `{}`, 'u', 'x', or 0 at the end.
    struct Piece {
      std::string text;
      char style = 0;
    };
    Expected<SmallVector<Piece>> parseFormat();
  }];
}

def Tile_AssertOp : Tile_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stop the kernel with a message unless every element is true";
  let description = [{ `tile.assert %inside, "index out of range" : tensor<128xi1, #l>` }];
  let arguments = (ins Tile_Mask:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
}

class Tile_DependencyOp<string mnemonic> : Tile_Op<mnemonic, [
    MemoryEffects<[MemRead<Tile_GlobalMemory>, MemWrite<Tile_GlobalMemory>]>]> {
  let assemblyFormat = "attr-dict";
}

def Tile_DependencyWaitOp : Tile_DependencyOp<"dependency_wait"> {
  let summary = "Wait until the previous kernel on the stream has ended";
  let description = [{
    A kernel with `dependent_launch` must do this before it touches memory that
    the previous one uses. Before sm_90 launches never overlap, and it does nothing.
  }];
}

def Tile_DependencyTriggerOp : Tile_DependencyOp<"dependency_trigger"> {
  let summary = "Let the next kernel on the stream start";
  let description = [{
    A next kernel with `dependent_launch` may start once every block has done
    this or ended. Before sm_90 it does nothing.
  }];
}
