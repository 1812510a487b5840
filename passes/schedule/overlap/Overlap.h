// The steps of tile-overlap-products. Each starts from products that their waits follow at once.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_OVERLAP_H
#define TILEWRIGHT_PASSES_SCHEDULE_OVERLAP_H

#include "dialect/hopper/Ops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace tilewright::schedule {

/// The wait that follows `product` at once and is its only use, or null.
hopper::WgmmaWaitOp waitOf(hopper::WgmmaOp product);

/// The barriers of the rings whose stages `product` reads.
SmallVector<mlir::Value, 2> ringsOf(hopper::WgmmaOp product);

/// Whether `loop` writes to shared memory, other than to fill a ring.
bool writesBuffers(mlir::Operation *loop);

/// Whether the warps of `loop` can hold its tiles and so many more bytes. Says so if they cannot.
bool hasRegistersToOverlap(mlir::Operation *loop, int64_t moreBytes);

/// Keeps ptxas from moving the next wait up, over the work that it was placed behind.
void holdWaitBack(mlir::OpBuilder &b, mlir::Location loc);

/// If the loop's products only accumulate, leaves them in flight across its back edge.
bool accumulateInFlight(mlir::Operation *loop);

/// If the loop's last product waits for arithmetic on an earlier one, runs it an iteration later.
bool rotate(mlir::scf::ForOp loop);

/// If the loop only does arithmetic on one product, starts two iterations' products together.
bool pairIterations(mlir::scf::ForOp loop);

/// Moves each wait in `block` down to the first op that needs it.
void sinkWaits(mlir::Block &block);

} // namespace tilewright::schedule

#endif
