#include "dialect/hopper/Ops.h"
#include "passes/shared/Buffers.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKPRODUCTS
#include "passes/roles/Passes.h.inc"

static LogicalResult checkInFlight(hopper::WgmmaOp product) {
  llvm::SetVector<Value> inFlight;
  inFlight.insert(product);
  for (size_t i = 0; i < inFlight.size(); ++i)
    for (OpOperand &use : Value(inFlight[i]).getUses()) {
      Operation *user = use.getOwner();
      auto next = dyn_cast<hopper::WgmmaOp>(user);
      if (isa<hopper::WgmmaWaitOp>(user) || (next && &use != &next.getAMutable()))
        continue;
      if (isa<scf::SCFDialect>(user->getDialect())) {
        SmallVector<Value> carried = successorsOf(use);
        inFlight.insert(carried.begin(), carried.end());
        continue;
      }
      InFlightDiagnostic error = user->emitError()
                                 << "this reads an accumulator that may still be in flight; pass "
                                    "it to wgmma_wait first, and use what that returns";
      error.attachNote(product.getLoc()) << "the product starts here";
      return error;
    }
  return success();
}

namespace {
struct CheckProducts : impl::CheckProductsBase<CheckProducts> {
  void runOnOperation() override {
    auto check = [](hopper::WgmmaOp product) { return WalkResult(checkInFlight(product)); };
    if (getOperation().walk(check).wasInterrupted())
      signalPassFailure();
  }
};
} // namespace

} // namespace tilewright
