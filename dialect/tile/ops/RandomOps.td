// Counter-based random numbers. Included by Ops.td.

// These are not marked `Elementwise`: neighbours share their work, so what one costs depends on its
// layout, and it must not be computed again in another.
class Tile_RandomOp<string mnemonic, string element>
    : Tile_Op<mnemonic, [Pure,
        TypesMatchWith<"the seeds are i64 with the shape and layout of the positions", "positions",
            "seeds", "::tilewright::tile::withElement($_self, "
                     "::mlir::IntegerType::get($_self.getContext(), 64))">,
        TypesMatchWith<"the result has the shape and layout of the positions", "positions",
            "result", "::tilewright::tile::withElement($_self, "
                      "::mlir::Builder($_self.getContext()).get" # element # "Type())">]> {
  let arguments = (ins Tile_Integers:$seeds,
                       Tile_ValueOf<Or<[I32.predicate, I64.predicate]>,
                                    "an i32 or i64, or a tile of them">:$positions);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$seeds `,` $positions attr-dict `:` type($positions)";
}

def Tile_RandomBitsOp : Tile_RandomOp<"random_bits", "I32"> {
  let summary = "32 random bits for each seed and position";
  let description = [{
    Position `p` gets word `p % 4` of Philox4x32-10, with the i64 seed as the key
    and `p / 4` as the counter. Both have their low word first, and `p` is extended
    by its sign to 64 bits and then taken as unsigned. Positions that are known to
    be neighbours share the rounds, if one thread holds them and their seeds agree.

        %bits = tile.random_bits %seeds, %positions : tensor<1024xi64, #l>
  }];
}

def Tile_RandomNormalOp : Tile_RandomOp<"random_normal", "F32"> {
  let summary = "A normally distributed f32 for each seed and position";
  let description = [{
    The Box-Muller transform of the words `a` and `b` that `tile.random_bits` gives
    an even position and the next. The radius is `sqrt(-2 ln((a + 0.5) / 2^32))`, and
    the angle is `pi b / 2^31` for a signed `b`. The even position takes the cosine
    and the odd one the sine. The special-function unit computes all of these.

        %x = tile.random_normal %seeds, %positions : tensor<1024xi32, #l>
  }];
}
