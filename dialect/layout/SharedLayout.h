// Where each element of a tile lies in shared memory.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_SHAREDLAYOUT_H
#define TILEWRIGHT_DIALECT_LAYOUT_SHAREDLAYOUT_H

#include "dialect/layout/Shape.h"

namespace tilewright {

/// The address of each element, as a function of its coordinates. The tile's index (see `Shape`)
/// maps linearly to *offset bits*. Each offset bit and each odd digit then adds a stride of its
/// own. All quantities count elements.
struct AddressMap {
  Shape shape;
  /// The offset bits of each index bit.
  Basis columns;
  /// What each offset bit adds. Bit `i` adds 2^i unless an odd digit lies below it.
  SmallVector<int64_t, 24> strides;
  /// What one step of each dimension's odd digit adds.
  Coordinates oddStrides;

  /// A slice of a swizzled buffer XORs its offset bits with a value that its position decides.
  /// These are the bits which that value can have.
  Bits swizzleXorBits = 0;
  /// The address of a slice is a multiple of this; 0 for a whole buffer.
  int64_t granule = 0;

  int64_t addressOfBits(Bits offset) const;
  int64_t addressOfRepeat(unsigned repeat) const;
  int64_t addressOf(ArrayRef<int64_t> coordinates) const;

  /// The map of a slice of this buffer, relative to the slice's first element.
  Expected<AddressMap> slice(ArrayRef<int64_t> extents) const;
};

/// A whole buffer, as the list of the digits that count through memory, fastest first. A swizzled
/// 176x128 tile counts 6 column bits, 4 row bits, the rows' odd digit, and the last column bit.
struct SharedLayout {
  struct Digit {
    /// The index of the element that this binary digit reaches.
    Bits index = 0;
    /// The dimension whose odd digit this is; -1 for a binary digit.
    int oddOf = -1;
    bool operator==(const Digit &other) const {
      return index == other.index && oddOf == other.oddOf;
    }
  };

  Shape shape;
  SmallVector<Digit, 24> digits;

  /// The coordinates that one step of each digit reaches.
  SmallVector<Coordinates> bases() const;
  /// The inverse of `bases`. Fails unless they reach every element once.
  static Expected<SharedLayout> fromBases(const Shape &shape, ArrayRef<Coordinates> bases);

  AddressMap addresses() const;

  /// The elements after which the pattern of XORs repeats; 1 if there is no swizzle.
  int64_t swizzlePeriod() const;

  /// The same memory, with dimension `i` being dimension `order[i]` of this layout.
  SharedLayout transposed(ArrayRef<int64_t> order) const;

  /// The same memory under another shape, elements keeping their row-major number.
  Expected<SharedLayout> reshaped(const Shape &result) const;

  /// Whether both put each row-major element at the same address, whatever their shapes. False
  /// for layouts too large for shared memory.
  bool placesAlike(const SharedLayout &other) const;

  bool operator==(const SharedLayout &other) const {
    return shape == other.shape && digits == other.digits;
  }
};

/// An unswizzled layout. `order` lists the dimensions, fastest first.
SharedLayout plainSharedLayout(const Shape &shape, ArrayRef<int64_t> order);

/// Whether a row-major reshape keeps every element's index and repeat.
bool reshapeKeepsDigits(const Shape &source, const Shape &result);

} // namespace tilewright

#endif
