#include "dialect/hopper/Ops.h"
#include "passes/shared/Hazards.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_INSERTBARRIERS
#include "passes/shared/Passes.h.inc"

namespace {

/// The accesses that some path has made since the scope's last barrier.
class Unordered {
public:
  /// Returns whether this adds anything.
  bool add(const Touch &touch, Reach ordered = Reach::Thread) {
    auto *entry = llvm::find_if(entries, [&](const Entry &each) { return each.touch == touch; });
    if (entry == entries.end())
      entries.push_back({touch, ordered});
    else if (ordered < entry->ordered)
      entry->ordered = ordered;
    else
      return false;
    return true;
  }

  bool merge(const Unordered &other) {
    bool grew = false;
    for (const Entry &entry : other.entries)
      grew |= add(entry.touch, entry.ordered);
    return grew;
  }

  void pass(Reach barrier) {
    if (barrier == Reach::Scope)
      entries.clear();
    for (Entry &entry : entries)
      entry.ordered = std::max(entry.ordered, barrier);
  }

  Reach barrierBefore(ArrayRef<Touch> touches) const {
    Reach needed = Reach::Thread;
    for (const Entry &entry : entries)
      for (const Touch &touch : touches)
        if (Reach reach = conflict(entry.touch, touch); reach > entry.ordered)
          needed = std::max(needed, reach);
    return needed;
  }

private:
  struct Entry {
    Touch touch;
    /// The widest barrier that has been passed since, on every path.
    Reach ordered;
  };
  SmallVector<Entry> entries;
};

class BarrierPlacer {
public:
  explicit BarrierPlacer(tile::KernelOp kernel) : buffers(kernel) {
    Unordered state;
    visit(kernel.getBody(), state);
    for (auto [op, reach] : barriers)
      OpBuilder(op).create<tile::BarrierOp>(op->getLoc(), reach == Reach::Warp);
  }

private:
  void visit(Region &region, Unordered &state) {
    for (Operation &op : region.getOps()) {
      if (isa<scf::ForOp, scf::WhileOp>(op))
        visitLoop(&op, state);
      else if (auto roles = dyn_cast<hopper::RolesOp>(op))
        visitRoles(roles, state);
      else if (op.getNumRegions())
        visitAlternatives(&op, state);
      else
        visitAccess(&op, state);
    }
  }

  void visitAccess(Operation *op, Unordered &state) {
    auto [known, isNew] = footprints.try_emplace(op);
    if (isNew)
      known->second = footprintOf(op, buffers);
    const Footprint &footprint = known->second;
    Reach needed = std::max(barriers.lookup(op), state.barrierBefore(footprint.before));
    if (needed != Reach::Thread)
      barriers[op] = needed;
    state.pass(needed);
    for (const Touch &touch : footprint.before)
      state.add(touch);
    state.pass(footprint.barrier);
    for (const Touch &touch : footprint.after)
      state.add(touch);
  }

  /// The whole block meets before the roles and after them.
  void visitRoles(hopper::RolesOp roles, Unordered &state) {
    for (auto role : roles.getOps<hopper::RoleOp>()) {
      Unordered own;
      visit(role.getRegion(), own);
    }
    state.pass(Reach::Scope);
  }

  /// Any one region runs. An `if` without an else has an empty one.
  void visitAlternatives(Operation *op, Unordered &state) {
    Unordered after;
    for (Region &region : op->getRegions()) {
      Unordered inside = state;
      visit(region, inside);
      after.merge(inside);
    }
    state = after;
  }

  /// Repeats the body until it brings nothing new to the loop's head. Heads are remembered, so a
  /// nest of loops takes polynomial time.
  void visitLoop(Operation *loop, Unordered &state) {
    Unordered head = heads.lookup(loop), exit;
    head.merge(state);
    do {
      state = exit = head;
      visit(loop->getRegion(0), state);
      if (auto repeat = dyn_cast<scf::WhileOp>(loop)) {
        exit = state;
        visit(repeat.getAfter(), state);
      }
    } while (head.merge(state));
    heads[loop] = head;
    state = exit;
  }

  BufferAnalysis buffers;
  DenseMap<Operation *, Footprint> footprints;
  DenseMap<Operation *, Unordered> heads;
  llvm::MapVector<Operation *, Reach> barriers;
};

struct InsertBarriers : impl::InsertBarriersBase<InsertBarriers> {
  void runOnOperation() override { BarrierPlacer placer(getOperation()); }
};

} // namespace
} // namespace tilewright
