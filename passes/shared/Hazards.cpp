#include "passes/shared/Hazards.h"

#include "dialect/hopper/Ops.h"
#include "dialect/layout/conversion/SharedAccess.h"
#include "passes/analysis/Placement.h"
#include "passes/analysis/Scratch.h"
#include "passes/analysis/Waits.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright {

/// The bytes of its allocation that `view` can reach, if constants narrow them to a slot.
static std::optional<std::pair<int64_t, int64_t>> knownBytes(Value view) {
  Operation *op = view.getDefiningOp();
  if (auto alloc = dyn_cast_if_present<tile::SharedAllocOp>(op))
    return std::pair(int64_t(0), alloc.getType().getBytes());
  auto viewLike = dyn_cast_if_present<ViewLikeOpInterface>(op);
  if (!viewLike)
    return std::nullopt;
  auto outer = knownBytes(viewLike.getViewSource());
  auto index = dyn_cast<tile::SharedIndexOp>(op);
  if (!outer || !index)
    return outer;
  std::optional<int64_t> slot = getConstantIntValue(index.getIndex());
  if (!slot)
    return std::nullopt;
  int64_t begin = outer->first + *slot * index.getType().getSlotBytes();
  return std::pair(begin, begin + index.getType().getBytes());
}

static Footprint footprintOfConversion(tile::ConvertLayoutOp op) {
  if (!placementOf(op))
    return {};
  ConversionPlan plan = planOf(op);
  std::optional<Scratch> scratch = scratchOf(op, plan);
  if (!scratch)
    return {};
  const SharedRoute &route = *plan.sharedRoute();
  auto access = [&](int64_t piece, bool isWrite) {
    int64_t begin = scratch->offset + route.offsetOf(piece);
    MemoryAccess result{begin, begin + (route.withinWarps ? scratch->bytes : route.slotBytes()),
                        isWrite};
    result.warpStride = scratch->warpStride;
    return result;
  };
  Footprint footprint{{access(0, true)},
                      route.withinWarps ? Reach::Warp : Reach::Scope,
                      {access(route.schedule().back().firstPiece, false)}};
  return footprint;
}

/// Whether a named barrier counts every thread of its users. If some copies of a role stay away,
/// the warps of several copies could make up the count.
static bool awaitsAllThreads(Value barrier) {
  auto declaration = barrier.getDefiningOp<hopper::NamedBarrierOp>();
  if (!declaration)
    return false;
  uint64_t all = 0;
  for (tile::WarpScope scope : hopper::scopesUsing(barrier))
    all += hopper::copiesOf(scope) * scope.getScopeWarps() * kWarpSize;
  return declaration.getThreads().value_or(all) == all;
}

/// The barrier that is part of a hopper op.
static Reach barrierWithin(Operation *op) {
  if (auto sync = dyn_cast<hopper::NamedSyncOp>(op))
    return awaitsAllThreads(sync.getBarrier()) ? Reach::Scope : Reach::Thread;
  if (auto wait = dyn_cast<hopper::TurnWaitOp>(op)) {
    auto ring = wait.getRing().getDefiningOp<hopper::TurnsOp>();
    return ring && !ring.getDisabled() ? Reach::Scope : Reach::Thread;
  }
  if (auto arrive = dyn_cast<hopper::BarrierArriveOp>(op))
    return arrive.getBy() == hopper::Party::Scope  ? Reach::Scope
           : arrive.getBy() == hopper::Party::Warp ? Reach::Warp
                                                   : Reach::Thread;
  auto arrive = dyn_cast_if_present<hopper::ClusterArriveOp>(op->getPrevNode());
  return isa<hopper::ClusterWaitOp>(op) && arrive && !arrive.getRelaxed() ? Reach::Scope
                                                                          : Reach::Thread;
}

static bool isByLeader(Operation *op) {
  return op->hasTrait<hopper::LeaderAccess>() && !hasOrdinaryAccesses(op);
}

/// Whether a load or store of `tile` may use ldmatrix or stmatrix.
static bool movesMatrices(Operation *op, Type tile) {
  if (!isa<tile::SharedLoadOp, tile::SharedStoreOp>(op))
    return false;
  auto buffer = cast<tile::SharedType>(op->getOperands().back().getType());
  unsigned size = tile::elementBytes(tile);
  return planAccess(tile::layoutOf(tile), inBytes(buffer.getAddresses(), size), size,
                    isa<tile::SharedStoreOp>(op), /*matrices=*/true)
             .form != SharedAccess::Form::Vector;
}

/// The kind of an atomic that only accumulates: nothing sees the values on the way.
static std::optional<tile::AtomicKind> accumulationOf(Operation *op) {
  auto atomic = dyn_cast<tile::SharedAtomicOp>(op);
  if (!atomic || !op->use_empty() || atomic.getKind() == tile::AtomicKind::Exchange)
    return std::nullopt;
  return atomic.getKind();
}

Footprint footprintOf(Operation *op, const BufferAnalysis &buffers) {
  if (auto barrier = dyn_cast<tile::BarrierOp>(op))
    return {{}, barrier.getWarp() ? Reach::Warp : Reach::Scope, {}};
  if (auto convert = dyn_cast<tile::ConvertLayoutOp>(op))
    return footprintOfConversion(convert);

  Type tile;
  if (auto load = dyn_cast<tile::SharedLoadOp>(op))
    tile = load.getType();
  if (auto store = dyn_cast<tile::SharedStoreOp>(op))
    tile = store.getValue().getType();
  if (auto copy = dyn_cast<hopper::CopyOp>(op))
    tile = copy.getCopiedTile();
  if (tile && !tile::hasLayout(tile))
    tile = {};
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto declared = dyn_cast<MemoryEffectOpInterface>(op))
    declared.getEffectsOnResource(tile::SharedMemory::get(), effects);
  Footprint footprint;
  footprint.barrier = barrierWithin(op);
  bool byWarp = tile && movesMatrices(op, tile);
  for (const MemoryEffects::EffectInstance &effect : effects) {
    Value view = effect.getValue();
    if (!view || !isa<MemoryEffects::Read, MemoryEffects::Write>(effect.getEffect()))
      continue;
    for (unsigned root : buffers.rootsOf(view)) {
      const Allocation &allocation = buffers.allocations()[root];
      auto [begin, end] = knownBytes(view).value_or(std::pair(int64_t(0), allocation.bytes));
      int64_t start = placementOf(allocation.op).value_or(0);
      footprint.before.push_back({start + begin, start + end,
                                  isa<MemoryEffects::Write>(effect.getEffect()), view, tile, 0,
                                  allocation.op, isByLeader(op), byWarp, accumulationOf(op)});
    }
  }
  return footprint;
}

/// Whether `value` names the same memory whenever it is computed.
static bool isFixed(Value value) {
  Operation *op = value.getDefiningOp();
  return op && (isa<tile::SharedAllocOp>(op) || getConstantIntValue(value) ||
                (isa<ViewLikeOpInterface>(op) && llvm::all_of(op->getOperands(), isFixed)));
}

/// Whether two views are rectangles of one whole buffer that have no element in common.
static bool areApart(Value first, Value second) {
  auto a = first.getDefiningOp<tile::SharedSliceOp>(),
       b = second.getDefiningOp<tile::SharedSliceOp>();
  if (!a || !b || a.getSource() != b.getSource() ||
      (a.getSource().getType().isSlice() && !isFixed(a.getSource())))
    return false;
  for (auto [x, y, xExtent, yExtent] :
       llvm::zip(a.getOffsets(), b.getOffsets(), a.getType().getShape(), b.getType().getShape())) {
    std::optional<int64_t> xStart = getConstantIntValue(x), yStart = getConstantIntValue(y);
    if (xStart && yStart && (*xStart + xExtent <= *yStart || *yStart + yExtent <= *xStart))
      return true;
  }
  return false;
}

/// Whether both accumulate in the same way, so that either may come first.
static bool commute(const MemoryAccess &first, const MemoryAccess &second) {
  auto elementOf = [](Value view) {
    return cast<tile::SharedType>(view.getType()).getElementType();
  };
  return first.commutes && first.commutes == second.commutes &&
         elementOf(first.view) == elementOf(second.view);
}

Reach conflict(const MemoryAccess &earlier, const MemoryAccess &later) {
  if ((!earlier.isWrite && !later.isWrite) || !earlier.overlaps(later) ||
      (earlier.byLeader && later.byLeader) || commute(earlier, later))
    return Reach::Thread;
  if (earlier.warpStride && earlier.warpStride == later.warpStride && earlier.begin == later.begin)
    return Reach::Warp;
  if (!earlier.view || !later.view)
    return Reach::Scope;
  if (areApart(earlier.view, later.view))
    return Reach::Thread;

  // From one iteration of a loop to the next, a view is the same buffer or another slot altogether.
  // A slice that moves may overlap itself anywhere.
  if (earlier.view != later.view || !earlier.tile || !later.tile ||
      (cast<tile::SharedType>(later.view.getType()).isSlice() && !isFixed(later.view)))
    return Reach::Scope;
  RegisterLayout first = tile::layoutOf(earlier.tile), second = tile::layoutOf(later.tile);
  Bits copies = first.copyBits() | second.copyBits();
  ByteLayout from(first, 1), to(second, 1);
  if (!copies && !earlier.byWarp && !later.byWarp && staysInThreads(from, to))
    return Reach::Thread;
  return copies >> kLaneBits == 0 && staysInWarps(from, to) ? Reach::Warp : Reach::Scope;
}

} // namespace tilewright
