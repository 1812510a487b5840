#include "passes/schedule/Slice.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::schedule {

static bool isControl(Operation *op) { return isa<scf::ForOp, scf::WhileOp, scf::IfOp>(op); }

void Slice::add(Operation *op) {
  ops.insert(op);
  addInputsOf(op);
}

void Slice::addInputsOf(Operation *op) {
  needInputs(op);
  drain();
}

void Slice::addControlOf(Operation *op) {
  needControl(op->getParentOp());
  drain();
}

void Slice::drain() {
  while (!pending.empty())
    follow(pending.pop_back_val());
}

void Slice::need(OpOperand &use) {
  uses.insert(&use);
  pending.push_back(use.get());
}

void Slice::needInputs(Operation *op) {
  op->walk([&](Operation *inner) {
    for (OpOperand &use : inner->getOpOperands())
      if (!op->isAncestor(use.get().getParentBlock()->getParentOp()))
        need(use);
  });
  needControl(op->getParentOp());
}

void Slice::needControl(Operation *op) {
  if (!isControl(op) || !limit->isAncestor(op) || !controls.insert(op).second)
    return;
  if (op != limit)
    ops.insert(op);
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    values.insert(loop.getInductionVar());
    for (OpOperand &bound : op->getOpOperands().take_front(loop.getNumControlOperands()))
      need(bound);
  } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
    need(repeat.getConditionOp()->getOpOperand(0));
  } else {
    need(op->getOpOperand(0));
  }
  needControl(op->getParentOp());
}

void Slice::follow(Value value) {
  auto result = dyn_cast<OpResult>(value);
  Operation *op = result ? result.getOwner() : value.getParentBlock()->getParentOp();
  if (!limit->isAncestor(op) || (op == limit && !isControl(op)) || !values.insert(value).second)
    return;
  if (!isControl(op)) {
    if (ops.insert(op))
      needInputs(op);
    return;
  }
  needControl(op);
  unsigned number = result ? result.getResultNumber() : cast<BlockArgument>(value).getArgNumber();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (value == loop.getInductionVar())
      return;
    number -= !result;
    values.insert(loop.getResult(number));
    values.insert(loop.getRegionIterArg(number));
    need(loop.getInitArgsMutable()[number]);
    need(loop.getBody()->back().getOpOperand(number));
  } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
    if (!result && value.getParentBlock() == repeat.getBeforeBody()) {
      need(op->getOpOperand(number));
      need(repeat.getYieldOp()->getOpOperand(number));
      return;
    }
    values.insert(repeat.getResult(number));
    values.insert(repeat.getAfterArguments()[number]);
    need(repeat.getConditionOp()->getOpOperand(number + 1));
  } else {
    for (Region &region : op->getRegions())
      need(region.front().back().getOpOperand(number));
  }
}

SmallVector<Value> Slice::operandsOf(Operation *op, const IRMapping &mapping) const {
  SmallVector<Value> operands;
  for (OpOperand &use : op->getOpOperands())
    if (uses.contains(&use))
      operands.push_back(mapping.lookupOrDefault(use.get()));
  return operands;
}

void Slice::clone(Block &block, OpBuilder &b, IRMapping &mapping) const {
  for (Operation &op : block) {
    if (!ops.contains(&op))
      continue;
    if (isControl(&op))
      cloneControl(&op, b, mapping);
    else
      b.clone(op, mapping);
  }
}

void Slice::cloneControl(Operation *op, OpBuilder &b, IRMapping &mapping) const {
  auto isNeeded = [&](Value value) { return values.contains(value); };
  auto results = llvm::to_vector_of<Value>(llvm::make_filter_range(op->getResults(), isNeeded));
  OperationState state(op->getLoc(), op->getName(), operandsOf(op, mapping),
                       ValueRange(results).getTypes(), op->getAttrs());
  for (Region &region : op->getRegions()) {
    Region *copy = state.addRegion();
    if (region.empty())
      continue;
    OpBuilder inside(b.getContext());
    inside.setInsertionPointToStart(&copy->emplaceBlock());
    for (Value argument : llvm::make_filter_range(region.getArguments(), isNeeded))
      mapping.map(argument, copy->addArgument(argument.getType(), argument.getLoc()));
    clone(region.front(), inside, mapping);
    Operation *last = region.front().getTerminator();
    inside.create(OperationState(last->getLoc(), last->getName(), operandsOf(last, mapping), {}));
  }
  mapping.map(results, b.create(state)->getResults());
}

bool isRepeatable(Operation *op) {
  if (isControl(op))
    return true;
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return !load.getIsVolatile() && !tile::hasLayout(load.getType());
  // Whether a float sum is fused with a product, or in which order it adds up, may differ.
  auto differs = [](Operation *each) {
    bool isOdd = isa<tile::DotOp, tile::ThreadIdOp, tile::InlinePtxOp, tile::PinOp,
                     tile::RegistersOp, arith::AddFOp, arith::SubFOp, arith::MulFOp>(each) ||
                 llvm::any_of(each->getResultTypes(), tile::hasLayout);
    return isOdd ? WalkResult::interrupt() : WalkResult::advance();
  };
  return isMemoryEffectFree(op) && !op->walk(differs).wasInterrupted();
}

static void addEffects(Block &block, Slice &live) {
  for (Operation &op : block) {
    if (isControl(&op)) {
      for (Region &region : op.getRegions())
        if (!region.empty())
          addEffects(region.front(), live);
    } else if (!op.hasTrait<OpTrait::IsTerminator>() && !wouldOpBeTriviallyDead(&op)) {
      live.add(&op);
    }
  }
}

void removeDeadCode(tile::KernelOp kernel) {
  kernel->walk([](tile::WarpScope scope) {
    Block &body = scope->getRegion(0).front(), copy;
    Slice live(scope);
    addEffects(body, live);
    OpBuilder b(scope->getContext());
    b.setInsertionPointToStart(&copy);
    IRMapping mapping;
    live.clone(body, b, mapping);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
      if (!op.hasTrait<OpTrait::IsTerminator>())
        op.erase();
    body.getOperations().splice(body.begin(), copy.getOperations());
  });
}

Operation *carryMore(Operation *op, ValueRange initial) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                       op->getAttrs());
  state.addTypes(initial.getTypes());
  bool isLoop = isa<LoopLikeOpInterface>(op);
  if (isLoop)
    state.addOperands(initial);
  for (Region &region : op->getRegions()) {
    Region *moved = state.addRegion();
    moved->takeBody(region);
    if (moved->empty()) {
      OpBuilder b(op);
      b.createBlock(moved);
      b.create<scf::YieldOp>(op->getLoc());
    }
    for (Value value : isLoop ? initial : ValueRange())
      moved->addArgument(value.getType(), op->getLoc());
  }
  Operation *wider = OpBuilder(op).create(state);
  op->replaceAllUsesWith(wider->getResults().drop_back(initial.size()));
  op->erase();
  return wider;
}

void appendOperands(Operation *terminator, ValueRange more) {
  terminator->insertOperands(terminator->getNumOperands(), more);
}

} // namespace tilewright::schedule
