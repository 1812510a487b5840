// Ops that cut, join and reorder tiles. They take any layouts: where an element must change its
// thread, `tile-expand` moves it. Included by Ops.td.

def Tile_ReshapeOp : Tile_Op<"reshape", [Pure, Tile_Renames, SameOperandsAndResultElementType]> {
  let summary = "A tile under another shape";
  let description = [{
    Elements keep their row-major number. The op is free if each stays in its thread.

        %b = tile.reshape %a : tensor<8x96xf32, #a> to tensor<768xf32, #b>
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_ExtractOp : Tile_Op<"extract", [Pure, Tile_Renames, SameOperandsAndResultElementType]> {
  let summary = "A rectangle of a tile";
  let description = [{
    The rectangle starts at `offsets` and has the result's shape. The op is free
    if it only picks registers.

        %right = tile.extract %a [0, 64] : tensor<64x128xf32, #l> to tensor<64x64xf32, #l>
  }];
  let arguments = (ins Tile_Tile:$source, DenseI64ArrayAttr:$offsets);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source $offsets attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_ConcatOp : Tile_Op<"concat", [Pure, Tile_Renames, SameOperandsAndResultElementType]> {
  let summary = "Tiles joined along one dimension";
  let description = [{
    The sources may differ in their extents along `axis`, and in their layouts.
    The op is free if each element stays in its thread.

        %c = tile.concat %a, %b axis 1
           : tensor<64x64xf32, #l>, tensor<64x32xf32, #l> to tensor<64x96xf32, #l>
  }];
  let arguments = (ins Variadic<Tile_Tile>:$sources, I64Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$sources `axis` $axis attr-dict `:` type($sources) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_GatherOp : Tile_Op<"gather", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Pick elements along one dimension by index";
  let description = [{
    For axis 1, `result[i, j] = source[i, indices[i, j]]`. The result has the
    shape and layout of `indices`, whose other extents are the source's. An
    index outside the source picks the nearest element. The source is a tile of
    any layout, or a shared buffer.

        %b = tile.gather %a[%i] axis 1
           : tensor<8x64xf32, #a>, tensor<8x16xi32, #b> to tensor<8x16xf32, #b>
  }];
  let arguments = (ins AnyTypeOf<[Tile_Tile, Tile_OneBuffer]>:$source, Tile_Tile:$indices,
                       I64Attr:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` `axis` $axis attr-dict
    `:` type($source) `,` type($indices) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WindowStoreOp : Tile_Op<"window_store"> {
  let summary = "Write a tile anywhere in a buffer, from its first copy";
  let description = [{
    Made by `tile-expand`. Unlike a store to a slice, it takes any offsets, and
    reads only the threads that hold the first copy. A scalar is one element.
  }];
  let arguments = (ins Tile_Value:$value,
                       Arg<Tile_OneBuffer, "", [MemWrite<Tile_SharedMemory>]>:$buffer,
                       DenseI64ArrayAttr:$offsets);
  let assemblyFormat = [{
    $value `,` $buffer $offsets attr-dict `:` type($value) `to` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_WindowLoadOp : Tile_Op<"window_load"> {
  let summary = "Read a tile from anywhere in a buffer";
  let description = "Made by `tile-expand`: the inverse of `tile.window_store`.";
  let arguments = (ins Arg<Tile_OneBuffer, "", [MemRead<Tile_SharedMemory>]>:$buffer,
                       DenseI64ArrayAttr:$offsets);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$buffer $offsets attr-dict `:` qualified(type($buffer)) `to` type($result)";
  let hasVerifier = 1;
}
