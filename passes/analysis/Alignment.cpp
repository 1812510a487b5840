#include "passes/analysis/Alignment.h"

#include "passes/analysis/ControlFlow.h"
#include "passes/analysis/Runs.h"
#include "passes/analysis/Variations.h"

#include "mlir/Interfaces/LoopLikeInterface.h"

#include <variant>

using namespace mlir;

namespace tilewright {

/// All facts belong to values, so a path has no state of its own.
class AlignmentAnalysis::Walker : public FlowWalker<std::monostate> {
public:
  explicit Walker(AlignmentAnalysis &analysis) : analysis(analysis) {}

private:
  void visit(Operation *op, std::monostate &none) override {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
      describeCounter(loop);
    if (op->getNumRegions()) {
      walkRegions(op, none);
    } else if (op->getNumResults() == 1) {
      auto in =
          llvm::map_to_vector(op->getOperands(), [&](Value each) { return analysis.of(each); });
      analysis.known[op->getResult(0)] = variations::ofResult(op, in);
    }
  }

  bool join(std::monostate &, const std::monostate &) override { return false; }

  /// Facts about a carried value only ever get weaker.
  bool forward(Value operand, Value input) override {
    Variation incoming = analysis.of(operand);
    Variation &fact = analysis.known.try_emplace(input, incoming).first->second;
    Variation merged = variations::either(fact, incoming);
    return !(std::exchange(fact, merged) == merged);
  }

  void describeCounter(LoopLikeOpInterface loop) {
    std::optional<Value> counter = loop.getSingleInductionVar();
    auto first = dyn_cast_if_present<Value>(loop.getSingleLowerBound().value_or(OpFoldResult())),
         step = dyn_cast_if_present<Value>(loop.getSingleStep().value_or(OpFoldResult()));
    if (!counter || !first || !step)
      return;
    Variation start = analysis.of(first);
    unsigned zeros = std::min(start.firstTrailingZeros, analysis.of(step).firstTrailingZeros);
    analysis.known[*counter] = {{}, zeros, std::nullopt, start.nonNegative};
  }

  AlignmentAnalysis &analysis;
};

AlignmentAnalysis::AlignmentAnalysis(tile::KernelOp kernel) {
  for (BlockArgument argument : kernel.getArguments()) {
    Variation &variation = known[argument];
    if (auto step = kernel.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(),
                                                         tile::KernelOp::kDivisibility))
      variation.firstTrailingZeros = step.getValue().countr_zero();
  }
  Walker(*this).walk(kernel.getBody(), {});
}

Variation AlignmentAnalysis::of(Value value) const {
  auto found = known.find(value);
  return found == known.end() ? variations::unknown(value) : found->second;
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
  Bits allowed = registerDigits(tile::layoutOf(pointers.getType()));
  return runInRegisters(pointers.getType(),
                        vectorBits(pointers, mask, elementBytes, allowed, maxBytes));
}

} // namespace tilewright
