#include "passes/analysis/Waits.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {

std::optional<hopper::Asynchrony> asynchronyOf(Operation *op) {
  auto async = dyn_cast<hopper::AsyncOp>(op);
  return async ? std::optional(async.getAsynchrony()) : std::nullopt;
}

Signal signalOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, Signal>(op)
      .Case<hopper::TmaLoadOp, hopper::BulkLoadOp>(
          [](auto load) { return Signal{load.getBarriers(), load.getIndex()}; })
      .Default(Signal());
}

bool isMulticast(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<hopper::TmaLoadOp, hopper::BulkLoadOp>(
          [](auto load) { return bool(load.getMulticast()); })
      .Default(false);
}

bool storesEdge(Operation *op) {
  auto store = dyn_cast<hopper::TmaStoreOp>(op);
  return store && store.getEdge();
}

Flight flightOf(hopper::AsyncOp start) {
  hopper::Queue queue = start.getAsynchrony().queue;
  Signal signal = signalOf(start);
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
