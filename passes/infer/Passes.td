include "mlir/Pass/PassBase.td"

def AssignLayouts : Pass<"tile-assign-layouts", "::mlir::ModuleOp"> {
  let summary = "Give every tile a layout, and convert where two meet";
  let description = [{
    Pins, products and accesses to global memory each propose layouts, which
    spread through the ops, loops and branches around them. Of the proposals,
    each op takes the one that makes the estimated cycles least: those of the
    ops themselves, and the planner's for the conversions between them. Index
    arithmetic, masks and constants are computed again in each layout that
    needs them. Each conversion says in `tile.cause` why it is there.

    A pinned layout also holds for what is computed from the tile element by
    element, and for its loads, stores and loops, up to the next
    `tile.convert_layout`. Two pins that meet there are an error.

    A kernel in which every tile has a layout is left alone. Any other is marked
    `tile.unordered_updates`. The pipeline `tile-infer-layouts` runs this pass and
    then `tile-order-updates`.
  }];
  let dependentDialects = ["::tilewright::tile::TileDialect", "::mlir::arith::ArithDialect"];
}

def OrderUpdates : Pass<"tile-order-updates", "::mlir::ModuleOp"> {
  let summary = "Order the updates in place that inferred layouts would make a race";
  let description = [{
    A store gets a barrier before it if a tile of its shape was loaded from the
    same array in another layout, or in one with copies. So an update in place,
    through one pointer argument, is right whichever layouts were chosen.

    The pass acts on kernels marked `tile.unordered_updates`, and removes the mark.
    An author who has written every layout can see the need, and writes the barrier.
  }];
}
