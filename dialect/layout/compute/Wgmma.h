// The `wgmma` instructions of one product, derived from the layouts of its operands.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_WGMMA_H
#define TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_WGMMA_H

#include "dialect/layout/RegisterLayout.h"
#include "dialect/layout/SharedLayout.h"

namespace tilewright {

constexpr unsigned kWarpgroupWarps = 4;

/// What the matrix descriptors of one buffer have in common. All distances are in bytes.
struct MatrixDescriptor {
  /// 0, 32, 64 or 128.
  int64_t swizzle = 0;
  /// Whether the buffer is contiguous along M or N, and not along K.
  bool transposed = false;
  int64_t leading = 0, stride = 0;
  /// What each bit of the warpgroup's number adds to the start.
  SmallVector<int64_t, 3> warpgroupSteps;

  /// The descriptor's 64 bits, with a start of zero.
  uint64_t encode() const;
};

struct WgmmaInstruction {
  /// The accumulator's registers, in the instruction's order.
  SmallVector<unsigned, 0> accumulator;
  /// The registers of A, if it is a tile.
  SmallVector<unsigned, 0> a;
  /// The bytes from the start of each buffer to this instruction's block, before the swizzle.
  int64_t aStart = 0, bStart = 0;
  /// Whether it takes the first slice of K.
  bool isFirst = false;
};

struct WgmmaPlan {
  /// Each instruction is 64 x n x k.
  int64_t n = 0, k = 0;
  std::optional<MatrixDescriptor> a;
  MatrixDescriptor b;
  SmallVector<WgmmaInstruction, 0> instructions;
};

struct WgmmaOperands {
  RegisterLayout accumulator;
  /// A is one or the other.
  std::optional<RegisterLayout> aTile;
  std::optional<AddressMap> aBuffer;
  AddressMap b;
  unsigned elementBytes = 2;
  bool isInteger = false;
};

/// The fewest instructions that do the product. The shapes must agree, and be multiples of the
/// least instruction. Fails if a layout is none that the hardware can use.
Expected<WgmmaPlan> planWgmma(const WgmmaOperands &operands);

/// The layout in which an A of this shape meets `accumulator`, which has as many rows.
RegisterLayout wgmmaOperandLayout(const Shape &shape, const RegisterLayout &accumulator,
                                  unsigned elementBytes);

} // namespace tilewright

#endif
