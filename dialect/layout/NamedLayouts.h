// The layouts that have names. Each function builds the map for one shape, from parameters that
// the attribute's verifier has checked. A tile smaller than the layout is replicated, and a larger
// one continues in more registers.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_NAMEDLAYOUTS_H
#define TILEWRIGHT_DIALECT_LAYOUT_NAMEDLAYOUTS_H

#include "dialect/layout/RegisterLayout.h"
#include "dialect/layout/SharedLayout.h"

namespace tilewright {

RegisterLayout blockedLayout(const Shape &shape, ArrayRef<int64_t> registers,
                             ArrayRef<int64_t> lanes, ArrayRef<int64_t> warps,
                             ArrayRef<int64_t> order);

/// The accumulator of `mma.sync` (version 2) or `wgmma` (version 3), whose instruction is
/// `columns` wide.
RegisterLayout mmaLayout(const Shape &shape, int64_t version, ArrayRef<int64_t> warps,
                         int64_t columns);

/// Operand 0 (A) or 1 (B) of such an instruction, with `kWidth` neighbours along K in a thread.
RegisterLayout mmaOperandLayout(const Shape &shape, int64_t version, ArrayRef<int64_t> warps,
                                int64_t operand, int64_t kWidth);

/// `parent`, whose extent along `dim` is 1, without that dimension.
RegisterLayout sliceLayout(const RegisterLayout &parent, unsigned dim);

/// Bases given as coordinates. Fails unless they reach every element up to the largest of them.
Expected<RegisterLayout> linearLayout(const Shape &shape, ArrayRef<Coordinates> registers,
                                      ArrayRef<Coordinates> lanes, ArrayRef<Coordinates> warps);

/// Rows in which groups of `vector` elements are XORed with `(row / perPhase) % maxPhase`.
SharedLayout swizzledLayout(const Shape &shape, int64_t vector, int64_t perPhase, int64_t maxPhase,
                            ArrayRef<int64_t> order);

/// What TMA writes and `wgmma` reads: boxes whose rows are `swizzleBytes` long.
Expected<SharedLayout> mmaSharedLayout(const Shape &shape, int64_t swizzleBytes,
                                       int64_t elementBits, bool transposed);

} // namespace tilewright

#endif
