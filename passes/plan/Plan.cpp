#include "dialect/hopper/Ops.h"
#include "passes/analysis/Placement.h"
#include "passes/analysis/Scratch.h"
#include "passes/target/Target.h"

#include "mlir/IR/Builders.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_PLANCONVERSIONS
#include "passes/plan/Passes.h.inc"

constexpr int64_t kScratchAlignment = 128;

/// A scratch up to this size keeps clear of the one before it. That saves the barrier between the
/// two conversions, at little cost in memory.
constexpr int64_t kLargestAlternating = 4 << 10;

/// With less scratch, a conversion's rounds would cost more than another block gains.
constexpr int64_t kLeastUsefulScratch = 2 << 10;

namespace {

/// The shared memory that one block may have, if as many are to share a multiprocessor as the
/// kernel's limit on registers allows.
int64_t shareOfBlock(tile::KernelOp kernel) {
  int64_t blocks = 1;
  if (std::optional<int64_t> registers = kernel.getMaxRegisters())
    blocks = std::clamp<int64_t>(kRegistersOfLane / (*registers * kernel.getNumWarps()), 1,
                                 kMostResident);
  return Target::of(kernel).sharedBytesOfEach(blocks);
}

class ScratchPlacer {
public:
  explicit ScratchPlacer(tile::KernelOp kernel)
      : buffers(kernel), limit(Target::of(kernel).sharedBytes), share(shareOfBlock(kernel)) {
    for (const Allocation &buffer : buffers.allocations())
      taken.push_back({placementOf(buffer.op).value_or(0), buffer.bytes, buffer.lifetime});
    if (llvm::any_of(taken, [&](const Reservation &r) { return r.offset + r.bytes > share; }))
      share = limit;
  }

  /// Plans and places the conversions of one scope. Their scratch is spread over `shares` scopes
  /// that run side by side, this one included.
  LogicalResult run(ArrayRef<tile::ConvertLayoutOp> conversions, int64_t shares) {
    SmallVector<ConversionPlan, 0> plans;
    int64_t warpStride = 0;
    int64_t copies = hopper::copiesOf(conversions.front()->getParentOfType<tile::WarpScope>());
    for (tile::ConvertLayoutOp op : conversions) {
      FailureOr<ConversionPlan> chosen = plan(op, shares * copies);
      if (failed(chosen))
        return failure();
      if (const SharedRoute *route = plans.emplace_back(*chosen).sharedRoute();
          route && route->withinWarps)
        warpStride = std::max(warpStride, route->bytes());
    }
    if (copies > 1) {
      placeForCopies(conversions, plans, copies);
      return success();
    }
    previous.reset();
    for (auto [op, chosen] : llvm::zip(conversions, plans))
      if (chosen.sharedRoute())
        placeScratch(op, *chosen.sharedRoute(), warpStride);
    return success();
  }

private:
  SmallVector<std::pair<int64_t, int64_t>> rangesAt(Operation *op, int64_t end) const {
    return freeRanges(taken, buffers.lifetimeOf(op), kScratchAlignment, end);
  }

  int64_t roomAt(Operation *op, int64_t end, int64_t shares) const {
    int64_t room = 0;
    for (auto [offset, bytes] : rangesAt(op, end))
      room = std::max(room, shares == 1 ? bytes : bytes / shares & -kScratchAlignment);
    return room;
  }

  std::optional<int64_t> firstFit(Operation *op, int64_t bytes) const {
    for (auto [offset, room] : rangesAt(op, limit))
      if (room >= bytes)
        return offset;
    return std::nullopt;
  }

  FailureOr<ConversionPlan> plan(tile::ConvertLayoutOp op, int64_t shares) {
    int64_t room = roomAt(op, share, shares);
    if (room < kLeastUsefulScratch)
      room = roomAt(op, limit, shares);
    room = int64_t(std::min<uint64_t>(room, op.getBudget().value_or(room)));
    op.setBudget(room);
    ConversionPlan chosen = planOf(op);
    op->setAttr(tile::kRoute, StringAttr::get(op.getContext(), nameOf(chosen.route)));
    if (!chosen.sharedRoute()) {
      op.removeBudgetAttr();
      // The lowering plans again, and must not find a route that there was no room for.
      if (chosen.leavesThreads() && planOf(op).sharedRoute())
        op.setBudget(room);
    }

    if (op.getFree() && chosen.leavesThreads())
      return explainNotFree(op, chosen);
    if (chosen.sharedRoute() && chosen.sharedRoute()->bytes() > room) {
      InFlightDiagnostic error =
          op.emitError() << "this conversion needs at least " << chosen.sharedRoute()->bytes()
                         << " bytes of shared memory, but " << room << " of the " << limit
                         << " are left for it; raise the budget, or make the buffers smaller";
      noteAllocations(error, buffers.allocations(), buffers.lifetimeOf(op));
      return LogicalResult(error);
    }
    if (!checked.insert({op.getSource().getType(), op.getType(), room}).second)
      return chosen;
    if (Error error =
            checkConversion(chosen, tile::layoutOf(op.getSource().getType()),
                            tile::layoutOf(op.getType()), tile::elementBytes(op.getType())))
      return LogicalResult(op.emitError()
                           << "the plan for this conversion is wrong: "
                           << llvm::toString(std::move(error))
                           << "; this is a fault in Tilewright, so please report it, and meanwhile "
                              "convert by way of a shared buffer");
    return chosen;
  }

  /// Names an element that a thread needs and does not hold.
  static LogicalResult explainNotFree(tile::ConvertLayoutOp op, const ConversionPlan &plan) {
    RegisterLayout from = tile::layoutOf(op.getSource().getType()),
                   to = tile::layoutOf(op.getType());
    for (Bits thread : join({0}, unitVectors(to.threads().size())))
      for (Bits reg : join({0}, unitVectors(to.registers.size())))
        if (Coordinates at = to.coordinatesOf(reg, thread); !from.registerOf(at, thread))
          return op.emitError()
                 << "this conversion is not free: thread " << thread << " needs element "
                 << listText(at) << ", which only other threads hold, so it takes the route '"
                 << nameOf(plan.route) << "' at about " << plan.cycles
                 << " cycles; give both sides the same lanes and warps, or allow the cost";
    return failure();
  }

  /// Each copy of a role has one scratch for all its conversions.
  void placeForCopies(ArrayRef<tile::ConvertLayoutOp> conversions, ArrayRef<ConversionPlan> plans,
                      int64_t copies) {
    int64_t stride = 0;
    for (auto [op, chosen] : llvm::zip(conversions, plans)) {
      int64_t bytes = chosen.sharedRoute() ? chosen.sharedRoute()->bytes() : 0;
      if (bytes && chosen.sharedRoute()->withinWarps) {
        op->setAttr(tile::kWarpStride, Builder(op).getI64IntegerAttr(bytes));
        bytes *= tile::layoutOf(op->getResultTypes()[0]).numWarps();
      }
      stride = std::max(stride, int64_t(llvm::alignTo(bytes, kScratchAlignment)));
    }
    int64_t offset = firstFit(conversions.front(), stride * copies).value_or(0);
    for (auto [op, chosen] : llvm::zip(conversions, plans))
      if (chosen.sharedRoute())
        placeCopies(op, offset, stride);
    if (stride)
      taken.push_back({offset, stride * copies, buffers.lifetimeOf(conversions.front())});
  }

  void placeScratch(tile::ConvertLayoutOp op, const SharedRoute &route, int64_t commonStride) {
    int64_t bytes = route.bytes();
    std::optional<int64_t> offset;
    if (route.withinWarps) {
      // With one stride for the whole scope, no warp ever touches another's part.
      int64_t warps = tile::layoutOf(op.getType()).numWarps();
      int64_t stride =
          commonStride * warps <= int64_t(op.getBudget().value_or(0)) ? commonStride : bytes;
      op->setAttr(tile::kWarpStride, Builder(op).getI64IntegerAttr(stride));
      bytes = stride * warps;
    }
    if (previous && std::max(bytes, previous->bytes) <= kLargestAlternating &&
        !(route.withinWarps && previousWithinWarps)) {
      taken.push_back({previous->offset, previous->bytes, buffers.lifetimeOf(op)});
      offset = firstFit(op, bytes);
      taken.pop_back();
    }
    taken.push_back(
        {offset ? *offset : firstFit(op, bytes).value_or(0), bytes, buffers.lifetimeOf(op)});
    place(op, taken.back().offset, bytes);
    previous = taken.back();
    previousWithinWarps = route.withinWarps;
  }

  BufferAnalysis buffers;
  int64_t limit, share;
  SmallVector<Reservation> taken;
  std::optional<Reservation> previous;
  bool previousWithinWarps = false;
  DenseSet<std::tuple<Type, Type, int64_t>> checked;
};

struct PlanConversions : impl::PlanConversionsBase<PlanConversions> {
  void runOnOperation() override {
    llvm::MapVector<Operation *, SmallVector<tile::ConvertLayoutOp>> byScope;
    getOperation().walk([&](tile::ConvertLayoutOp op) {
      if (tile::hasLayout(op.getType()) && tile::hasLayout(op.getSource().getType()))
        byScope[op->getParentOfType<tile::WarpScope>()].push_back(op);
    });
    ScratchPlacer placer(getOperation());
    for (auto *entry = byScope.begin(); entry != byScope.end(); ++entry) {
      int64_t shares = std::count_if(entry, byScope.end(), [&](const auto &other) {
        return other.first->getParentOp() == entry->first->getParentOp();
      });
      if (failed(placer.run(entry->second, shares)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace tilewright
