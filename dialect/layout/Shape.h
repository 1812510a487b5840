// The shape of a tile, split into the digits that layouts map.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_SHAPE_H
#define TILEWRIGHT_DIALECT_LAYOUT_SHAPE_H

#include "dialect/layout/Bits.h"
#include "dialect/layout/Errors.h"
#include "dialect/layout/Precondition.h"

namespace tilewright {

/// One number for each dimension.
using Coordinates = SmallVector<int64_t, 5>;

/// A coordinate along an extent of odd x 2^k has k binary digits and, above them, one odd digit.
/// An element is named by its *index*, the binary digits of all dimensions in row-major order,
/// and its *repeat*, the odd digits in row-major order. In a 24x4 tile, element (13, 2) has index
/// 0b101'10 and repeat 1.
class Shape {
public:
  /// Enough for a sorting network, which gives each binary digit a dimension.
  static constexpr unsigned kMaxRank = 16;
  static constexpr int64_t kMaxElements = 1 << 24;

  Shape() = default;
  explicit Shape(ArrayRef<int64_t> extents) : sizes(extents) {
    TILEWRIGHT_EXPECTS(!llvm::errorToBool(check(extents)));
  }
  static Error check(ArrayRef<int64_t> extents);

  ArrayRef<int64_t> extents() const { return sizes; }
  unsigned rank() const { return sizes.size(); }
  int64_t elements() const { return int64_t(repeats()) << indexBits(); }

  unsigned bits(unsigned dim) const { return trailingZeros(sizes[dim]); }
  int64_t odd(unsigned dim) const { return sizes[dim] >> bits(dim); }
  /// The position in the index of the lowest digit of `dim`.
  unsigned shift(unsigned dim) const;
  /// The digits of `dim` in the index.
  Bits mask(unsigned dim) const { return lowBits(bits(dim)) << shift(dim); }
  /// The index of binary digit `position` of `dim`: zero if the extent has no such digit.
  Bits digit(unsigned dim, unsigned position) const;

  unsigned indexBits() const;
  unsigned repeats() const;

  Bits indexOf(ArrayRef<int64_t> coordinates) const;
  unsigned repeatOf(ArrayRef<int64_t> coordinates) const;
  Coordinates coordinatesOf(Bits index, unsigned repeat = 0) const;

  bool operator==(const Shape &other) const { return sizes == other.sizes; }

private:
  Coordinates sizes;
};

/// `values` with position `i` taken from position `order[i]`.
Coordinates permute(ArrayRef<int64_t> values, ArrayRef<int64_t> order);

/// The order that undoes `order`.
Coordinates invertOrder(ArrayRef<int64_t> order);

/// Checks that `order` lists each of `rank` dimensions once.
Error checkOrder(ArrayRef<int64_t> order, unsigned rank);

/// The dimensions from the last to the first: row-major order, fastest first.
Coordinates rowMajorOrder(unsigned rank);

} // namespace tilewright

#endif
