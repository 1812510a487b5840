// Ops that make and rearrange tiles in registers. Included by Ops.td.

def Tile_RangeOp : Tile_Op<"range", [Pure]> {
  let summary = "Consecutive integers";
  let description = [{ `%i = tile.range 0 : tensor<128xi32, #layout>` holds 0 to 127. }];
  let arguments = (ins I32Attr:$start);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$start attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_SplatOp : Tile_Op<"splat", [Pure,
    TypesMatchWith<"the scalar has the tile's element type", "result", "source",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "A tile whose elements all equal one scalar";
  let description = [{ `%t = tile.splat %x : tensor<64x64xf32, #layout>` }];
  let arguments = (ins Tile_Scalar:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
  let hasFolder = 1;
}

class Tile_RearrangeOp<string mnemonic, dag attributes, string format, list<Trait> traits = []>
    : Tile_Op<mnemonic, [Pure, SameOperandsAndResultElementType] # traits> {
  let arguments = !con((ins Tile_Tile:$source), attributes);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source " # format # " attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

// A rearrangement in which every element stays in its thread.
class Tile_RelabelOp<string mnemonic, dag attributes, string format>
    : Tile_RearrangeOp<mnemonic, attributes, format, [Tile_Renames]> {
  let extraClassDeclaration = [{
    /// The coordinates in the source of the result's element `at`.
    Coordinates sourceCoordinates(Coordinates at);
  }];
}

def Tile_ExpandDimsOp : Tile_RelabelOp<"expand_dims", (ins I64Attr:$axis), "`axis` $axis"> {
  let summary = "Insert a dimension of extent 1";
  let description = [{
    No data moves, so the source has the result's layout, sliced along `axis`.

        %b = tile.expand_dims %a axis 1
           : tensor<64xi32, #tile.slice<dim = 1, parent = #l>> to tensor<64x1xi32, #l>
  }];
}

def Tile_BroadcastOp : Tile_RelabelOp<"broadcast", (ins), ""> {
  let summary = "Repeat a tile along its dimensions of extent 1";
  let description = [{ `%b = tile.broadcast %a : tensor<64x1xi32, #l> to tensor<64x32xi32, #l>` }];
}

def Tile_TransposeOp : Tile_RelabelOp<"transpose", (ins DenseI64ArrayAttr:$order), "$order"> {
  let summary = "Permute the dimensions of a tile";
  let description = [{
    Dimension `i` of the result is dimension `order[i]` of the source. No data
    moves, so the result's layout is the source's, permuted in the same way.

        %b = tile.transpose %a [1, 0] : tensor<64x32xf16, #rows> to tensor<32x64xf16, #columns>
  }];
}

def Tile_ConvertLayoutOp : Tile_RearrangeOp<"convert_layout",
    (ins UnitAttr:$free, OptionalAttr<I64Attr>:$budget), "(`free` $free^)?"> {
  let summary = "Move a tile to another register layout";
  let description = [{
    Every element keeps its value and coordinates; only the register, lane and
    warp that hold it change. All threads of the scope must reach the op. With
    `free`, it is an error if any element must leave its thread. `budget` caps
    the bytes of shared memory that the conversion may use.

        %b = tile.convert_layout %a : tensor<64x64xf16, #rows> to tensor<64x64xf16, #columns>
  }];
}

def Tile_PinOp : Tile_Op<"pin", [Pure, Tile_Renames, SameOperandsAndResultType]> {
  let summary = "Demand a layout for a tile whose layout is inferred";
  let description = [{
    The source is computed in this layout. To change the layout of a tile that
    has one, pin the result of a `tile.convert_layout`.

        %b = tile.pin %a as(#layout) : tensor<64x64xf16>
  }];
  let arguments = (ins Tile_Tile:$source, AnyAttr:$layout);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source `as` `(` $layout `)` attr-dict `:` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Tile_RegistersOp : Tile_Op<"registers", [Pure, Tile_Renames, SameOperandsAndResultElementType]> {
  let summary = "View a tile as the registers that hold it";
  let description = [{
    Element `(t, r)` of the result is register `r` of thread `t`, so storing the
    result shows where each element lies. Its layout gives row `t` to thread `t`.

        #by_thread = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [32, 1],
                                   warpsPerCTA = [4, 1], order = [0, 1]>
        %r = tile.registers %a : tensor<64x64xf16, #mma> to tensor<128x32xf16, #by_thread>
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}
