// The plan of a `tile.convert_layout`, and the shared memory that it was given.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_SCRATCH_H
#define TILEWRIGHT_PASSES_ANALYSIS_SCRATCH_H

#include "dialect/layout/conversion/Conversion.h"
#include "dialect/tile/Ops.h"

namespace tilewright {

/// Plans are not stored in the IR: the op's types, its budget and the target decide them.
ConversionPlan planOf(tile::ConvertLayoutOp op);

struct Scratch {
  int64_t offset = 0, bytes = 0;
  /// The bytes from one warp's part to the next; 0 if the warps share all of it.
  int64_t warpStride = 0;
};

/// Nothing if the plan needs no scratch, or if `tile-plan-conversions` has not run.
std::optional<Scratch> scratchOf(tile::ConvertLayoutOp op, const ConversionPlan &plan);

} // namespace tilewright

#endif
