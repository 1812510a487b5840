// Which register of which thread holds each element of a tile.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_REGISTERLAYOUT_H
#define TILEWRIGHT_DIALECT_LAYOUT_REGISTERLAYOUT_H

#include "dialect/layout/Shape.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace tilewright {

constexpr unsigned kLaneBits = 5;
constexpr unsigned kWarpSize = 32;
constexpr unsigned kMaxWarps = 32;
constexpr int64_t kMaxElementsInThread = 1024;

/// A linear map from register, lane and warp bits to a tile's index (see `Shape`). With
///
///     registers = {(0,1)}    lanes = {(0,2), (1,0), (2,0), 0, 0}
///
/// the elements of a 4x4 tile are held by these lanes and registers:
///
///     L0:r0  L0:r1  L1:r0  L1:r1
///     L2:r0  L2:r1  L3:r0  L3:r1
///     L4:r0  L4:r1  L5:r0  L5:r1
///     L6:r0  L6:r1  L7:r0  L7:r1
///
/// A zero basis makes copies: here lanes 8 to 31 repeat lanes 0 to 7. Odd digits always count
/// registers, above the binary ones: register `r` has the repeat `r >> registers.size()`.
struct RegisterLayout {
  Shape shape;
  Basis registers, lanes, warps;

  unsigned numWarps() const { return bit(warps.size()); }
  int64_t numRegisters() const { return int64_t(shape.repeats()) << registers.size(); }

  /// The map from a thread's number in its scope: lanes, then warps.
  Basis threads() const { return join(lanes, warps); }

  /// The same layout without the registers that repeat another register of the thread.
  RegisterLayout distinct() const;

  /// The thread bits that only make copies. The threads that have none of them set hold every
  /// element exactly once in their distinct registers.
  Bits copyBits() const;

  Coordinates coordinatesOf(unsigned reg, Bits thread = 0) const;

  /// The register in which `thread` holds an element, if it does.
  std::optional<unsigned> registerOf(ArrayRef<int64_t> coordinates, Bits thread = 0) const;

  /// The layout of the tile whose dimension `i` is dimension `order[i]` of this one.
  RegisterLayout transposed(ArrayRef<int64_t> order) const;

  bool operator==(const RegisterLayout &other) const {
    return shape == other.shape && registers == other.registers && lanes == other.lanes &&
           warps == other.warps;
  }
};

/// Sends the coordinates of a result's element to those of the source's element.
using ElementMap = llvm::function_ref<Coordinates(Coordinates)>;

/// For an op that only rearranges elements: the register of `source` that supplies each register
/// of `result`. Nothing if that register is not the same one in every thread.
std::optional<SmallVector<unsigned>> matchRegisters(const RegisterLayout &source,
                                                    const RegisterLayout &result, ElementMap map);

} // namespace tilewright

#endif
