#include "passes/analysis/Waits.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;

namespace tilewright {

std::optional<hopper::Asynchrony> asynchronyOf(Operation *op) {
  auto async = dyn_cast<hopper::AsyncOp>(op);
  return async ? std::optional(async.getAsynchrony()) : std::nullopt;
}

hopper::Signal signalOf(Operation *op) {
  auto copy = dyn_cast<hopper::CopyOp>(op);
  return copy ? copy.getSignal() : hopper::Signal();
}

bool reachesOtherBlocks(Operation *op) {
  auto copy = dyn_cast<hopper::CopyOp>(op);
  return copy && copy.reachesOtherBlocks();
}

bool hasOrdinaryAccesses(Operation *op) {
  auto copy = dyn_cast<hopper::CopyOp>(op);
  return copy && copy.hasOrdinaryAccesses();
}

Flight flightOf(hopper::AsyncOp start) {
  hopper::Queue queue = start.getAsynchrony().queue;
  hopper::Signal signal = signalOf(start);
  // Counts the access's own group and those after it. Nested ops may not run, and are skipped.
  int64_t groups = 0;
  auto ends = [&](Operation *op) {
    if (auto wait = dyn_cast<hopper::BarrierWaitOp>(op))
      return wait.getBarriers() == signal.barriers &&
             isEqualConstantIntOrValue(wait.getIndex(), signal.index);
    std::optional<hopper::Asynchrony> step = asynchronyOf(op);
    if (!step || step->queue != queue)
      return false;
    groups += step->commits;
    return step->leaves && *step->leaves < groups;
  };
  Flight flight{start, nullptr};
  for (Operation *outer = start; !isa<tile::WarpScope>(outer); outer = outer->getParentOp()) {
    if (isa<LoopLikeOpInterface>(outer))
      flight.first = outer;
    for (Operation *op = outer; op; op = op->getNextNode())
      if (ends(op))
        return {flight.first, op};
  }
  return flight;
}

} // namespace tilewright
