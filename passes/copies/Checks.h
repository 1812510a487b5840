// The rules for copies and barriers that take more than one op to check.
#ifndef TILEWRIGHT_PASSES_COPIES_CHECKS_H
#define TILEWRIGHT_PASSES_COPIES_CHECKS_H

#include "dialect/hopper/Ops.h"

namespace tilewright {

/// Refuses what is sure to fault or to hang. Where that depends only on the alignment of an
/// argument, it makes the launch check that.
mlir::LogicalResult checkCopies(tile::KernelOp kernel);

/// Refuses work that is done once for a scope but depends on the thread, and team barriers that
/// several groups would share. Marks the stores and prints of scalars that depend on the thread.
mlir::LogicalResult checkUniformity(tile::KernelOp kernel);

} // namespace tilewright

#endif
