// Promises about Triton's raw pointers.
#ifndef TILEWRIGHT_PASSES_IMPORT_RECTANGLES_H
#define TILEWRIGHT_PASSES_IMPORT_RECTANGLES_H

#include "dialect/tile/Ops.h"

namespace tilewright::triton {

/// Gives each access whose pointers come from one argument a `tile.in_array`, unless it has one
/// that a launch can describe. This leaves unused scalars behind.
void promiseArrays(tile::KernelOp kernel);

} // namespace tilewright::triton

#endif
