// Elements of shared buffers at run-time positions.
#ifndef TILEWRIGHT_PASSES_LOWER_TILE_INDEXED_H
#define TILEWRIGHT_PASSES_LOWER_TILE_INDEXED_H

#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// The pointer to the element of `buffer` at each of `places`, which are lists of i32 coordinates.
SmallVector<Value> elementPointers(Value buffer, ArrayRef<Elements> places, Lowering &b);

/// Where one register of an access goes, and an i1 that says whether it does. That may be null.
struct Destination {
  Value pointer, condition;
};

/// For each of `registers`, the element of `buffer` at `positions`, if it is inside and `mask`
/// holds. `mask` may be null.
SmallVector<Destination> destinationsIn(Value buffer, ValueRange positions, Value mask,
                                        ArrayRef<unsigned> registers, Lowering &b);

} // namespace tilewright::lower

#endif
