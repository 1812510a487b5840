// The TMA boxes that cover a buffer.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_BOXES_H
#define TILEWRIGHT_DIALECT_LAYOUT_BOXES_H

#include "dialect/layout/SharedLayout.h"

namespace tilewright {

/// TMA lays a box out densely, one dimension after another, and then swizzles the addresses.
struct Boxes {
  struct Box {
    /// Its first element in the buffer.
    Coordinates origin;
    /// The bytes from the start of the buffer.
    int64_t offset;
  };

  /// The buffer's dimensions, fastest first. The first must be contiguous in global memory.
  Coordinates order;
  /// The extents of each box, by the buffer's dimension.
  Coordinates extents;
  /// 0, 32, 64 or 128.
  int64_t swizzleBytes = 0;
  SmallVector<Box, 4> all;

  bool sharesDescriptorWith(const Boxes &other) const {
    return order == other.order && extents == other.extents && swizzleBytes == other.swizzleBytes;
  }
};

/// The fewest boxes that cover a buffer, or any slice of it that has the shape `extents`.
Expected<Boxes> planBoxes(const SharedLayout &whole, ArrayRef<int64_t> extents,
                          unsigned elementBytes);

} // namespace tilewright

#endif
