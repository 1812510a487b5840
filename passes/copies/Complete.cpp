#include "passes/analysis/Buffers.h"
#include "passes/analysis/Waits.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_SYNCHRONIZECOPIES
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

/// Whether each iteration of `loop` waits for all earlier stores before it writes the buffer
/// `root`.
static bool waitsBeforeWriting(Operation *loop, unsigned root, const BufferAnalysis &buffers) {
  SmallVector<Operation *> waits, writes;
  loop->walk([&](Operation *op) {
    if (auto wait = dyn_cast<hopper::StoreWaitOp>(op); wait && wait.getPending() == 0)
      waits.push_back(op);
    for (Value written : buffersAccessedBy(op, /*writes=*/true))
      if (llvm::is_contained(buffers.rootsOf(written), root))
        writes.push_back(op);
  });
  DominanceInfo dominance;
  return llvm::all_of(writes, [&](Operation *write) {
    return llvm::any_of(waits, [&](Operation *wait) { return dominance.dominates(wait, write); });
  });
}

/// A buffer that a loop makes anew has the bytes of the last iteration's, which a store may still
/// read.
static void awaitEarlierIterations(tile::KernelOp kernel, const BufferAnalysis &buffers) {
  llvm::SetVector<Operation *> reused;
  kernel.walk([&](hopper::AsyncOp store) {
    if (store.getAsynchrony().queue != hopper::Queue::Stores)
      return;
    for (Value source : buffersAccessedBy(store, /*writes=*/false))
      for (unsigned root : buffers.rootsOf(source)) {
        Operation *made = buffers.allocations()[root].op;
        if (flightOf(store).first->isAncestor(made) &&
            !waitsBeforeWriting(made->getParentOfType<LoopLikeOpInterface>(), root, buffers))
          reused.insert(made);
      }
  });
  for (Operation *made : reused) {
    ImplicitLocOpBuilder b(made->getLoc(), made);
    b.create<hopper::StoreCommitOp>();
    b.create<hopper::StoreWaitOp>(0);
  }
}

/// An arrival can overtake its warp's loads from shared memory, and a TMA or bulk copy that it lets
/// go can too. So an arrival that may free a buffer for such a copy follows a proxy fence.
static void fenceReleases(tile::KernelOp kernel, const BufferAnalysis &buffers) {
  // The buffers that such copies fill: by the barriers that they signal, and all of them.
  DenseMap<Value, DenseSet<unsigned>> filledFor;
  DenseSet<unsigned> filled;
  DenseMap<Operation *, DenseSet<unsigned>> readBy;
  kernel.walk([&](Operation *op) {
    Value signalled = signalOf(op).barriers;
    if (!signalled && asynchronyOf(op) && !hasOrdinaryAccesses(op))
      return;
    for (Value buffer : buffersAccessedBy(op, /*writes=*/bool(signalled)))
      for (unsigned root : buffers.rootsOf(buffer)) {
        if (signalled) {
          filledFor[signalled].insert(root);
          filled.insert(root);
        } else {
          readBy[op->getParentOfType<tile::WarpScope>()].insert(root);
        }
      }
  });
  DenseSet<Value> rings;
  kernel.walk([&](hopper::BarrierWaitOp wait) {
    if (!wait.getGuards().empty())
      rings.insert(wait.getBarriers());
  });
  DenseSet<unsigned> outsideRings;
  for (auto &[barriers, roots] : filledFor)
    if (!rings.contains(barriers))
      outsideRings.insert(roots.begin(), roots.end());
  kernel.walk([&](hopper::BarrierArriveOp arrive) {
    if (arrive.getBy() == hopper::Party::Leader) // It speaks for no other thread's loads.
      return;
    // A ring's barriers free the ring's own buffers, and never another ring's. Any others might
    // free anything.
    auto own = filledFor.find(arrive.getBarriers());
    const DenseSet<unsigned> &read = readBy[arrive->getParentOfType<tile::WarpScope>()];
    const DenseSet<unsigned> &freed = own != filledFor.end()                 ? own->second
                                      : rings.contains(arrive.getBarriers()) ? outsideRings
                                                                             : filled;
    if (llvm::any_of(freed, [&](unsigned root) { return read.contains(root); }))
      OpBuilder(arrive).create<hopper::FenceOp>(arrive.getLoc(), hopper::Fence::Shared);
  });
}

/// Whether `init` may meet barriers that are set up already, and that the program never ends.
static bool repeatsInit(hopper::BarrierInitOp init) {
  auto users = init.getBarriers().getUsers();
  return llvm::none_of(users, llvm::IsaPred<hopper::BarrierInvalOp>) &&
         (init->getParentOfType<LoopLikeOpInterface>() ||
          llvm::count_if(users, llvm::IsaPred<hopper::BarrierInitOp>) > 1);
}

/// An mbarrier must be invalidated before it is set up again. Such barriers are set up once more at
/// the start of their scope, so that every other init can follow an inval.
static void invalidateBeforeInits(tile::KernelOp kernel, const BufferAnalysis &buffers) {
  // The allocator refuses a buffer that a loop both makes and carries, so that one stays.
  DenseSet<Operation *> carried;
  kernel.walk([&](LoopLikeOpInterface loop) {
    for (Value argument : loop.getRegionIterArgs())
      for (unsigned root : buffers.rootsOf(argument))
        if (Operation *made = buffers.allocations()[root].op; loop->isAncestor(made))
          carried.insert(made);
  });
  llvm::MapVector<tile::SharedAllocOp, SmallVector<hopper::BarrierInitOp>> repeated;
  kernel.walk([&](hopper::BarrierInitOp init) {
    auto alloc = init.getBarriers().getDefiningOp<tile::SharedAllocOp>();
    if (alloc && !carried.contains(alloc) && repeatsInit(init))
      repeated[alloc].push_back(init);
  });
  for (auto &[alloc, inits] : repeated) {
    Operation *scope = alloc->getParentOfType<tile::WarpScope>();
    Block &body = scope->getRegion(0).front();
    alloc->moveBefore(&body, body.begin());
    ImplicitLocOpBuilder(inits.front().getLoc(), alloc->getNextNode())
        .create<hopper::BarrierInitOp>(alloc, 1);
    for (hopper::BarrierInitOp init : inits)
      OpBuilder(init).create<hopper::BarrierInvalOp>(init.getLoc(), alloc);
    if (scope->getParentOfType<LoopLikeOpInterface>())
      atEndOf(scope, alloc.getLoc()).create<hopper::BarrierInvalOp>(alloc);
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
struct SynchronizeCopies : impl::SynchronizeCopiesBase<SynchronizeCopies> {
  void runOnOperation() override {
    BufferAnalysis buffers(getOperation());
    awaitEarlierIterations(getOperation(), buffers);
    fenceReleases(getOperation(), buffers);
    invalidateBeforeInits(getOperation(), buffers);
    awaitStores(getOperation());
    joinCluster(getOperation());
  }
};
} // namespace

} // namespace tilewright
