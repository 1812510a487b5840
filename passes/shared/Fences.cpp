#include "passes/shared/Fences.h"

#include "passes/analysis/Waits.h"
#include "passes/shared/Hazards.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;

namespace tilewright {

static bool isSharedFence(Operation *op) {
  auto fence = dyn_cast_if_present<hopper::FenceOp>(op);
  return fence && fence.getKind() == hopper::Fence::Shared;
}

namespace {

class FencePlacer {
public:
  explicit FencePlacer(tile::KernelOp kernel) : kernel(kernel), buffers(kernel) {}

  void run() {
    kernel.walk([&](hopper::AsyncOp op) {
      if (op.getAsynchrony().queue != hopper::Queue::Copies)
        for (const MemoryAccess &access : footprintOf(op, buffers).before)
          proxied.emplace_back(op, access);
    });
    if (proxied.empty())
      return;
    kernel.walk([&](Operation *op) {
      std::optional<hopper::Asynchrony> step = asynchronyOf(op);
      if (step && step->queue != hopper::Queue::Copies && !hasOrdinaryAccesses(op))
        return;
      for (const MemoryAccess &access : footprintOf(op, buffers).before)
        for (const auto &[later, async] : proxied) {
          if (!meets(access, async) || !mayPrecede(op, later))
            continue;
          step && step->queue == hopper::Queue::Copies ? fenceLandings(later) : fenceAfter(op);
        }
    });
    for (auto [position, cause] : fences)
      OpBuilder(position.first,
                position.second ? Block::iterator(position.second) : position.first->end())
          .create<hopper::FenceOp>(cause->getLoc(), hopper::Fence::Shared);
  }

private:
  /// A buffer is written before it is read, so what was in its bytes earlier is never read.
  /// The reads of a pipeline's stage have their fence where the stage is released.
  static bool meets(const MemoryAccess &ordinary, const MemoryAccess &async) {
    if (!ordinary.overlaps(async))
      return false;
    if (ordinary.isWrite)
      return async.isWrite || ordinary.root == async.root;
    return async.isWrite && !(ordinary.root == async.root && isGuarded(async.view));
  }

  static bool isGuarded(Value view) {
    auto derived = view.getDefiningOp<ViewLikeOpInterface>();
    return llvm::any_of(view.getUsers(), llvm::IsaPred<hopper::BarrierWaitOp>) ||
           (derived && isGuarded(derived.getViewSource()));
  }

  bool mayPrecede(Operation *first, Operation *second) const {
    Operation *common = first->getParentOp();
    while (!common->isAncestor(second))
      common = common->getParentOp();
    return buffers.positionOf(first) < buffers.positionOf(second) ||
           isa<LoopLikeOpInterface, hopper::RolesOp>(common) ||
           common->getParentOfType<LoopLikeOpInterface>();
  }

  /// A cp.async writes when it lands, which its own thread learns by a wait for its group, and the
  /// scope of `reader` by a wait for an mbarrier. wgmma gets no fence after the first kind of wait:
  /// PTX asks for one, but Hopper, the only chip with wgmma, needs none. docs/simulator.md has
  /// more.
  void fenceLandings(Operation *reader) {
    if (!landingsFenced.insert(reader).second)
      return;
    DenseSet<unsigned> signalled;
    kernel.walk([&](hopper::AsyncArriveOp arrive) {
      for (unsigned root : buffers.rootsOf(arrive.getBarriers()))
        signalled.insert(root);
    });
    kernel.walk([&](hopper::AsyncWaitOp wait) {
      if (!isa<hopper::WgmmaOp>(reader) && mayPrecede(wait, reader))
        fenceAfter(wait);
    });
    reader->getParentOfType<tile::WarpScope>().walk([&](hopper::BarrierWaitOp wait) {
      if (mayPrecede(wait, reader) &&
          llvm::any_of(buffers.rootsOf(wait.getBarriers()),
                       [&](unsigned root) { return signalled.contains(root); }))
        fenceAfter(wait);
    });
  }

  /// Whether `op` starts a product that reads nothing of what `access` has stored.
  bool isUnrelatedProduct(Operation *op, Operation *access) const {
    if (!isa<hopper::WgmmaOp>(op) || !isa<tile::SharedStoreOp>(access))
      return false;
    for (const MemoryAccess &stored : footprintOf(access, buffers).before)
      for (const MemoryAccess &operand : footprintOf(op, buffers).before)
        if (stored.overlaps(operand))
          return false;
    return true;
  }

  /// Whether other threads, or the async proxy, may go on to meet `access` because of `op` or an op
  /// in it.
  bool mayRelease(Operation *op, Operation *access) const {
    return op
        ->walk([&](Operation *each) {
          if (isUnrelatedProduct(each, access))
            return WalkResult::advance();
          bool isSignal = isa_and_present<hopper::HopperDialect>(each->getDialect()) &&
                          !isa<hopper::BarrierInitOp, hopper::ScalarLoadOp, hopper::ScalarStoreOp,
                               hopper::AsyncCopyOp, hopper::ClusterRankOp>(each);
          return isSignal || footprintOf(each, buffers).barrier != Reach::Thread
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  }

  /// As late as is safe, so that several accesses share one fence, and products run while it waits.
  void fenceAfter(Operation *access) {
    if (!accessesFenced.insert(access).second)
      return;
    Operation *last = access;
    while (true) {
      Operation *next = last->getNextNode();
      if (next && !next->hasTrait<OpTrait::IsTerminator>() && !mayRelease(next, access))
        last = next;
      else if (isa<RegionBranchOpInterface>(last->getParentOp()) &&
               !mayRelease(last->getParentOp(), access))
        last = last->getParentOp();
      else
        break;
    }
    if (!isSharedFence(last->getNextNode()))
      fences.insert({{last->getBlock(), last->getNextNode()}, access});
  }

  tile::KernelOp kernel;
  BufferAnalysis buffers;
  SmallVector<std::pair<Operation *, MemoryAccess>> proxied;
  DenseSet<Operation *> accessesFenced, landingsFenced;
  /// The op that each fence goes before, or null for its block's end; and the access it is for.
  llvm::MapVector<std::pair<Block *, Operation *>, Operation *> fences;
};

} // namespace

/// Whether no thread has made an ordinary access since the last fence.
static bool repeatsFence(Operation *fence) {
  for (Operation *op = fence->getPrevNode(); op; op = op->getPrevNode()) {
    if (isSharedFence(op))
      return true;
    bool computes = isa_and_present<arith::ArithDialect>(op->getDialect());
    if (hasOrdinaryAccesses(op) ||
        (!computes &&
         !isa<tile::BarrierOp, hopper::TmaStoreOp, hopper::BulkStoreOp, hopper::StoreCommitOp,
              hopper::StoreWaitOp, hopper::BarrierArriveOp, hopper::WgmmaOp, hopper::WgmmaWaitOp>(
             op)))
      return false;
  }
  return isa<scf::IfOp>(fence->getParentOp()) && repeatsFence(fence->getParentOp());
}

void insertProxyFences(tile::KernelOp kernel) {
  FencePlacer(kernel).run();
  // The fence before a store or a release also serves the reads of a stage that is released after
  // it.
  kernel.walk([](hopper::BarrierArriveOp arrive) {
    if (Operation *before = arrive->getPrevNode(); isSharedFence(before) && repeatsFence(before))
      before->erase();
  });
}

} // namespace tilewright
