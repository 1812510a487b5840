#include "dialect/layout/SharedLayout.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <map>
#include <numeric>

namespace tilewright {

int64_t AddressMap::addressOfBits(Bits offset) const {
  int64_t address = 0;
  for (; offset; offset &= offset - 1)
    address += strides[llvm::countr_zero(offset)];
  return address;
}

int64_t AddressMap::addressOfRepeat(unsigned repeat) const {
  TILEWRIGHT_EXPECTS(repeat < shape.repeats());
  int64_t address = 0;
  for (unsigned dim = shape.rank(); dim-- > 0;) {
    address += repeat % shape.odd(dim) * oddStrides[dim];
    repeat /= shape.odd(dim);
  }
  return address;
}

int64_t AddressMap::addressOf(ArrayRef<int64_t> coordinates) const {
  return addressOfBits(image(columns, shape.indexOf(coordinates))) +
         addressOfRepeat(shape.repeatOf(coordinates));
}

/// The stride of binary digit `first` of `dim`, if that digit and all above it count evenly
/// through memory, with no swizzle.
static std::optional<int64_t> evenStride(const AddressMap &map, unsigned dim, unsigned first) {
  const Shape &shape = map.shape;
  SmallVector<int64_t> strides;
  for (unsigned position = first; position < shape.bits(dim); ++position) {
    Bits column = image(map.columns, shape.digit(dim, position));
    auto overlaps = [&](Bits other) { return (other & column) != 0; };
    if (!llvm::has_single_bit(column) || llvm::count_if(map.columns, overlaps) != 1)
      return std::nullopt;
    strides.push_back(map.addressOfBits(column));
  }
  if (shape.odd(dim) > 1)
    strides.push_back(map.oddStrides[dim]);
  for (auto [i, stride] : llvm::enumerate(strides))
    if (stride != strides.front() << i)
      return std::nullopt;
  return strides.front();
}

Expected<AddressMap> AddressMap::slice(ArrayRef<int64_t> extents) const {
  TILEWRIGHT_EXPECTS(llvm::all_of_zip(extents, shape.extents(), std::less_equal<>()));
  AddressMap view{Shape(extents), {}, strides, oddStrides};
  Bits inherited = 0;
  Basis positionColumns;
  for (unsigned dim = shape.rank(); dim-- > 0;) {
    unsigned kept = std::min(shape.bits(dim), view.shape.bits(dim));
    for (unsigned position = 0; position < shape.bits(dim); ++position) {
      Bits column = image(columns, shape.digit(dim, position));
      (position < kept ? view.columns : positionColumns).push_back(column);
      inherited |= position < kept ? column : 0;
    }
    if (extents[dim] == shape.extents()[dim])
      continue;
    if (shape.odd(dim) > 1)
      view.granule = std::gcd(view.granule, oddStrides[dim]);
    if (extents[dim] == int64_t(1) << kept)
      continue;
    // The slice's high digits are not the buffer's, so they must be a plain count of rows.
    std::optional<int64_t> stride = evenStride(*this, dim, kept);
    if (!stride)
      return formatError(
          "a slice of {0} out of {1} cuts through the swizzle of dimension {2}; take a "
          "power of two that divides {1}, or use an unswizzled layout",
          extents[dim], shape.extents()[dim], dim);
    for (unsigned position = kept; position < view.shape.bits(dim); ++position) {
      if (view.strides.size() >= 28)
        return formatError("a {0} slice has too many address digits; take a smaller one",
                           shapeText(extents));
      view.columns.push_back(bit(view.strides.size()));
      view.strides.push_back(*stride << (position - kept));
    }
    view.oddStrides[dim] = *stride << (view.shape.bits(dim) - kept);
  }
  view.swizzleXorBits = reach(positionColumns) & inherited;
  for (Bits rest = reach(positionColumns) & ~inherited; rest; rest &= rest - 1)
    view.granule = std::gcd(view.granule, strides[llvm::countr_zero(rest)]);
  return view;
}

SmallVector<Coordinates> SharedLayout::bases() const {
  SmallVector<Coordinates> result;
  for (Digit digit : digits) {
    result.push_back(shape.coordinatesOf(digit.index));
    if (digit.oddOf >= 0)
      result.back()[digit.oddOf] = int64_t(1) << shape.bits(digit.oddOf);
  }
  return result;
}

Expected<SharedLayout> SharedLayout::fromBases(const Shape &shape, ArrayRef<Coordinates> bases) {
  SharedLayout layout{shape, {}};
  Span reached;
  int64_t elements = 1;
  for (const Coordinates &basis : bases) {
    Digit digit{shape.indexOf(basis)};
    for (unsigned dim = 0; dim < shape.rank(); ++dim) {
      if (basis[dim] >> shape.bits(dim) == 0)
        continue;
      if (basis[dim] >> shape.bits(dim) != 1 || shape.odd(dim) == 1 || digit.index ||
          digit.oddOf >= 0)
        return formatError(
            "the offset basis {0} does not fit a {1} tile; give bases inside the tile",
            listText(basis), shapeText(shape.extents()));
      digit.oddOf = int(dim);
    }
    if (digit.oddOf < 0 ? !reached.insert(digit.index) : llvm::is_contained(layout.digits, digit))
      return formatError("the offset basis {0} stores an element a second time; remove it",
                         listText(basis));
    elements *= digit.oddOf < 0 ? 2 : shape.odd(digit.oddOf);
    layout.digits.push_back(digit);
  }
  if (elements != shape.elements())
    return formatError(
        "the offset bases store {0} elements, but a {1} tile has {2}; add the missing "
        "bases",
        elements, shapeText(shape.extents()), shape.elements());
  return layout;
}

AddressMap SharedLayout::addresses() const {
  AddressMap map{shape, {}, {}, Coordinates(shape.rank())};
  Span inverse;
  int64_t stride = 1;
  for (Digit digit : digits) {
    if (digit.oddOf >= 0) {
      map.oddStrides[digit.oddOf] = stride;
      stride *= shape.odd(digit.oddOf);
      continue;
    }
    inverse.insert(digit.index, bit(map.strides.size()));
    map.strides.push_back(stride);
    stride *= 2;
  }
  for (Bits index : unitVectors(shape.indexBits()))
    map.columns.push_back(inverse.project(index));
  return map;
}

int64_t SharedLayout::swizzlePeriod() const {
  int64_t period = 1;
  for (auto [i, digit] : llvm::enumerate(digits))
    if (llvm::popcount(digit.index) > 1)
      period = int64_t(2) << i;
  return period;
}

SharedLayout SharedLayout::transposed(ArrayRef<int64_t> order) const {
  SmallVector<Coordinates> moved;
  for (const Coordinates &basis : bases())
    moved.push_back(permute(basis, order));
  return llvm::cantFail(fromBases(Shape(permute(shape.extents(), order)), moved));
}

SharedLayout plainSharedLayout(const Shape &shape, ArrayRef<int64_t> order) {
  TILEWRIGHT_EXPECTS(!llvm::errorToBool(checkOrder(order, shape.rank())));
  SharedLayout layout{shape, {}};
  for (int64_t dim : order) {
    for (unsigned position = 0; position < shape.bits(dim); ++position)
      layout.digits.push_back({shape.digit(dim, position)});
    if (shape.odd(dim) > 1)
      layout.digits.push_back({0, int(dim)});
  }
  return layout;
}

/// The product of the odd digits that sit above each number of binary digits, in row-major order.
static std::map<unsigned, int64_t> oddDigitsByPlace(const Shape &shape) {
  std::map<unsigned, int64_t> places;
  for (unsigned dim = 0; dim < shape.rank(); ++dim)
    if (shape.odd(dim) > 1)
      places.try_emplace(shape.shift(dim) + shape.bits(dim), 1).first->second *= shape.odd(dim);
  return places;
}

bool reshapeKeepsDigits(const Shape &source, const Shape &result) {
  return oddDigitsByPlace(source) == oddDigitsByPlace(result);
}

Expected<SharedLayout> SharedLayout::reshaped(const Shape &result) const {
  TILEWRIGHT_EXPECTS(result.elements() == shape.elements());
  SharedLayout plain = plainSharedLayout(result, rowMajorOrder(result.rank()));
  SharedLayout rowMajor = plainSharedLayout(shape, rowMajorOrder(shape.rank()));
  if (*this == rowMajor)
    return plain;
  // Otherwise each digit must have a twin of the same size at the same row-major place.
  auto radix = [](const SharedLayout &layout) {
    return llvm::map_to_vector(layout.digits, [&](Digit digit) {
      return digit.oddOf < 0 ? 2 : layout.shape.odd(digit.oddOf);
    });
  };
  if (radix(rowMajor) != radix(plain))
    return formatError(
        "reshaping {0} to {1} moves an odd factor, which this layout does not allow; "
        "give the buffer an unswizzled row-major one, or load it and reshape the tile",
        shapeText(shape.extents()), shapeText(result.extents()));
  SharedLayout layout{result, digits};
  for (Digit &digit : layout.digits)
    if (digit.oddOf >= 0)
      digit = plain.digits[llvm::find(rowMajor.digits, digit) - rowMajor.digits.begin()];
  return layout;
}

/// The address of each element, in row-major order.
static SmallVector<int64_t> allAddresses(const SharedLayout &layout) {
  AddressMap map = layout.addresses();
  SmallVector<int64_t> addresses;
  Coordinates at(layout.shape.rank());
  for (int64_t left = layout.shape.elements(); left > 0; --left) {
    addresses.push_back(map.addressOf(at));
    for (unsigned dim = at.size(); dim-- > 0 && ++at[dim] == layout.shape.extents()[dim];)
      at[dim] = 0;
  }
  return addresses;
}

bool SharedLayout::placesAlike(const SharedLayout &other) const {
  constexpr int64_t kMostElements = 1 << 18; // More than shared memory has bytes.
  return shape.elements() <= kMostElements && allAddresses(*this) == allAddresses(other);
}

} // namespace tilewright
