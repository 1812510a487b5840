#include "passes/analysis/ControlFlow.h"

#include "dialect/hopper/Ops.h"

using namespace mlir;

namespace tilewright {

SmallVector<RegionEdge, 2> edgesFrom(Operation *op, Region *from) {
  SmallVector<RegionEdge, 2> edges;
  auto branch = dyn_cast<RegionBranchOpInterface>(op);
  if (!branch) {
    if (from)
      return {RegionEdge()};
    for (Region &region : op->getRegions())
      edges.push_back({&region});
    return edges;
  }

  RegionBranchTerminatorOpInterface terminator;
  if (from && !from->empty() && !from->back().empty())
    terminator = dyn_cast<RegionBranchTerminatorOpInterface>(from->back().back());
  SmallVector<RegionSuccessor, 2> successors;
  branch.getSuccessorRegions(from ? RegionBranchPoint(from) : RegionBranchPoint::parent(),
                             successors);
  for (RegionSuccessor successor : successors) {
    RegionEdge edge{successor.getSuccessor(), {}, successor.getSuccessorInputs()};
    if (!from || terminator) {
      OperandRange operands = from ? terminator.getSuccessorOperands(successor)
                                   : branch.getEntrySuccessorOperands(successor);
      edge.operands = MutableArrayRef<OpOperand>(operands.getBase(), operands.size());
    }
    edges.insert(edge.to ? edges.begin() : edges.end(), edge);
  }
  return edges;
}

Operation *controlFlowOf(Operation *op) {
  Operation *owner = isa<RegionBranchTerminatorOpInterface>(op) ? op->getParentOp() : op;
  return isa<RegionBranchOpInterface>(owner) ? owner : nullptr;
}

SmallVector<Value> successorsOf(OpOperand &use) {
  Operation *user = use.getOwner(), *owner = controlFlowOf(user);
  SmallVector<Value> successors;
  if (!owner) {
    for (Value result : user->getResults())
      if (isa<tile::SharedType>(result.getType()))
        successors.push_back(result);
    return successors;
  }
  for (const RegionEdge &edge : edgesFrom(owner, owner == user ? nullptr : user->getParentRegion()))
    for (auto [operand, input] : llvm::zip(edge.operands, edge.inputs))
      if (&operand == &use)
        successors.push_back(input);
  return successors;
}

bool isBranch(Operation *op) {
  auto branch = dyn_cast<RegionBranchOpInterface>(op);
  return branch && !isa<tile::WarpScope, hopper::RolesOp>(op) && !branch.hasLoop();
}

} // namespace tilewright
