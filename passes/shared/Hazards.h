// The accesses that ops make to shared memory, and the barrier that two of them need.
#ifndef TILEWRIGHT_PASSES_SHARED_HAZARDS_H
#define TILEWRIGHT_PASSES_SHARED_HAZARDS_H

#include "passes/analysis/Buffers.h"

namespace tilewright {

/// The threads that a barrier must join, from fewest to most.
enum class Reach { Thread, Warp, Scope };

struct MemoryAccess {
  int64_t begin = 0, end = 0;
  bool isWrite = false;
  /// The buffer, and the tile that moves to or from it; null where there is none.
  mlir::Value view = {};
  mlir::Type tile = {};
  /// If not 0, each warp uses only its own part, of this many bytes.
  int64_t warpStride = 0;
  /// The allocation; null for scratch memory.
  mlir::Operation *root = nullptr;
  /// Whether the scope's leader alone makes it.
  bool byLeader = false;
  /// Whether lanes move each other's elements, as in ldmatrix.
  bool byWarp = false;
  /// For an atomic whose order among others of its kind and type makes no difference: that kind.
  std::optional<tile::AtomicKind> commutes = {};

  bool overlaps(const MemoryAccess &other) const { return begin < other.end && other.begin < end; }

  bool operator==(const MemoryAccess &other) const {
    return std::tie(begin, end, isWrite, view, tile, warpStride, root, byLeader, byWarp,
                    commutes) == std::tie(other.begin, other.end, other.isWrite, other.view,
                                          other.tile, other.warpStride, other.root, other.byLeader,
                                          other.byWarp, other.commutes);
  }
};

/// What one op does: some accesses, then perhaps a barrier of its own, then further accesses.
struct Footprint {
  SmallVector<MemoryAccess, 2> before;
  Reach barrier = Reach::Thread;
  SmallVector<MemoryAccess, 1> after;
};

Footprint footprintOf(mlir::Operation *op, const BufferAnalysis &buffers);

/// The barrier needed between two accesses.
Reach conflict(const MemoryAccess &earlier, const MemoryAccess &later);

} // namespace tilewright

#endif
