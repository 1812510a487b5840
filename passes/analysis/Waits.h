// Where an asynchronous access is sure to have ended.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_WAITS_H
#define TILEWRIGHT_PASSES_ANALYSIS_WAITS_H

#include "dialect/hopper/Ops.h"

namespace tilewright {

std::optional<hopper::Asynchrony> asynchronyOf(mlir::Operation *op);

/// The mbarrier that a TMA or bulk load signals. Both values are null for any other op.
struct Signal {
  mlir::Value barriers, index;
};
Signal signalOf(mlir::Operation *op);

/// Whether an op is a load that writes to other blocks of the cluster.
bool isMulticast(mlir::Operation *op);

/// Whether an op is a TMA store whose threads read the ends of the rows with ordinary loads.
bool storesEdge(mlir::Operation *op);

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
