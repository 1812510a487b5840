// How control and values pass through the regions of ops. The analyses learn that only from here,
// and this file only from `RegionBranchOpInterface`, so a new region op needs no edit to them.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_CONTROLFLOW_H
#define TILEWRIGHT_PASSES_ANALYSIS_CONTROLFLOW_H

#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "llvm/ADT/SmallBitVector.h"

#include <unordered_map>

namespace tilewright {

/// One way on, from the start of an op or from the end of one of its regions.
struct RegionEdge {
  /// The region that runs next; null where control leaves the op.
  mlir::Region *to = nullptr;
  /// The operands that travel along, and the block arguments or results that they become.
  llvm::MutableArrayRef<mlir::OpOperand> operands = {};
  mlir::ValueRange inputs = {};
};

/// The edges from the end of the region `from`, or from the start of `op` if that is null. Those to
/// regions come first. An op that lacks the interface runs any one of its regions, once.
llvm::SmallVector<RegionEdge, 2> edgesFrom(mlir::Operation *op, mlir::Region *from);

/// The loop, branch or other op whose edges `op` starts: `op` itself, or the parent that it is a
/// terminator of. Null for an op that is no part of control flow.
mlir::Operation *controlFlowOf(mlir::Operation *op);

/// The values that an operand becomes: by flowing along an edge, or as a view of a buffer. An
/// operand of control flow that becomes none, such as a condition or a bound, decides which edge is
/// taken.
llvm::SmallVector<mlir::Value> successorsOf(mlir::OpOperand &use);

/// Whether `op` runs each of its regions at most once, on the warps that reach it.
bool isBranch(mlir::Operation *op);

/// Carries a `State` forward through a region in program order. It joins the states of paths that
/// meet, and repeats a loop until no state grows. Each region has at most one block.
template <typename State>
class FlowWalker {
public:
  virtual ~FlowWalker() = default;

  void walk(mlir::Region &body, State state) {
    loops.clear();
    walkRegion(body, state);
  }

protected:
  /// Changes `state` as `op` does. For an op with regions, it must call `walkRegions`.
  virtual void visit(mlir::Operation *op, State &state) = 0;
  /// Adds what another path brings. Returns whether `state` has changed, which it may do only
  /// finitely often.
  virtual bool join(State &state, const State &other) = 0;
  /// Called before the first op of a region.
  virtual void enter(mlir::Region &, State &) {}
  /// For analyses of values: `operand` becomes `input`. Returns whether that has changed a fact.
  virtual bool forward(mlir::Value /*operand*/, mlir::Value /*input*/) { return false; }

  /// Takes `state` from the start of `op` to its end. Without `repeat`, an edge back to a loop's
  /// head leaves the loop instead.
  void walkRegions(mlir::Operation *op, State &state, bool repeat = true) {
    const unsigned exit = op->getNumRegions();
    if (!exit)
      return;
    // Edge list 0 is that of the op's start, and list `i + 1` that of region `i`.
    llvm::SmallVector<llvm::SmallVector<RegionEdge, 2>, 3> edges{edgesFrom(op, nullptr)};
    for (mlir::Region &region : op->getRegions())
      edges.push_back(edgesFrom(op, &region));
    auto targetOf = [&](unsigned list, const RegionEdge &edge) {
      unsigned target = edge.to ? edge.to->getRegionNumber() : exit;
      return target < list && !repeat ? exit : target;
    };
    llvm::SmallVector<unsigned, 3> incoming(exit + 1);
    bool isLoop = false;
    for (unsigned list = 0; list < edges.size(); ++list)
      for (const RegionEdge &edge : edges[list]) {
        ++incoming[targetOf(list, edge)];
        isLoop |= targetOf(list, edge) < list;
      }

    Starts fresh, &starts = isLoop ? loops[op] : fresh;
    starts.resize(exit + 1);
    llvm::SmallBitVector pending(exit + 1);
    auto leave = [&](unsigned list, const State &reached) {
      for (const RegionEdge &edge : edges[list]) {
        unsigned target = targetOf(list, edge);
        bool changed = list == 0;
        for (auto [operand, input] : llvm::zip(edge.operands, edge.inputs))
          changed |= forward(operand.get(), input);
        if (starts[target] && incoming[target] > 1) {
          changed |= join(*starts[target], reached);
        } else {
          starts[target] = reached;
          changed = true;
        }
        if (changed && target != exit)
          pending.set(target);
      }
    };
    leave(0, state);
    while (pending.any()) {
      unsigned next = pending.find_first();
      pending.reset(next);
      State inside = *starts[next];
      walkRegion(op->getRegion(next), inside);
      leave(next + 1, inside);
    }
    if (starts[exit])
      state = *starts[exit];
  }

private:
  /// The state at the start of each region of an op, and then at its end.
  using Starts = llvm::SmallVector<std::optional<State>, 0>;

  void walkRegion(mlir::Region &region, State &state) {
    enter(region, state);
    for (mlir::Operation &op : region.getOps())
      visit(&op, state);
  }

  /// A loop goes on from where its last walk ended, so a nest of loops takes polynomial time.
  std::unordered_map<mlir::Operation *, Starts> loops;
};

} // namespace tilewright

#endif
