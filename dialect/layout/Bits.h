// Vectors and subspaces over GF(2), on which every layout is built.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_BITS_H
#define TILEWRIGHT_DIALECT_LAYOUT_BITS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/bit.h"

#include <array>
#include <cstdint>
#include <optional>

namespace tilewright {
using llvm::ArrayRef;
using llvm::SmallVector;

/// A vector over GF(2). Addition is XOR.
using Bits = uint32_t;

/// A linear map, as the image of each input bit.
using Basis = SmallVector<Bits, 12>;

constexpr Bits bit(unsigned position) { return Bits(1) << position; }
constexpr Bits lowBits(unsigned count) { return bit(count) - 1; }

/// The number of times that 2 divides `value`.
inline unsigned trailingZeros(int64_t value) { return llvm::countr_zero(uint64_t(value)); }

/// The image of `input`: the XOR of the columns that its set bits pick.
inline Bits image(ArrayRef<Bits> columns, Bits input) {
  Bits result = 0;
  for (; input; input &= input - 1)
    result ^= columns[llvm::countr_zero(input)];
  return result;
}

/// Every bit that some image of the map has set.
inline Bits reach(ArrayRef<Bits> columns) {
  Bits result = 0;
  for (Bits column : columns)
    result |= column;
  return result;
}

/// The map that applies `inner`, then `outer`.
Basis compose(ArrayRef<Bits> outer, ArrayRef<Bits> inner);

/// The columns of `first`, then those of `second`.
Basis join(ArrayRef<Bits> first, ArrayRef<Bits> second);

/// The identity map on `count` bits.
Basis unitVectors(unsigned count);

/// A basis of the inputs that the map sends to zero.
Basis kernel(ArrayRef<Bits> columns);

/// A basis of the vectors that both lists span. Members of `first` are preferred, in order.
Basis intersect(ArrayRef<Bits> first, ArrayRef<Bits> second);

/// A subspace, with a linear map on it: each generator carries a label, and a sum of generators
/// has the XOR of their labels.
class Span {
public:
  Span() = default;

  /// Generator `i` gets the label `bit(i)`, so `labelOf` inverts the map `generators`. Where
  /// generators are dependent, the inverse uses the earlier ones.
  explicit Span(ArrayRef<Bits> generators);

  /// Adds a generator. Returns false, and changes nothing, if the span has it already.
  bool insert(Bits vector, Bits label = 0);

  /// The label of `vector`, or nothing if it lies outside the span.
  std::optional<Bits> labelOf(Bits vector) const;

  /// The label of the part of `vector` that lies in the span, for one fixed complement. This
  /// extends the labelling linearly to every vector.
  Bits project(Bits vector) const;

  bool contains(Bits vector) const { return labelOf(vector).has_value(); }
  bool containsAll(ArrayRef<Bits> vectors) const;
  unsigned rank() const { return llvm::popcount(pivots); }

private:
  struct Row {
    Bits vector = 0;
    Bits label = 0;
  };
  Row reduce(Row row) const;

  std::array<Row, 32> rows; // By highest set bit.
  Bits pivots = 0;
};

/// The vectors of `candidates` that enlarge `span`, in order. They are added to it.
Basis extend(Span &span, ArrayRef<Bits> candidates);

} // namespace tilewright

#endif
