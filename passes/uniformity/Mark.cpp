#include "passes/analysis/Uniformity.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_MARKDIVERGENT
#include "passes/uniformity/Passes.h.inc"

namespace {
struct MarkDivergent : impl::MarkDivergentBase<MarkDivergent> {
  void runOnOperation() override {
    Divergence threads(getOperation(), /*throughPtx=*/true),
        lanes(getOperation(), /*throughPtx=*/true, /*withinWarps=*/true);
    bool marked = false;
    getOperation().walk([&](Operation *op) {
      if (!isa<tile::StoreOp, tile::PrintOp>(op) || !isOnScalars(op) || !threads.affects(op))
        return;
      op->setAttr(lanes.affects(op) ? tile::kInEachThread : tile::kInEachWarp,
                  UnitAttr::get(&getContext()));
      marked = true;
    });
    if (!marked)
      markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace tilewright
