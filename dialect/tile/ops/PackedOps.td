// Ops that read the bits of a tile as elements of another width. They take any layouts: where an
// element must change its thread, `tile-expand` moves it. Included by Ops.td.

def Tile_BitcastOp : Tile_Op<"bitcast", [Pure, Tile_Renames]> {
  let summary = "The bytes of a tile as wider or narrower elements";
  let description = [{
    The last extent changes so that each row keeps its bytes, in little-endian
    order. The op is free if each thread holds all the narrow parts of its wide
    elements. Between types of one width, use `arith.bitcast`.

        %b = tile.bitcast %a : tensor<64x16xi32, #a> to tensor<64x32xbf16, #b>
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_UnpackOp : Tile_Op<"unpack", [Pure]> {
  let summary = "The two 4-bit numbers in each byte, as 16-bit floats";
  let description = [{
    The source holds i8, and the result f16 or bf16 with twice the last extent.
    The low half of a byte comes first. `int4` is two's complement, and `fp4` is
    e2m1: a sign, and one of 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Every value is exact.
    No data moves if each thread holds both numbers of its bytes.

        %b = tile.unpack uint4 %a : tensor<64x64xi8, #a> to tensor<64x128xbf16, #b>
  }];
  let arguments = (ins Tile_PackedFormat:$format, Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$format $source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}
