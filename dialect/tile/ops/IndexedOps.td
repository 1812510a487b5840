// Shared buffers at run-time positions, and histograms. Included by Ops.td.

// The `positions` are i32 with the shape and layout of `from`.
class Tile_PositionsLike<string from>
    : TypesMatchWith<"the positions are i32 with the shape and layout of " # from, from, "positions",
        "::tilewright::tile::withElement($_self, ::mlir::IntegerType::get($_self.getContext(), 32))",
        "[](::mlir::Type one, auto all) { return size_t(::llvm::count(all, one)) == all.size(); }">;

class Tile_IndexedOp<string mnemonic, string data, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [AttrSizedOperandSegments, Tile_PositionsLike<data>,
                                  Tile_MaskLike<data, "mask">]> {
  let hasVerifier = 1;
}

def Tile_SharedGatherOp : Tile_IndexedOp<"shared_gather", "result",
    [OptionalTypesMatchWith<"other has the result's type", "result", "other", "$_self">]> {
  let summary = "Read the elements of a buffer at any positions";
  let description = [{
    There is one i32 scalar or tile of positions for each dimension of the buffer,
    in the result's shape and layout. Where a position lies outside the buffer or
    `mask` is false, nothing is read, and the result is `other`, or zero. Each
    instruction is as wide as the proven alignment and the buffer's layout allow.

        %x = tile.shared_gather %buffer[%i, %j] mask %m other %z
           : !tile.shared<16x64xf16, #s> to tensor<128x8xf16, #l>
  }];
  let arguments = (ins Arg<Tile_OneBuffer, "", [MemRead<Tile_SharedMemory>]>:$buffer,
                       Variadic<Tile_Integers>:$positions, Optional<Tile_Mask>:$mask,
                       Optional<Tile_Value>:$other);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $buffer `[` $positions `]` (`mask` $mask^)? (`other` $other^)? attr-dict
    `:` qualified(type($buffer)) `to` type($result)
  }];
}

def Tile_SharedScatterOp : Tile_IndexedOp<"shared_scatter", "value"> {
  let summary = "Write the elements of a buffer at any positions";
  let description = [{
    The inverse of `tile.shared_gather`. An element that several threads hold is
    written once. Two elements with the same position are a race.

        tile.shared_scatter %x, %buffer[%i] mask %m : tensor<128xf32, #l> to !tile.shared<96xf32, #s>
  }];
  let arguments = (ins Tile_Value:$value,
                       Arg<Tile_OneBuffer, "", [MemWrite<Tile_SharedMemory>]>:$buffer,
                       Variadic<Tile_Integers>:$positions, Optional<Tile_Mask>:$mask);
  let assemblyFormat = [{
    $value `,` $buffer `[` $positions `]` (`mask` $mask^)? attr-dict
    `:` type($value) `to` qualified(type($buffer))
  }];
}

def Tile_AtomicBuffer : Arg<Tile_OneBuffer, "", [MemRead<Tile_SharedMemory>,
                                                 MemWrite<Tile_SharedMemory>]>;

// From `AllTypesMatch`, ODS would generate an inference that miscounts the variadic positions.
class Tile_SharedUpdateOp<string mnemonic, list<string> data>
    : Tile_IndexedOp<mnemonic, "result", [DeclareOpInterfaceMethods<InferTypeOpInterface>] #
        !foreach(name, data,
                 TypesMatchWith<name # " has the result's type", "result", name, "$_self">)>;

def Tile_SharedAtomicOp : Tile_SharedUpdateOp<"shared_atomic", ["value"]> {
  let summary = "Combine values with elements of a buffer atomically, and give the old contents";
  let description = [{
    Takes the positions of `tile.shared_gather`, and the kinds and types of
    `tile.atomic`. Elements with the same position take effect in any order.
    Where nothing happens, the result is zero.

    Barriers order it like any access to the buffer. None stands between two of
    the same kind and type whose results are unused, unless they are exchanges.

        %old = tile.shared_atomic add %buffer[%i], %x mask %m
             : !tile.shared<256xi32, #s>, tensor<1024xi32, #l>
  }];
  let arguments = (ins Tile_AtomicKind:$kind, Tile_AtomicBuffer:$buffer,
                       Variadic<Tile_Integers>:$positions, Tile_Value:$value,
                       Optional<Tile_Mask>:$mask);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $kind $buffer `[` $positions `]` `,` $value (`mask` $mask^)? attr-dict
    `:` qualified(type($buffer)) `,` type($result)
  }];
}

def Tile_SharedAtomicCasOp : Tile_SharedUpdateOp<"shared_atomic_cas", ["expected", "value"]> {
  let summary = "Replace elements of a buffer that have the expected bits";
  let description = [{
    Takes elements of 16, 32 or 64 bits, and is otherwise like `tile.shared_atomic`.

        %old = tile.shared_atomic_cas %table[%i], %empty, %key
             : !tile.shared<512xi32, #s>, tensor<128xi32, #l>
  }];
  let arguments = (ins Tile_AtomicBuffer:$buffer, Variadic<Tile_Integers>:$positions,
                       Tile_Value:$expected, Tile_Value:$value, Optional<Tile_Mask>:$mask);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $buffer `[` $positions `]` `,` $expected `,` $value (`mask` $mask^)? attr-dict
    `:` qualified(type($buffer)) `,` type($result)
  }];
}

def Tile_HistogramOp : Tile_Op<"histogram", [Pure, Tile_MaskLike<"source", "mask">]> {
  let summary = "Count how often each integer occurs in a tile";
  let description = [{
    Element `i` of the result counts the elements of `source` that equal `i`, where
    `mask` is true. Values outside the bins are dropped. With `axis`, each line
    along that dimension is counted alone, and the bins take the dimension's place.
    Both tiles hold i32, in any layouts. `tile-expand` makes it atomics on a buffer.

        %all = tile.histogram %x mask %m : tensor<8x512xi32, #a> to tensor<100xi32, #b>
        %rows = tile.histogram %x axis 1 : tensor<8x512xi32, #a> to tensor<8x100xi32, #c>
  }];
  let arguments = (ins Tile_Tile:$source, Optional<Tile_Mask>:$mask, OptionalAttr<I64Attr>:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source (`mask` $mask^)? (`axis` $axis^)? attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}
