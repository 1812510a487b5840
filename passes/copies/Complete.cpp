#include "passes/shared/Buffers.h"
#include "passes/shared/Waits.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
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

/// The first phase of one mbarrier, as far as straight-line code shows it.
struct FirstPhase {
  int64_t arrivals = 0, expected = 0, delivered = 0;
  Operation *expectation = nullptr;

  /// Returns false if the op leaves the phase unknown.
  bool follow(Operation *op) {
    auto add = [](int64_t &sum, Value bytes) {
      std::optional<int64_t> known = getConstantIntValue(bytes);
      sum += known.value_or(0);
      return known.has_value();
    };
    auto fill = [&](tile::SharedType buffer) {
      delivered +=
          Shape(buffer.getShape()).elements() * tile::elementBytes(buffer.getElementType());
      return true;
    };
    if (auto expect = dyn_cast<hopper::BarrierExpectOp>(op)) {
      expectation = op;
      return add(expected, expect.getBytes());
    }
    if (auto load = dyn_cast<hopper::TmaLoadOp>(op))
      return fill(load.getBuffer().getType());
    if (auto load = dyn_cast<hopper::BulkLoadOp>(op))
      return load.getBytes() ? add(delivered, load.getBytes()) : fill(load.getBuffer().getType());
    auto arrive = dyn_cast<hopper::BarrierArriveOp>(op);
    if (!arrive)
      return false;
    int64_t warps = op->getParentOfType<tile::WarpScope>().getScopeWarps();
    int64_t parties = arrive.getBy() == hopper::Party::Thread ? warps * kWarpSize
                      : arrive.getBy() == hopper::Party::Warp ? warps
                                                              : 1;
    arrivals += parties * int64_t(arrive.getCount());
    if (!arrive.getExpect())
      return true;
    expectation = op;
    return parties == 1 && add(expected, arrive.getExpect());
  }

  LogicalResult check(hopper::BarrierWaitOp wait, hopper::BarrierInitOp init) const {
    auto count = int64_t(init.getCount());
    if (arrivals < count) {
      InFlightDiagnostic error = wait.emitError() << "this wait never ends: the barrier needs "
                                                  << count << " arrivals, but gets " << arrivals;
      error.attachNote(init.getLoc()) << "set the count to the arrivals made before the wait";
      return error;
    }
    if (expected == delivered || arrivals > count)
      return success();
    InFlightDiagnostic error = wait.emitError()
                               << (expected > delivered ? "this wait never ends"
                                                        : "this wait may end before the data lands")
                               << ": the barrier expects " << expected
                               << " bytes, but its copies deliver " << delivered;
    error.attachNote((expectation ? expectation : init)->getLoc())
        << "expect " << delivered << " bytes, or correct the copies";
    return error;
  }
};

} // namespace

/// Follows a single barrier that no other role or block can reach up to its first wait.
static LogicalResult checkFirstPhase(hopper::BarrierInitOp init) {
  auto barriers = init.getBarriers();
  if (barriers.getType().getShape()[0] != 1 || hopper::clusterSizeAt(init) > 1 ||
      !barriers.getDefiningOp<tile::SharedAllocOp>() ||
      init->getParentOfType<tile::WarpScope>() !=
          barriers.getDefiningOp()->getParentOfType<tile::WarpScope>())
    return success();
  DenseSet<Operation *> users;
  for (Operation *user : barriers.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      return success();
    users.insert(init->getBlock()->findAncestorOpInBlock(*user));
  }
  FirstPhase phase;
  for (Operation *op = init->getNextNode(); op; op = op->getNextNode()) {
    if (!users.contains(op))
      continue;
    if (auto wait = dyn_cast<hopper::BarrierWaitOp>(op))
      return isConstantIntValue(wait.getParity(), 0) ? phase.check(wait, init) : success();
    if (!phase.follow(op))
      break;
  }
  return success();
}

namespace {
struct CompleteCopies : impl::CompleteCopiesBase<CompleteCopies> {
  void runOnOperation() override {
    WalkResult checked = getOperation().walk(
        [](hopper::BarrierInitOp init) -> WalkResult { return checkFirstPhase(init); });
    if (checked.wasInterrupted())
      return signalPassFailure();
    awaitStores(getOperation());
    joinCluster(getOperation());
  }
};
} // namespace

} // namespace tilewright
