#include "dialect/tile/Ops.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKTILESIZES
#include "passes/plan/Passes.h.inc"

constexpr int64_t kMaxElementsInThread = 1024;

static LogicalResult checkTileSize(Operation *op, Type type) {
  if (!tile::hasLayout(type))
    return success();
  RegisterLayout layout = tile::layoutOf(type);
  if (layout.numRegisters() <= kMaxElementsInThread)
    return success();
  ArrayRef<int64_t> extents = layout.shape.extents();
  InFlightDiagnostic error = op->emitError()
                             << "a " << shapeText(extents) << " tile on " << layout.numWarps()
                             << " warps is too large for registers: each thread would hold "
                             << layout.numRegisters() << " elements, and the limit is "
                             << kMaxElementsInThread << "; ";
  if (layout.shape.repeats() == 1)
    return error << "use a smaller tile, more warps, or a layout with fewer copies";
  Coordinates padded;
  for (int64_t extent : extents)
    padded.push_back(int64_t(llvm::bit_ceil(uint64_t(extent))));
  return error << "the odd factor " << layout.shape.repeats()
               << " lies wholly in registers, so pad the tile to " << shapeText(padded)
               << " and mask it, or use a smaller one";
}

namespace {
struct CheckTileSizes : impl::CheckTileSizesBase<CheckTileSizes> {
  void runOnOperation() override {
    DenseSet<Type> seen;
    WalkResult result = getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      for (Type type : op->getResultTypes())
        if (seen.insert(type).second && failed(checkTileSize(op, type)))
          return WalkResult::interrupt();
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace

} // namespace tilewright
