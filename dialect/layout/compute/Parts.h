// Layouts of tiles whose elements are split into parts along the last dimension.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_PARTS_H
#define TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_PARTS_H

#include "dialect/layout/compute/Pieces.h"

namespace tilewright {

/// The layout of the parts, if each element of `wholes` becomes `count` of them, a power of two.
/// Register `r` becomes the registers from `r * count`.
RegisterLayout partsLayout(const RegisterLayout &wholes, int64_t count);

/// The layout that gives each thread the elements of which it has a part.
RegisterLayout wholesLayout(const RegisterLayout &parts, int64_t count);

/// Whether each thread has all the parts of its elements, in the same registers as the others do.
bool holdsWholes(const RegisterLayout &parts, int64_t count);

/// The register of `source` for each of `result`. Each side is the layout of wholes or of parts,
/// and wholes are counted by the registers of their `partsLayout`.
Suppliers partRegisters(const RegisterLayout &source, const RegisterLayout &result);

} // namespace tilewright

#endif
