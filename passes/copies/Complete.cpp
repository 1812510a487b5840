#include "passes/copies/Checks.h"
#include "passes/shared/Waits.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_COMPLETECOPIES
#include "passes/copies/Passes.h.inc"

static ImplicitLocOpBuilder atEndOf(Operation *scope, Location loc) {
  Block &body = scope->getRegion(0).front();
  return body.back().hasTrait<OpTrait::IsTerminator>()
             ? ImplicitLocOpBuilder(loc, &body.back())
             : ImplicitLocOpBuilder::atBlockEnd(loc, &body);
}

/// A block's shared memory must outlive the stores that read it.
static void awaitStores(tile::KernelOp kernel) {
  llvm::MapVector<Operation *, Operation *> unfinished;
  kernel.walk([&](hopper::AsyncOp op) {
    hopper::Asynchrony step = op.getAsynchrony();
    if (step.queue == hopper::Queue::Stores && step.starts && !flightOf(op).wait)
      unfinished[op->getParentOfType<tile::WarpScope>()] = op;
  });
  for (auto [scope, store] : unfinished) {
    ImplicitLocOpBuilder b = atEndOf(scope, store->getLoc());
    b.create<hopper::StoreCommitOp>();
    b.create<hopper::StoreWaitOp>(0);
  }
}

/// No block may signal a peer that has yet to set its barriers up, or that has exited.
static void joinCluster(tile::KernelOp kernel) {
  if (kernel.getClusterSize() == 1)
    return;
  Operation *unpublished = nullptr, *last = nullptr;
  for (Operation &op : kernel.getBody().front()) {
    auto init = dyn_cast<hopper::BarrierInitOp>(op);
    if (init && init.getCluster())
      last = unpublished = init;
    bool maySignal = op.getNumRegions() || op.hasTrait<OpTrait::IsTerminator>() ||
                     (isa_and_present<hopper::HopperDialect>(op.getDialect()) && !init &&
                      !isa<hopper::ClusterRankOp, hopper::DescriptorPrefetchOp>(op));
    if (!unpublished || !maySignal)
      continue;
    ImplicitLocOpBuilder b(std::exchange(unpublished, nullptr)->getLoc(), &op);
    b.create<hopper::FenceOp>(hopper::Fence::BarrierInit);
    b.create<hopper::ClusterArriveOp>(/*relaxed=*/true);
    b.create<hopper::ClusterWaitOp>();
  }
  if (!last)
    return;
  ImplicitLocOpBuilder b = atEndOf(kernel, last->getLoc());
  b.create<hopper::ClusterArriveOp>(/*relaxed=*/true);
  b.create<hopper::ClusterWaitOp>();
}

namespace {
struct CompleteCopies : impl::CompleteCopiesBase<CompleteCopies> {
  void runOnOperation() override {
    if (failed(checkCopies(getOperation())))
      return signalPassFailure();
    awaitStores(getOperation());
    joinCluster(getOperation());
  }
};
} // namespace

} // namespace tilewright
