// How each op changes what is known of its operands. `AlignmentAnalysis` carries that through a
// kernel's control flow.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_VARIATIONS_H
#define TILEWRIGHT_PASSES_ANALYSIS_VARIATIONS_H

#include "passes/analysis/Alignment.h"

namespace tilewright::variations {

/// The shape whose digits a value's steps follow. A scalar has none.
Shape shapeOf(mlir::Value value);

/// Every element equals one unknown value.
Variation uniform(mlir::Value value);

/// Nothing is known of any element.
Variation unknown(mlir::Value value);

/// What holds of a value that is either `a` or `b`, for the whole tile at once.
Variation either(Variation a, const Variation &b);

/// What holds of an op's one result, given what holds of its operands.
///
/// A sum or product of non-negative numbers is taken to be non-negative: signed index arithmetic
/// must not overflow on its way to a division or a remainder.
Variation ofResult(mlir::Operation *op, llvm::ArrayRef<Variation> in);

} // namespace tilewright::variations

#endif
