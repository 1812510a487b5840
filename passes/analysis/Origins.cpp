#include "passes/analysis/Origins.h"

#include "dialect/tile/Ops.h"
#include "passes/analysis/ControlFlow.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tilewright {

static SmallVector<Value> pointersBehind(Value value) {
  SmallVector<Value> sources;
  Operation *op = value.getDefiningOp();
  if (op && !op->getNumRegions()) {
    if (isa<tile::InArrayOp>(op))
      return {op->getOperand(0)};
    for (Value operand : op->getOperands())
      if (isPure(op) && isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(operand)))
        sources.push_back(operand);
    return sources;
  }
  op = op ? op : value.getParentBlock()->getParentOp();
  auto follow = [&](Region *from) {
    for (const RegionEdge &edge : edgesFrom(op, from))
      for (auto [operand, input] : llvm::zip(edge.operands, edge.inputs))
        if (input == value)
          sources.push_back(operand.get());
  };
  follow(nullptr);
  for (Region &region : op->getRegions())
    follow(&region);
  return sources;
}

SmallVector<Value, 1> originsOf(Value pointers) {
  llvm::SetVector<Value> reached;
  reached.insert(pointers);
  SmallVector<Value, 1> origins;
  for (size_t i = 0; i < reached.size(); ++i) {
    SmallVector<Value> sources = pointersBehind(reached[i]);
    if (sources.empty())
      origins.push_back(reached[i]);
    reached.insert(sources.begin(), sources.end());
  }
  return origins;
}

} // namespace tilewright
