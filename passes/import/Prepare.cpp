// Does for a kernel from TTIR what its author has left to Triton's later passes.
#include "passes/import/Passes.h"
#include "passes/import/Rectangles.h"
#include "passes/import/Wraps.h"
#include "passes/infer/Graph.h"
#include "passes/schedule/Plain.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace tilewright {

#define GEN_PASS_DEF_PREPARETRITON
#include "passes/import/Passes.h.inc"

namespace {

/// Tiles of indices and masks stay, since they cost less to compute again than to hold.
void hoistInvariants(LoopLikeOpInterface loop) {
  moveLoopInvariantCode(
      loop.getLoopRegions(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [](Operation *op, Region *) {
        return isPure(op) && llvm::all_of(op->getResultTypes(), [](Type type) {
                 return !isa<TensorType>(type) || isa<FloatType>(getElementTypeOrSelf(type));
               });
      },
      [&](Operation *op, Region *) { loop.moveOutOfLoop(op); });
}

/// Whether the program could tell if its block had more warps.
bool countsOnItsWarps(tile::KernelOp kernel) {
  auto findOwnPtx = [](tile::InlinePtxOp ptx) {
    return !ptx.getPure() || ptx.getText().contains('%') ? WalkResult::interrupt()
                                                         : WalkResult::advance();
  };
  return kernel->hasAttr(tile::kUnscheduled) || kernel.getMaxRegisters() ||
         schedule::findWaitForBlocks(kernel) || kernel.walk(findOwnPtx).wasInterrupted();
}

/// With `num_ctas` or `warp_specialize`, Triton spreads a tile over more warps than it was given.
/// Each new warp must get rows of its own, or a chain of products would cross warps.
void addWarps(tile::KernelOp kernel) {
  constexpr int64_t kComfortable = 200, kFarTooMany = 320, kMostWarps = 16, kRowsOfWarp = 16;
  int64_t rows = INT64_MAX, products = 0;
  kernel.walk([&](tile::DotOp dot) {
    rows = std::min(rows, dot.getType().getDimSize(dot.getType().getRank() - 2));
    ++products;
  });
  for (int64_t warps = kernel.getScopeWarps(); warps < kMostWarps; warps *= 2) {
    bool splitsRows = rows >= 2 * warps * kRowsOfWarp;
    int64_t most = warps == kWarpgroupWarps && splitsRows ? kComfortable : kFarTooMany;
    if ((!splitsRows && products > 1) || schedule::registersNeeded(kernel) <= most)
      return;
    kernel.setNumWarps(2 * warps);
  }
}

struct PrepareTriton : impl::PrepareTritonBase<PrepareTriton> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (!kernel->hasAttrOfType<StringAttr>(tile::kUnorderedUpdates))
      return markAllAnalysesPreserved();
    OpPassManager tidy(tile::KernelOp::getOperationName());
    tidy.addPass(createCanonicalizerPass());
    tidy.addPass(createCSEPass());
    kernel.walk(hoistInvariants);
    infer::carryScalars(kernel);
    if (failed(runPipeline(tidy, kernel)))
      return signalPassFailure();
    if (schedule::contains<tile::DotOp>(kernel))
      triton::maskInsteadOfWrapping(kernel);
    triton::promiseWrappedRuns(kernel);
    if (!schedule::contains<tile::DotOp>(kernel))
      return;
    if (int64_t given = kernel.getScopeWarps(); !countsOnItsWarps(kernel)) {
      addWarps(kernel);
      if (kernel.getScopeWarps() != given)
        schedule::remark(
            kernel, "warps",
            llvm::formatv("{0} in place of {1}, so that the products fit the registers",
                          kernel.getScopeWarps(), given));
    }
    // A barrier may order accesses through two arguments, and an assertion may guard one.
    if (schedule::contains<tile::BarrierOp, tile::AssertOp>(kernel))
      return;
    triton::promiseArrays(kernel);
    if (failed(runPipeline(tidy, kernel)))
      signalPassFailure();
  }
};

} // namespace
} // namespace tilewright
