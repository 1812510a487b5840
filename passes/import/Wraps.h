// Positions that wrap around an array's end, as in `rows % M`, so that a load needs no mask.
#ifndef TILEWRIGHT_PASSES_IMPORT_WRAPS_H
#define TILEWRIGHT_PASSES_IMPORT_WRAPS_H

#include "dialect/tile/Ops.h"

namespace tilewright::triton {

/// Triton takes `(block * SIZE + range) % n` to rise in runs, as it does unless `block` is
/// negative. Its matrix products wrap their rows so, and count on wide loads.
void promiseWrappedRuns(tile::KernelOp kernel);

/// Masks the loads in place of such a wrap, or of `where(rows < n, rows, 0)`, if the stores' masks
/// drop all that comes of the wrapped rows. The pointers may then be a rectangle.
void maskInsteadOfWrapping(tile::KernelOp kernel);

} // namespace tilewright::triton

#endif
