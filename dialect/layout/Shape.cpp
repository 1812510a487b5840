#include "dialect/layout/Shape.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {

Error Shape::check(ArrayRef<int64_t> extents) {
  if (extents.empty() || extents.size() > kMaxRank)
    return formatError(
        "a tile has 1 to {0} dimensions, but this one has {1}; use a scalar, or merge "
        "dimensions",
        kMaxRank, extents.size());
  int64_t elements = 1;
  for (int64_t extent : extents) {
    if (extent < 1)
      return formatError("every extent of a tile must be a constant of at least 1; give the tile a "
                         "fixed size and mask its edge");
    if (extent > kMaxElements / elements)
      return formatError(
          "a {0} tile has more than the limit of {1} elements; split it into smaller "
          "tiles",
          shapeText(extents), kMaxElements);
    elements *= extent;
  }
  return Error::success();
}

unsigned Shape::shift(unsigned dim) const {
  TILEWRIGHT_EXPECTS(dim < rank());
  unsigned below = 0;
  for (unsigned later = dim + 1; later < rank(); ++later)
    below += bits(later);
  return below;
}

Bits Shape::digit(unsigned dim, unsigned position) const {
  return position < bits(dim) ? bit(shift(dim) + position) : 0;
}

unsigned Shape::indexBits() const { return rank() ? shift(0) + bits(0) : 0; }

unsigned Shape::repeats() const {
  unsigned count = 1;
  for (unsigned dim = 0; dim < rank(); ++dim)
    count *= odd(dim);
  return count;
}

Bits Shape::indexOf(ArrayRef<int64_t> coordinates) const {
  TILEWRIGHT_EXPECTS(coordinates.size() == rank());
  Bits index = 0;
  for (unsigned dim = 0; dim < rank(); ++dim)
    index = index << bits(dim) | (coordinates[dim] & lowBits(bits(dim)));
  return index;
}

unsigned Shape::repeatOf(ArrayRef<int64_t> coordinates) const {
  TILEWRIGHT_EXPECTS(llvm::all_of_zip(coordinates, sizes, std::less<uint64_t>()));
  unsigned repeat = 0;
  for (unsigned dim = 0; dim < rank(); ++dim)
    repeat = repeat * odd(dim) + (coordinates[dim] >> bits(dim));
  return repeat;
}

Coordinates Shape::coordinatesOf(Bits index, unsigned repeat) const {
  TILEWRIGHT_EXPECTS(index <= lowBits(indexBits()) && repeat < repeats());
  Coordinates coordinates(rank());
  for (unsigned dim = rank(); dim-- > 0;) {
    coordinates[dim] = (repeat % odd(dim)) << bits(dim) | (index & lowBits(bits(dim)));
    repeat /= odd(dim);
    index >>= bits(dim);
  }
  return coordinates;
}

Coordinates permute(ArrayRef<int64_t> values, ArrayRef<int64_t> order) {
  TILEWRIGHT_EXPECTS(!llvm::errorToBool(checkOrder(order, values.size())));
  Coordinates result;
  for (int64_t from : order)
    result.push_back(values[from]);
  return result;
}

Coordinates invertOrder(ArrayRef<int64_t> order) {
  TILEWRIGHT_EXPECTS(!llvm::errorToBool(checkOrder(order, order.size())));
  Coordinates inverse(order.size());
  for (auto [to, from] : llvm::enumerate(order))
    inverse[from] = int64_t(to);
  return inverse;
}

Coordinates rowMajorOrder(unsigned rank) {
  Coordinates order;
  for (unsigned dim = rank; dim-- > 0;)
    order.push_back(dim);
  return order;
}

Error checkOrder(ArrayRef<int64_t> order, unsigned rank) {
  Coordinates expected = rowMajorOrder(rank);
  if (order.size() == rank && std::is_permutation(order.begin(), order.end(), expected.begin()))
    return Error::success();
  return formatError("order = {0} must list each of the {1} dimensions once, as {2} does",
                     listText(order), rank, listText(expected));
}

} // namespace tilewright
