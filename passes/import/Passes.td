include "mlir/Pass/PassBase.td"

def ImportTriton : Pass<"import-triton", "::mlir::ModuleOp"> {
  let summary = "Translate Triton's GPU IR to the tile dialect";
  let description = [{
    Each public Triton function becomes a `tile.kernel` with the module's number
    of warps. Calls are inlined, and branches between blocks become `scf.if`.
    Layouts stay as they are written. An op, type or attribute whose meaning is
    not known is an error. IR with no Triton function is left alone.
  }];
  let dependentDialects = ["::tilewright::tile::TileDialect", "::tilewright::hopper::HopperDialect",
                           "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}
