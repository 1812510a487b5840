// Conversions between floating-point types.
#ifndef TILEWRIGHT_PASSES_LOWER_FLOATS_H
#define TILEWRIGHT_PASSES_LOWER_FLOATS_H

#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// Converts each element, rounding to the nearest even value. fp8 saturates. `from` and `to` are
/// element types. Narrow results come out packed in pairs, as the hardware makes them.
Elements castFloats(Emitter &b, ArrayRef<Element> elements, Type from, Type to);

/// The same, in any rounding mode.
Elements roundFloats(Emitter &b, ArrayRef<Element> elements, Type from, Type to,
                     tile::Rounding rounding);

bool isFp8(Type type);

/// What PTX calls a float of 8 or 16 bits.
llvm::StringRef ptxFloatName(Type type);

} // namespace tilewright::lower

#endif
