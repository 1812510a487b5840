include "mlir/Pass/PassBase.td"

def TileExpand : Pass<"tile-expand"> {
  let summary = "Make the data movement inside reductions, scans, dots and the like explicit";
  let description = [{
    These ops take any layouts. The pass rewrites each so that whatever must
    change its warp does so in a `tile.convert_layout` or through a shared
    buffer, which later passes plan, place and synchronise like any other. What
    is left of the op stays within a warp. It runs after layout inference.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect"];
}
