#include "passes/analysis/Alignment.h"

#include "passes/analysis/Variations.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright {

AlignmentAnalysis::AlignmentAnalysis(tile::KernelOp kernel) {
  for (BlockArgument argument : kernel.getArguments()) {
    Variation &variation = known[argument];
    if (auto step = kernel.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(),
                                                         tile::KernelOp::kDivisibility))
      variation.firstTrailingZeros = step.getValue().countr_zero();
  }
  visit(kernel.getBody().front());
}

Variation AlignmentAnalysis::of(Value value) const {
  auto found = known.find(value);
  return found == known.end() ? variations::unknown(value) : found->second;
}

Variation AlignmentAnalysis::transfer(Operation *op) const {
  auto in = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return of(operand); });
  return variations::ofResult(op, in);
}

void AlignmentAnalysis::visit(Block &block) {
  for (Operation &op : block) {
    if (op.getNumRegions())
      visitRegions(&op);
    else if (op.getNumResults() == 1)
      known[op.getResult(0)] = transfer(&op);
  }
}

void AlignmentAnalysis::visitRegions(Operation *op) {
  // Facts about a carried value only ever get weaker, so repeating until none changes ends.
  auto flow = [&](ValueRange from, ValueRange to) {
    bool changed = false;
    for (auto [source, target] : llvm::zip(from, to)) {
      Variation incoming = of(source);
      auto [entry, isNew] = known.try_emplace(target, incoming);
      Variation merged = variations::either(entry->second, incoming);
      changed |= !(merged == entry->second);
      entry->second = merged;
    }
    return changed;
  };
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    Variation start = of(loop.getLowerBound());
    known[loop.getInductionVar()] = {
        {},
        std::min(start.firstTrailingZeros, of(loop.getStep()).firstTrailingZeros),
        std::nullopt,
        start.nonNegative};
    flow(loop.getInitArgs(), loop.getRegionIterArgs());
    do
      visit(*loop.getBody());
    while (flow(loop.getYieldedValues(), loop.getRegionIterArgs()));
    flow(loop.getRegionIterArgs(), loop.getResults());
  } else if (auto repeat = dyn_cast<scf::WhileOp>(op)) {
    flow(repeat.getInits(), repeat.getBeforeArguments());
    do {
      visit(*repeat.getBeforeBody());
      flow(repeat.getConditionOp().getArgs(), repeat.getAfterArguments());
      visit(*repeat.getAfterBody());
    } while (flow(repeat.getYieldOp().getOperands(), repeat.getBeforeArguments()));
    flow(repeat.getAfterArguments(), repeat.getResults());
  } else {
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        visit(block);
        if (isa<scf::IfOp>(op))
          flow(block.getTerminator()->getOperands(), op->getResults());
      }
  }
}

Basis AlignmentAnalysis::vectorBits(Value pointers, Value mask, unsigned elementBytes, Bits allowed,
                                    unsigned maxBytes) const {
  Variation address = of(pointers), condition = mask ? of(mask) : variations::uniform(pointers);
  auto digits = llvm::seq(variations::shapeOf(pointers).indexBits());
  Basis run;
  for (unsigned bytes = elementBytes; 2 * bytes <= maxBytes; bytes *= 2) {
    auto next = llvm::find_if(digits, [&](unsigned i) {
      return allowed & bit(i) && address.steps[i].exact == bytes && condition.steps[i].isZero();
    });
    if (next == digits.end())
      break;
    run.push_back(bit(*next));
  }
  while (!run.empty() &&
         address.trailingZeros(reach(run)) < trailingZeros(elementBytes) + run.size())
    run.pop_back();
  return run;
}

Basis AlignmentAnalysis::vectorRegisters(Value pointers, Value mask, unsigned elementBytes,
                                         unsigned maxBytes) const {
  if (!isa<TensorType>(pointers.getType()))
    return {};
  RegisterLayout layout = tile::layoutOf(pointers.getType());
  Span inRegisters(layout.registers);
  Bits allowed = 0;
  for (Bits index : unitVectors(layout.shape.indexBits()))
    allowed |= inRegisters.contains(index) ? index : 0;
  Basis run =
      vectorBits(pointers, mask, elementBytes, allowed & ~reach(layout.threads()), maxBytes);
  for (Bits &index : run)
    index = inRegisters.project(index);
  return run;
}

} // namespace tilewright
