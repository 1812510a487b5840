// From 4-bit numbers to 16-bit floats, two at a time and without a conversion instruction.
#ifndef TILEWRIGHT_PASSES_LOWER_NIBBLES_H
#define TILEWRIGHT_PASSES_LOWER_NIBBLES_H

#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// Four bits of an i32, counted from the least significant.
struct Nibble {
  Value word;
  unsigned index = 0;
};

/// The numbers as f16 or bf16. Neighbours in the list share a word, so their count must be even.
Elements unpackNibbles(Emitter &b, ArrayRef<Nibble> nibbles, tile::PackedFormat format, Type type);

/// The same for f32 elements that were all computed as `((word >> 4 * n) & 15) + constant`. Empty
/// for any others.
Elements narrowNibbles(Emitter &b, ArrayRef<Element> elements, Type type);

/// Whether `op` subtracts small integers from unpacked ones. Unpacking ends by subtracting a bias,
/// and one subtraction can then do for both, with the same result.
bool subtractsZeroPoint(Operation *op);

/// The sum of two vectors of two 16-bit floats. Neither LLVM nor ptxas would add constant ones.
Value addPairs(Emitter &b, Value x, Value y);

} // namespace tilewright::lower

#endif
