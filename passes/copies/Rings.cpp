#include "passes/analysis/Placement.h"
#include "passes/analysis/Waits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_EXPANDRINGS
#include "passes/copies/Passes.h.inc"

namespace {

using hopper::Party;

class Ring {
public:
  Ring(hopper::RingInitOp init, const BufferAnalysis &buffers)
      : init(init), barriers(init.getBarriers()), stages(barriers.getType().getShape()[0] / 2) {
    DenseSet<unsigned> held;
    for (Value buffer : init.getHolds())
      held.insert(buffers.rootsOf(buffer).begin(), buffers.rootsOf(buffer).end());
    bool spansBlocks = init.getMulticast() && hopper::clusterSizeAt(init) > 1;
    auto isHeld = [&](Value buffer) {
      return llvm::any_of(buffers.rootsOf(buffer), [&](unsigned at) { return held.contains(at); });
    };
    auto writesStage = [&](Operation *op) {
      return llvm::any_of(buffersAccessedBy(op, /*writes=*/true), isHeld);
    };
    DenseSet<Operation *> storers;
    bool isLoaded = false;
    init->getParentOfType<tile::KernelOp>().walk([&](Operation *op) {
      if (llvm::is_contained(op->getOperands(), barriers))
        uses.push_back(op);
      everywhere |= spansBlocks && reachesOtherBlocks(op) &&
                    (llvm::is_contained(op->getOperands(), barriers) || writesStage(op));
      if (auto scalar = dyn_cast<hopper::ScalarStoreOp>(op))
        releasesByThread |= isHeld(scalar.getBuffer());
      isLoaded |= isa<tile::SharedLoadOp, tile::SharedGatherOp>(op) &&
                  llvm::any_of(buffersAccessedBy(op, /*writes=*/false), isHeld);
      if (signalOf(op).barriers || isa<hopper::ScalarStoreOp>(op))
        return;
      if (writesStage(op)) {
        writers.insert(scopeOf(op));
        usesCopies |= isa<hopper::AsyncCopyOp>(op);
        if (isa<tile::SharedStoreOp, tile::SharedScatterOp>(op))
          storers.insert(scopeOf(op));
      }
    });
    auto commits = llvm::make_filter_range(uses, llvm::IsaPred<hopper::RingCommitOp>);
    auto stores = [&](Operation *commit) { return storers.contains(scopeOf(commit)); };
    releasesByThread |= isLoaded && llvm::any_of(commits, stores);
    commitsByThread = isLoaded && !usesCopies && llvm::all_of(commits, stores);
  }

  LogicalResult derive() {
    for (Operation *op : uses)
      if (reachesOtherBlocks(op) && !init.getMulticast()) {
        InFlightDiagnostic error =
            op->emitError() << "this copy fills a stage of other blocks, which may still read it";
        error.attachNote(init.getLoc())
            << "mark the pipeline multicast, so that all blocks release each stage";
        return error;
      }
    std::optional<int64_t> commits = arrivals<hopper::RingCommitOp>(std::nullopt),
                           releases = arrivals<hopper::RingReleaseOp>(init.getConsumers());
    if (!commits || !releases)
      return failure();
    fullCount = *commits * (usesCopies ? 1 + kWarpSize : commitsByThread ? kWarpSize : 1);
    freeCount = *releases * (releasesByThread ? kWarpSize : 1) *
                (everywhere ? hopper::clusterSizeAt(init) : 1);
    return success();
  }

  void expand() {
    for (Operation *op : uses)
      if (auto commit = dyn_cast<hopper::RingCommitOp>(op))
        gatherExpectedBytes(commit);
    for (Operation *op : uses) {
      if (gathered.contains(op)) {
        op->erase();
        continue;
      }
      ImplicitLocOpBuilder b(op->getLoc(), op);
      llvm::TypeSwitch<Operation *>(op)
          .Case<hopper::RingInitOp, hopper::RingAcquireOp, hopper::RingCommitOp, hopper::RingWaitOp,
                hopper::RingReleaseOp>([&](auto step) {
            rewrite(step, b);
            step.erase();
          });
    }
  }

private:
  static Operation *scopeOf(Operation *op) { return op->getParentOfType<tile::WarpScope>(); }

  /// Warps that do not arrive must not wait either: they could fall a whole lap behind.
  Party partyOf(Operation *op) const {
    bool consumes = isa<hopper::RingReleaseOp>(op);
    if (!consumes && !usesCopies && !writers.contains(scopeOf(op)))
      return Party::Leader;
    return (consumes ? releasesByThread : commitsByThread) ? Party::Thread : Party::Warp;
  }

  /// The arrivals that the ops of one kind bring to each stage, if `roles` of their scopes, or all,
  /// take part. Scopes that run at different times must agree.
  template <typename Op>
  std::optional<int64_t> arrivals(std::optional<uint64_t> roles) {
    llvm::MapVector<Operation *, SmallVector<int64_t>> sideBySide;
    DenseSet<Operation *> seen;
    for (Operation *op : uses) {
      auto scope = op->getParentOfType<tile::WarpScope>();
      if (!isa<Op>(op) || !seen.insert(scope).second)
        continue;
      // A role that makes a ring has one for each of its copies.
      int64_t copies = scope == scopeOf(init) ? 1 : hopper::copiesOf(scope);
      sideBySide[scope->getParentOp()].append(
          copies, partyOf(op) == Party::Leader ? 1 : scope.getScopeWarps());
    }
    std::optional<int64_t> agreed;
    for (auto &[parent, each] : sideBySide) {
      if (roles && (*roles > each.size() || !llvm::all_equal(each))) {
        init.emitError() << "each stage is to have " << *roles << " consumers, but the roles that "
                         << "release stages have " << listText(each)
                         << " warps; there must be that many at least, all of one size";
        return std::nullopt;
      }
      int64_t total = std::accumulate(each.begin(), each.begin() + roles.value_or(each.size()), 0L);
      if (agreed && *agreed != total) {
        init.emitError() << "this pipeline's stages are "
                         << (std::is_same_v<Op, hopper::RingCommitOp> ? "filled" : "released")
                         << " by " << *agreed << " warps in one place and by " << total
                         << " in another; do it all in the same roles";
        return std::nullopt;
      }
      agreed = total;
    }
    return agreed.value_or(1);
  }

  /// The phase cannot end before the leader arrives, so bytes may land before they are expected.
  void gatherExpectedBytes(hopper::RingCommitOp commit) {
    if (partyOf(commit) != Party::Leader)
      return;
    for (Operation *op = commit->getPrevNode(); op && !isa<hopper::RingAcquireOp>(op);
         op = op->getPrevNode())
      if (auto expect = dyn_cast<hopper::BarrierExpectOp>(op);
          expect && expect.getBarriers() == barriers && expect.getIndex() == commit.getStage() &&
          gathered.insert(op).second)
        expected[commit].push_back(expect.getBytes());
  }

  static Value number(ImplicitLocOpBuilder &b, int64_t value) {
    return b.create<arith::ConstantIntOp>(value, 32);
  }

  Value freeBarrier(ImplicitLocOpBuilder &b, Value stage) const {
    return b.createOrFold<arith::AddIOp>(stage, number(b, stages));
  }

  void rewrite(hopper::RingInitOp op, ImplicitLocOpBuilder &b) {
    auto counts = b.create<hopper::BarrierInitOp>(barriers, fullCount, op.getMulticast());
    counts.setUpperCount(freeCount);
    if (auto alloc = barriers.getDefiningOp<tile::SharedAllocOp>())
      nameParts(alloc, {"pipeline's barriers for produce()", "pipeline's barriers for release()"});
  }

  void rewrite(hopper::RingAcquireOp op, ImplicitLocOpBuilder &b) {
    Value lastLap = b.createOrFold<arith::XOrIOp>(op.getLap(), number(b, 1));
    b.create<hopper::BarrierWaitOp>(barriers, freeBarrier(b, op.getStage()), lastLap,
                                    partyOf(op) == Party::Leader, op.getGuards());
  }

  void rewrite(hopper::RingCommitOp op, ImplicitLocOpBuilder &b) {
    // Counted, because compute-sanitizer takes the other form for a phase that nobody awaited.
    if (usesCopies)
      b.create<hopper::AsyncArriveOp>(barriers, op.getStage(), /*counted=*/true);
    Value total;
    for (Value bytes : expected.lookup(op))
      total = total ? b.createOrFold<arith::AddIOp>(total, bytes) : bytes;
    b.create<hopper::BarrierArriveOp>(barriers, op.getStage(), partyOf(op), 1, total, Value());
  }

  void rewrite(hopper::RingWaitOp op, ImplicitLocOpBuilder &b) {
    b.create<hopper::BarrierWaitOp>(barriers, op.getStage(), op.getLap(), false, op.getGuards());
  }

  void rewrite(hopper::RingReleaseOp op, ImplicitLocOpBuilder &b) {
    b.create<hopper::BarrierArriveOp>(barriers, freeBarrier(b, op.getStage()), partyOf(op), 1,
                                      Value(), Value(), everywhere);
  }

  hopper::RingInitOp init;
  TypedValue<tile::SharedType> barriers;
  int64_t stages, fullCount = 1, freeCount = 1;
  /// Whether all blocks release each stage. Unless they also fill each other's, nothing would keep
  /// one from running a lap ahead, and its arrivals would count for the wrong lap.
  bool everywhere = false;
  SmallVector<Operation *> uses;
  /// The scopes whose threads write to the stages, and whether any does so by cp.async.
  DenseSet<Operation *> writers;
  bool usesCopies = false;
  /// Set where threads store to a stage and others load from it. One lane could arrive for its
  /// warp's accesses, but compute-sanitizer would report a race.
  bool commitsByThread = false, releasesByThread = false;
  DenseMap<Operation *, SmallVector<Value>> expected;
  DenseSet<Operation *> gathered;
};

struct ExpandRings : impl::ExpandRingsBase<ExpandRings> {
  void runOnOperation() override {
    SmallVector<hopper::RingInitOp> inits;
    getOperation().walk([&](hopper::RingInitOp init) { inits.push_back(init); });
    DenseSet<Value> seen;
    for (hopper::RingInitOp init : inits)
      if (!seen.insert(init.getBarriers()).second) {
        init.emitOpError() << "sets up barriers that are a ring already; give each ring its own";
        return signalPassFailure();
      }
    for (hopper::RingInitOp init : inits) {
      Ring ring(init, BufferAnalysis(getOperation()));
      if (failed(ring.derive()))
        return signalPassFailure();
      ring.expand();
    }
    getOperation().walk([&](Operation *op) {
      if (!isa<hopper::RingAcquireOp, hopper::RingCommitOp, hopper::RingWaitOp,
               hopper::RingReleaseOp>(op))
        return WalkResult::advance();
      op->emitError() << "this pipeline is not set up, or is chosen at run time; use each pipeline "
                         "directly";
      signalPassFailure();
      return WalkResult::interrupt();
    });
  }
};

} // namespace
} // namespace tilewright
