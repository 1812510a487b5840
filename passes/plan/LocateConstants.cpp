#include "dialect/tile/Ops.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_LOCATECONSTANTS
#include "passes/plan/Passes.h.inc"

namespace {
struct LocateConstants : impl::LocateConstantsBase<LocateConstants> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (isa<UnknownLoc>(op->getLoc()) && !op->use_empty())
        op->setLoc(op->user_begin()->getLoc());
    });
  }
};
} // namespace

} // namespace tilewright
