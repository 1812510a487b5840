#include "passes/analysis/ControlFlow.h"
#include "passes/analysis/Waits.h"
#include "passes/shared/Fences.h"
#include "passes/shared/Hazards.h"

#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_INSERTBARRIERS
#include "passes/shared/Passes.h.inc"

namespace {

/// The barriers that an op needs, by the loop before which each would do. Null is the op itself.
using Needs = llvm::SmallMapVector<Operation *, Reach, 2>;

/// The accesses that some path has made since the scope's last barrier, or has left in flight.
class Unordered {
public:
  void add(const MemoryAccess &access) { add(Entry{access}); }

  /// Returns whether this adds anything.
  bool merge(const Unordered &other) {
    bool grew = false;
    for (const Entry &entry : other.entries)
      grew |= add(entry);
    for (const InFlight &flight : other.inFlight)
      grew |= start(flight);
    return grew;
  }

  void pass(Reach barrier) {
    if (barrier == Reach::Scope)
      entries.clear();
    for (Entry &entry : entries)
      entry.ordered = std::max(entry.ordered, barrier);
  }

  /// No barrier orders an access in flight. To the other threads, it happens at the wait.
  void advance(const hopper::Asynchrony &step, ArrayRef<MemoryAccess> accesses) {
    if (step.queue == hopper::Queue::Barrier) // Every thread that waits sees it land.
      return;
    for (const MemoryAccess &access : accesses)
      start({access, step.queue, 0});
    for (InFlight flight : std::exchange(inFlight, {})) {
      bool isOwn = flight.queue == step.queue;
      flight.groups += isOwn && step.commits;
      bool mayEnd = isOwn && flight.groups && step.leaves;
      if (mayEnd)
        add(flight.access);
      if (!mayEnd || *step.leaves >= flight.groups)
        start(flight);
    }
  }

  /// All accesses so far have ended, as far as `view` goes.
  void guard(Value view) {
    for (Entry &entry : entries)
      if (!llvm::is_contained(entry.guarded, view))
        entry.guarded.push_back(view);
  }

  /// `view` is about to name other memory.
  void forget(Value view) {
    for (Entry &entry : entries)
      llvm::erase(entry.guarded, view);
  }

  void enter(Operation *loop) {
    for (Entry &entry : entries)
      entry.before = entry.before ? entry.before : loop;
  }

  void leave(Operation *loop) {
    for (Entry &entry : entries)
      entry.before = entry.before == loop ? nullptr : entry.before;
  }

  void addNeeds(ArrayRef<MemoryAccess> accesses, Needs &needs) const {
    for (const Entry &entry : entries)
      for (const MemoryAccess &access : accesses)
        if (Reach reach = conflict(entry.access, access);
            reach > entry.ordered && !entry.hasEndedFor(access))
          needs[entry.before] = std::max(needs[entry.before], reach);
  }

private:
  struct Entry {
    MemoryAccess access;
    /// The widest barrier that has been passed since, on every path.
    Reach ordered = Reach::Thread;
    /// The outermost loop that has been entered since, on every path.
    Operation *before = nullptr;
    /// The views that an mbarrier's wait has guarded since, on every path.
    SmallVector<Value, 2> guarded = {};

    bool hasEndedFor(const MemoryAccess &later) const {
      for (Value view = later.root == access.root ? later.view : Value(); view;) {
        if (llvm::is_contained(guarded, view))
          return true;
        auto derived = view.getDefiningOp<ViewLikeOpInterface>();
        view = derived ? derived.getViewSource() : Value();
      }
      return false;
    }
  };

  struct InFlight {
    MemoryAccess access;
    hopper::Queue queue;
    /// The groups closed since it started, its own among them, on the path that has the fewest.
    int64_t groups;

    bool isLike(const InFlight &other) const {
      return access == other.access && queue == other.queue && !groups == !other.groups;
    }
  };

  bool add(const Entry &other) {
    auto *entry =
        llvm::find_if(entries, [&](const Entry &each) { return each.access == other.access; });
    if (entry == entries.end()) {
      entries.push_back(other);
      return true;
    }
    auto summary = [&] { return std::tuple(entry->ordered, entry->before, entry->guarded.size()); };
    auto old = summary();
    entry->ordered = std::min(entry->ordered, other.ordered);
    if (entry->before && (!other.before || entry->before->isAncestor(other.before)))
      entry->before = other.before;
    llvm::erase_if(entry->guarded,
                   [&](Value view) { return !llvm::is_contained(other.guarded, view); });
    return summary() != old;
  }

  bool start(const InFlight &flight) {
    auto *known =
        llvm::find_if(inFlight, [&](const InFlight &each) { return each.isLike(flight); });
    if (known == inFlight.end()) {
      inFlight.push_back(flight);
      return true;
    }
    return std::exchange(known->groups, std::min(known->groups, flight.groups)) > flight.groups;
  }

  SmallVector<Entry> entries;
  SmallVector<InFlight> inFlight;
};

/// A wait misses its phase if two more end before it looks. So the leader must not arrive on its
/// own while other threads may still be at a wait, unless that is part of a protocol that guards
/// buffers. The two count as a read and a write of a byte that is no buffer's.
MemoryAccess phaseAccess(bool isWrite) { return {-1, 0, isWrite}; }

class BarrierPlacer : FlowWalker<Unordered> {
public:
  explicit BarrierPlacer(tile::KernelOp kernel) : buffers(kernel) {
    do {
      needs.clear();
      walk(kernel.getBody(), {});
    } while (hoist());
    for (auto &[op, own] : needs)
      if (Reach reach = barrierAt(op); reach != Reach::Thread)
        OpBuilder(op).create<tile::BarrierOp>(op->getLoc(), reach == Reach::Warp);
  }

private:
  Reach barrierAt(Operation *op) {
    Reach widest = hoisted.lookup(op);
    for (auto [loop, reach] : needs[op])
      widest = std::max(widest, reach);
    return widest;
  }

  /// A barrier that only accesses from before a loop call for goes before that loop.
  bool hoist() {
    bool moved = false;
    for (auto &[op, own] : needs)
      for (auto [loop, reach] : own)
        if (loop && reach > own.lookup(nullptr) && reach > hoisted.lookup(loop)) {
          hoisted[loop] = reach;
          moved = true;
        }
    return moved;
  }

  bool join(Unordered &state, const Unordered &other) override { return state.merge(other); }

  void enter(Region &region, Unordered &state) override {
    for (BlockArgument argument : region.getArguments())
      state.forget(argument);
  }

  void visit(Operation *op, Unordered &state) override {
    visitAccess(op, state);
    if (isa<tile::WarpScope>(op)) { // The whole block meets before the roles and after them.
      Unordered own;
      walkRegions(op, own);
      state.pass(Reach::Scope);
    } else if (isa<LoopLikeOpInterface>(op)) {
      state.pass(barrierAt(op));
      state.enter(op);
      walkRegions(op, state);
      state.leave(op);
    } else {
      walkRegions(op, state);
    }
    for (Value result : op->getResults())
      if (isa<tile::SharedType>(result.getType()))
        state.forget(result);
  }

  void visitAccess(Operation *op, Unordered &state) {
    auto [known, isNew] = footprints.try_emplace(op);
    if (isNew)
      known->second = footprintOf(op, buffers);
    const Footprint &footprint = known->second;
    if (auto arrive = dyn_cast<hopper::BarrierArriveOp>(op);
        arrive && arrive.getBy() == hopper::Party::Leader)
      state.addNeeds(phaseAccess(/*isWrite=*/true), needs[op]);
    if (!footprint.before.empty()) {
      state.addNeeds(footprint.before, needs[op]);
      state.pass(barrierAt(op));
    }
    if (std::optional<hopper::Asynchrony> step = asynchronyOf(op))
      return state.advance(*step, footprint.before);
    for (const MemoryAccess &access : footprint.before)
      state.add(access);
    state.pass(footprint.barrier);
    for (const MemoryAccess &access : footprint.after)
      state.add(access);
    if (auto wait = dyn_cast<hopper::BarrierWaitOp>(op)) {
      for (Value view : wait.getGuards())
        state.guard(view);
      if (wait.getGuards().empty() && !wait.getLeader())
        state.add(phaseAccess(/*isWrite=*/false));
    }
  }

  BufferAnalysis buffers;
  DenseMap<Operation *, Footprint> footprints;
  DenseMap<Operation *, Reach> hoisted;
  llvm::MapVector<Operation *, Needs> needs;
};

struct InsertBarriers : impl::InsertBarriersBase<InsertBarriers> {
  void runOnOperation() override {
    BarrierPlacer placer(getOperation());
    insertProxyFences(getOperation());
  }
};

} // namespace
} // namespace tilewright
