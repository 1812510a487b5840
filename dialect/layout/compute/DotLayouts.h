// The layouts in which a thread can compute its share of a matrix product.
//
// `mma.sync` cannot tell which rows, columns and values of K it is given, only that the operands
// agree. So it serves far more layouts than those named after it: every accumulator whose lanes
// 0 and 1 move along N and whose other lanes move along M, with any two digits of K in the
// operands' lanes 0 and 1.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_DOTLAYOUTS_H
#define TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_DOTLAYOUTS_H

#include "dialect/layout/RegisterLayout.h"

namespace tilewright {

struct DotLayouts {
  RegisterLayout a, b, c;
};

/// Layouts for `mma.sync` on operands of `elementBytes`, as many as possible being those `given`.
DotLayouts tensorCoreLayouts(const DotLayouts &given, unsigned elementBytes);

/// The layouts that give each thread the whole rows and columns for its elements of `given.c`.
DotLayouts multiplyAddLayouts(const DotLayouts &given);

/// Whether two layouts of one tile differ only in the numbering of registers.
bool sameThreads(const RegisterLayout &first, const RegisterLayout &second);

} // namespace tilewright

#endif
