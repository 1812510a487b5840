// TMA descriptors, and the chunks that a bulk copy moves.
#pragma once

#include "isa/Instructions.h"

namespace sim {

/// TMA moves, swizzles and clips in units of this many bytes.
constexpr int kChunk = 16;

/// Where a byte of shared memory lies under a swizzle of `span` bytes; 0 is none.
inline i64 swizzled(i64 offset, i64 span) {
  return offset ^ (offset >> 3 & (std::max<i64>(span, kChunk) - kChunk));
}

/// A valid map's contents, innermost dimension first. Strides are in bytes.
struct TensorMap {
  explicit TensorMap(const Value &description);

  i64 address, swizzle;
  std::string element;
  int size;
  bool roundsToTf32, flushes, fillsNan;
  std::vector<i64> shape, strides, box, steps;
};

/// One copy.
struct Box {
  std::optional<TensorMap> map;
  std::optional<Location> mapPlace; ///< If the map lies in global memory.
  Memory *memory =
      nullptr;    ///< The side that is not the block's own tile; null if wholly out of bounds.
  i64 extent = 0; ///< Of the tile.
  std::vector<i64> tile; ///< Each chunk's offset in that, before the swizzle.
  /// The chunks that lie inside the tensor: their numbers, and their offsets in `memory`.
  struct Chunks {
    std::vector<int> numbers;
    std::vector<i64> offsets;
  };
  Chunks whole, cut;
  int cutLength = 0; ///< How many bytes of each cut chunk do.

  /// Checks the tile. Gives its memory, and the offset there of each chunk.
  Memory &placeTile(const Lanes &x, Space space, i64 address, std::vector<i64> &offsets) const;
  void addToReport(const Lanes &x) const;
};

/// The operand for the far side of a copy: a tensor map with coordinates, or a stretch of bytes.
class FarOperand {
public:
  explicit FarOperand(const Value &description);
  /// One thread's copy. It lists no chunks if the tile is larger than any shared memory.
  Box describe(const Lanes &thread, bool writes) const;

private:
  Box describeTensor(const Lanes &x, bool writes) const;

  Address address;
  int sizeRegister;
  std::vector<int> coordinates;
};

} // namespace sim
