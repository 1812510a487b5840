// The pointers from which others were computed.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_ORIGINS_H
#define TILEWRIGHT_PASSES_ANALYSIS_ORIGINS_H

#include "mlir/IR/Value.h"

namespace tilewright {

/// Follows `pointers` back through offsets, rearrangements and control flow. What remains are the
/// kernel's arguments, and pointers that were loaded or made of integers.
llvm::SmallVector<mlir::Value, 1> originsOf(mlir::Value pointers);

} // namespace tilewright

#endif
