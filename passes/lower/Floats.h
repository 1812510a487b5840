// Conversions between floating-point types.
#ifndef TILEWRIGHT_PASSES_LOWER_FLOATS_H
#define TILEWRIGHT_PASSES_LOWER_FLOATS_H

#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// Converts each element, rounding to the nearest even value. fp8 saturates. `from` and `to` are
/// element types. Narrow results come out packed in pairs, as the hardware makes them.
Elements castFloats(Emitter &b, ArrayRef<Element> elements, Type from, Type to);

bool isFp8(Type type);

} // namespace tilewright::lower

#endif
