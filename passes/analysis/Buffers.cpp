#include "passes/analysis/Buffers.h"

#include "passes/analysis/ControlFlow.h"
#include "passes/analysis/Waits.h"

using namespace mlir;

namespace tilewright {

bool Lifetime::overlaps(const Lifetime &other) const {
  if (begin > end || other.begin > other.end)
    return false;
  return (begin <= other.end && other.begin <= end) ||
         (scope != other.scope && scope->getParentOp() == other.scope->getParentOp());
}

SmallVector<Value> buffersAccessedBy(Operation *op, bool writes) {
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto declared = dyn_cast<MemoryEffectOpInterface>(op))
    declared.getEffectsOnResource(tile::SharedMemory::get(), effects);
  SmallVector<Value> buffers;
  for (const MemoryEffects::EffectInstance &effect : effects)
    if (effect.getValue() && (writes ? isa<MemoryEffects::Write>(effect.getEffect())
                                     : isa<MemoryEffects::Read>(effect.getEffect())))
      buffers.push_back(effect.getValue());
  return buffers;
}

/// Whether a buffer holds mbarriers or scalars, which need no more than their own alignment.
static bool isUsedByElement(Value buffer) {
  return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
    if (Value signalled = signalOf(user).barriers)
      return signalled == buffer;
    return user->hasTrait<hopper::ElementAccess>();
  });
}

BufferAnalysis::BufferAnalysis(tile::KernelOp kernel) {
  int64_t next = 0;
  kernel->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      positions[op].first = next++;
    if (stage.isAfterAllRegions())
      positions[op].second = next++;
  });
  kernel.walk([&](tile::SharedAllocOp op) {
    all.push_back({op, op.getType().getBytes(), op.getType().getAlignment(), {}});
    all.back().lifetime.scope = op->getParentOfType<tile::WarpScope>();
    follow(op, all.size() - 1);
    Allocation &allocation = all.back();
    if (isUsedByElement(op))
      allocation.alignment = tile::elementBytes(op.getType().getElementType());
    if (int64_t copies = hopper::copiesOf(allocation.lifetime.scope); copies > 1) {
      allocation.bytes = copies * int64_t(llvm::alignTo(allocation.bytes, allocation.alignment));
      allocation.lifetime = lifetimeOf(op);
    }
  });
  kernel.walk([&](hopper::AsyncOp op) { coverFlight(op); });
  // Memory that has been an mbarrier must not be put to another use.
  auto keepThroughout = [&](Value barriers) {
    for (unsigned root : rootsOf(barriers)) {
      Lifetime &lifetime = all[root].lifetime;
      std::tie(lifetime.begin, lifetime.end) = positions.lookup(kernel);
      lifetime.first = lifetime.last = kernel;
    }
  };
  kernel.walk([&](hopper::BarrierInitOp init) { keepThroughout(init.getBarriers()); });
  kernel.walk([&](hopper::TeamOpenOp open) {
    if (open.getScratch())
      keepThroughout(open.getScratch());
  });
  // To share these few bytes would cost barriers.
  kernel.walk([&](hopper::WriteDescriptorOp write) { keepThroughout(write.getStaging()); });
}

/// Keeps the buffers of an asynchronous access alive until it is sure to have ended.
void BufferAnalysis::coverFlight(hopper::AsyncOp start) {
  if (!start.getAsynchrony().starts)
    return;
  Flight flight = flightOf(start);
  Block &kernel = start->getParentOfType<tile::KernelOp>().getBody().front();
  SmallVector<Operation *> span{flight.first};
  if (flight.wait) {
    span.push_back(flight.wait);
  } else if (Value barriers = signalOf(start).barriers) {
    // A block must not exit with a load in flight, so one of these waits is for it.
    kernel.walk([&](hopper::BarrierWaitOp wait) {
      if (llvm::any_of(rootsOf(wait.getBarriers()),
                       [&](unsigned root) { return llvm::is_contained(rootsOf(barriers), root); }))
        span.push_back(wait);
    });
  } else {
    span.push_back(&start->getParentOfType<tile::WarpScope>()->getRegion(0).front().back());
  }
  // Another block may be far ahead of this one.
  if (reachesOtherBlocks(start))
    span.push_back(&kernel.front());
  for (bool writes : {false, true})
    for (Value buffer : buffersAccessedBy(start, writes))
      for (unsigned root : rootsOf(buffer))
        for (Operation *op : span)
          keepAlive(all[root], op);
}

void BufferAnalysis::follow(Value buffer, unsigned root) {
  SmallVector<Value> pending{buffer};
  while (!pending.empty()) {
    Value view = pending.pop_back_val();
    if (llvm::is_contained(roots[view], root))
      continue;
    roots[view].push_back(root);
    if (auto type = dyn_cast<tile::SharedType>(view.getType()))
      all[root].alignment = std::max(all[root].alignment, type.getAlignment());
    for (OpOperand &use : view.getUses()) {
      if (!isa<ViewLikeOpInterface>(use.getOwner()))
        keepAlive(all[root], use.getOwner());
      llvm::append_range(pending, successorsOf(use));
    }
  }
}

/// A use in a loop, or in a nested scope, keeps a buffer from outside alive throughout it.
void BufferAnalysis::keepAlive(Allocation &allocation, Operation *user) const {
  Operation *span = user;
  for (Operation *outer = user->getParentOp(); !outer->isAncestor(allocation.op);
       outer = outer->getParentOp())
    if (!isBranch(outer))
      span = outer;
  auto [begin, end] = positions.lookup(span);
  Lifetime &lifetime = allocation.lifetime;
  if (!lifetime.first || begin < lifetime.begin) {
    lifetime.first = span;
    lifetime.begin = begin;
  }
  if (end > lifetime.end) {
    lifetime.last = span;
    lifetime.end = end;
  }
}

ArrayRef<unsigned> BufferAnalysis::rootsOf(Value buffer) const {
  auto found = roots.find(buffer);
  return found == roots.end() ? ArrayRef<unsigned>() : ArrayRef(found->second);
}

Lifetime BufferAnalysis::lifetimeOf(Operation *op) const {
  Operation *scope = op->getParentOfType<tile::WarpScope>();
  Operation *span = hopper::copiesOf(scope) > 1 ? scope : op;
  auto [begin, end] = positions.lookup(span);
  return {span, span, begin, end, scope};
}

} // namespace tilewright
