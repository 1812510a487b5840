// Sorting, and the parts of a sorting network. Included by Ops.td.

def Tile_SortOp : Tile_Op<"sort", [Pure]> {
  let summary = "The first elements in order along one dimension, and where they were";
  let description = [{
    The results share a shape and layout. Their extent along `axis` says how
    many elements to keep; the other extents are the source's. Any layouts will
    do, and a result that is not used costs nothing.

    Integers are signed, unless they are i1 or the op says `unsigned`. A NaN is
    greater than every number, all NaNs are equal, and so are 0.0 and -0.0. The
    i32 indices of equal elements rise, also with `descending`. The values are
    equal in this sense to the elements at those indices.

        %values, %indices = tile.sort %x axis 1 descending
           : tensor<4x768xf32, #a> to tensor<4x50xf32, #b>, tensor<4x50xi32, #b>
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$axis, UnitAttr:$descending,
                       UnitAttr:$is_unsigned);
  let results = (outs Tile_Tile:$values, Tile_Tile:$indices);
  let assemblyFormat = [{
    $source `axis` $axis oilist(`descending` $descending | `unsigned` $is_unsigned) attr-dict
    `:` type($source) `to` type($values) `,` type($indices)
  }];
  let hasVerifier = 1;
}

def Tile_SortStepsOp : Tile_Op<"sort_steps", [Pure]> {
  let summary = "Steps of a sorting network that stay within warps";
  let description = [{
    Made by `tile-expand`. For each `d` of `distances` in turn, the elements at
    `i` and `i ^ d` along `axis` meet, and the smaller takes the lower position.
    Keys are unsigned i16, i32 or i64, or f64 that are not NaN. Of several keys,
    the first that differs decides, and none may be i16.

        %b = tile.sort_steps %a axis 0 [1, 3, 1] : tensor<512xi32, #l> to tensor<512xi32, #l>
  }];
  let arguments = (ins Variadic<Tile_Tile>:$keys, I64Attr:$axis, DenseI64ArrayAttr:$distances);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat = [{
    $keys `axis` $axis $distances attr-dict `:` type($keys) `to` type($results)
  }];
  let hasVerifier = 1;
}

def Tile_PermuteDigitsOp : Tile_RelabelOp<"permute_digits",
    (ins I64Attr:$axis, DenseI64ArrayAttr:$order), "`axis` $axis $order"> {
  let summary = "Renumber the positions along one dimension";
  let description = [{
    Made by `tile-expand`. Binary digit `i` of a position in the result is digit
    `order[i]` of the position in the source. No data moves, so the result's
    layout is the source's, renumbered in the same way.

        %b = tile.permute_digits %a axis 0 [2, 0, 1] : tensor<8xi32, #a> to tensor<8xi32, #b>
  }];
  let hasFolder = 0;
  let hasCanonicalizeMethod = 0;
}
