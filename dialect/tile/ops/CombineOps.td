// Reductions and scans. Included by Ops.td.

class Tile_CombineOp<string mnemonic, dag more, string format>
    : Tile_Op<mnemonic, [Pure, SingleBlock]> {
  let arguments = !con((ins Variadic<Tile_Tile>:$sources, I64Attr:$axis), more);
  let results = (outs Variadic<Tile_Value>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let assemblyFormat = "$sources `axis` $axis " # format # [{
    attr-dict-with-keyword `:` type($sources) `to` type($results) $combiner
  }];
  let hasRegionVerifier = 1;
}

def Tile_ReduceOp : Tile_CombineOp<"reduce", (ins), ""> {
  let summary = "Combine the elements along one dimension";
  let description = [{
    The sources share one shape and layout. The combiner takes one element of
    each, then another of each, and yields one of each. It must be associative
    and commutative, and have no effects. Every thread that holds a copy of a
    result gets the same bits. Sources of rank 1 give scalars.

    The results may have any layout; the sources', sliced along `axis`, is cheapest.

        %sums = tile.reduce %x axis 1 : tensor<64x64xf32, #l> to tensor<64xf32, #rows> {
        ^bb0(%a: f32, %b: f32):
          %c = arith.addf %a, %b : f32
          tile.yield %c : f32
        }
  }];
}

def Tile_ScanOp : Tile_CombineOp<"scan", (ins UnitAttr:$reverse), "(`reverse` $reverse^)?"> {
  let summary = "Combine each element with all before it along one dimension";
  let description = [{
    The combiner is that of `tile.reduce`, but need not be commutative: its
    first arguments stand for the elements met earlier. With `reverse`, the scan
    starts at the last element. The results have the sources' types.

        %sums = tile.scan %x axis 0 : tensor<256xf32, #l> to tensor<256xf32, #l> {
        ^bb0(%earlier: f32, %later: f32):
          %c = arith.addf %earlier, %later : f32
          tile.yield %c : f32
        }
  }];
}

def Tile_PartialReduceOp : Tile_CombineOp<"partial_reduce", (ins), ""> {
  let summary = "The part of a reduction that stays within warps";
  let description = [{
    Made by `tile-expand`. The results keep `axis`, with one element along it
    for each group of warps that holds other elements of the sources.
  }];
}

def Tile_PartialScanOp : Tile_CombineOp<"partial_scan", (ins UnitAttr:$reverse),
                                        "(`reverse` $reverse^)?"> {
  let summary = "The part of a scan that stays within warps";
  let description = [{
    Made by `tile-expand`. Cuts `axis` into the longest chunks that lie in one
    warp, and scans each alone. Gives the scanned tiles, then for each source a
    tile with the total of every chunk.
  }];
}

def Tile_FinishScanOp : Tile_CombineOp<"finish_scan", (ins UnitAttr:$reverse),
                                       "(`reverse` $reverse^)?"> {
  let summary = "Combine each chunk of a scan with the chunks before it";
  let description = [{
    Made by `tile-expand`. Takes the results of `tile.partial_scan`, after a
    conversion that gives each warp all totals of its rows.
  }];
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, ReturnLike,
    ParentOneOf<["ReduceOp", "ScanOp", "PartialReduceOp", "PartialScanOp", "FinishScanOp"]>]> {
  let summary = "The results of a combiner";
  let description = [{ `tile.yield %value, %index : f32, i32` }];
  let arguments = (ins Variadic<Tile_Scalar>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
