// Where an asynchronous access is sure to have ended.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_WAITS_H
#define TILEWRIGHT_PASSES_ANALYSIS_WAITS_H

#include "dialect/hopper/Ops.h"

namespace tilewright {

std::optional<hopper::Asynchrony> asynchronyOf(mlir::Operation *op);

// What `hopper::CopyOp` says of an op. Any other op gets null values, and false.
hopper::Signal signalOf(mlir::Operation *op);
bool reachesOtherBlocks(mlir::Operation *op);
bool hasOrdinaryAccesses(mlir::Operation *op);

/// The time for which the accesses that an op starts are in flight.
struct Flight {
  /// The op, or the outermost loop whose next iteration may begin before they end.
  mlir::Operation *first;
  /// The wait that ends them on every path. Null if the scope has none that is sure to.
  mlir::Operation *wait;
};
Flight flightOf(hopper::AsyncOp start);

} // namespace tilewright

#endif
