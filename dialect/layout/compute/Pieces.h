// When cutting, joining or reshaping tiles moves no data.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_PIECES_H
#define TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_PIECES_H

#include "dialect/layout/RegisterLayout.h"

namespace tilewright {

/// For each register of one tile, the register of another that holds its element in every thread.
/// Nothing if there is none.
using Suppliers = std::optional<SmallVector<unsigned>>;

/// The registers of `source` for its row-major reshape `result`.
Suppliers reshapeRegisters(const RegisterLayout &source, const RegisterLayout &result);

/// The registers of `whole` for its rectangle `piece`, which starts at `offsets`.
Suppliers pieceRegisters(const RegisterLayout &whole, const RegisterLayout &piece,
                         ArrayRef<int64_t> offsets);

/// The registers of `pieces`, numbered through all of them, for their concatenation `whole`.
Suppliers concatRegisters(ArrayRef<RegisterLayout> pieces, const RegisterLayout &whole,
                          unsigned axis);

} // namespace tilewright

#endif
