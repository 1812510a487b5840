// Software pipelining: a loop fills the stages of its later iterations itself.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_PREFETCH_H
#define TILEWRIGHT_PASSES_SCHEDULE_PREFETCH_H

#include "passes/schedule/Slice.h"

namespace tilewright::schedule {

/// Moves each `hopper.produce` that is marked `early` as many iterations ahead as its ring allows.
mlir::LogicalResult prefetchInLoops(tile::KernelOp kernel);

/// Fails with an error unless a copy of `slice` may run elsewhere.
mlir::LogicalResult checkRepeatable(const Slice &slice);

} // namespace tilewright::schedule

#endif
