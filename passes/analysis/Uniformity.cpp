#include "passes/analysis/Uniformity.h"

#include "passes/analysis/ControlFlow.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright {

using hopper::TeamGroup;

std::optional<TeamGroup> teamGroupOf(Operation *op) {
  if (!isa_and_present<hopper::HopperDialect>(op->getDialect()))
    return std::nullopt;
  for (TypeRange types : {TypeRange(op->getOperands()), TypeRange(op->getResults())})
    for (Type type : types)
      if (auto barrier = dyn_cast<hopper::TeamBarrierType>(type))
        return barrier.getGroup();
  return std::nullopt;
}

static bool dropsTheLane(OpOperand &use) {
  APInt shift;
  return use.get().getDefiningOp<tile::ThreadIdOp>() &&
         isa<arith::ShRSIOp, arith::ShRUIOp>(use.getOwner()) &&
         matchPattern(use.getOwner()->getOperand(1), m_ConstantInt(&shift)) && shift.uge(kLaneBits);
}

static bool mentions(tile::InlinePtxOp op, ArrayRef<StringRef> words) {
  return llvm::any_of(words, [&](StringRef word) { return op.getText().contains(word); });
}

bool isOnScalars(Operation *op) {
  return llvm::none_of(op->getOperandTypes(), llvm::IsaPred<TensorType>);
}

Divergence::Divergence(tile::KernelOp kernel, bool throughPtx, bool withinWarps)
    : throughPtx(throughPtx) {
  kernel.walk([&](tile::ThreadIdOp op) { varying.insert(op.getResult()); });
  if (throughPtx)
    kernel.walk([&](tile::InlinePtxOp op) {
      if (mentions(op, {"%tid", "%lane", "elect.", "atom."}) ||
          (!withinWarps && mentions(op, {"%warpid"})))
        spread(op.getResults());
    });
  for (size_t next = 0; next < varying.size(); ++next)
    for (OpOperand &use : varying[next].getUses())
      if (!withinWarps || !dropsTheLane(use))
        follow(use);
}

bool Divergence::hasVaryingOperand(Operation *op) const {
  return llvm::any_of(op->getOperands(), [&](Value value) { return varying.contains(value); });
}

bool Divergence::isSteered(Operation *op) const {
  return op && (steered.contains(op->getParentOp()) || isSteered(op->getParentOp()));
}

void Divergence::spread(ValueRange values) {
  for (Value value : values)
    if (!isa<TensorType>(value.getType()))
      varying.insert(value);
}

void Divergence::steer(Operation *op) {
  steered.insert(op);
  spread(op->getResults());
}

void Divergence::follow(OpOperand &use) {
  Operation *user = use.getOwner();
  if (Operation *control = controlFlowOf(user)) {
    SmallVector<Value> successors = successorsOf(use);
    successors.empty() ? steer(control) : spread(successors);
  } else if ((throughPtx || !isa<tile::InlinePtxOp>(user)) &&
             teamGroupOf(user) != TeamGroup::Scope) {
    spread(user->getResults());
  }
}

} // namespace tilewright
