// Which allocations a buffer can be a view of, and when each is in use.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_BUFFERS_H
#define TILEWRIGHT_PASSES_ANALYSIS_BUFFERS_H

#include "dialect/hopper/Ops.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

/// The buffers that an op declares to read, or to write.
SmallVector<mlir::Value> buffersAccessedBy(mlir::Operation *op, bool writes);

/// A stretch of the kernel, by positions in program order.
struct Lifetime {
  mlir::Operation *first = nullptr, *last = nullptr;
  int64_t begin = 0, end = -1;
  /// The scope that holds all of it.
  mlir::Operation *scope = nullptr;

  /// Whether both can be in use at once. Scopes of the same op run side by side.
  bool overlaps(const Lifetime &other) const;
};

struct Allocation {
  mlir::Operation *op;
  int64_t bytes, alignment;
  Lifetime lifetime;
};

class BufferAnalysis {
public:
  explicit BufferAnalysis(tile::KernelOp kernel);

  /// In program order.
  ArrayRef<Allocation> allocations() const { return all; }

  /// The allocations that `buffer` can be a view of, as positions in `allocations()`.
  ArrayRef<unsigned> rootsOf(mlir::Value buffer) const;

  /// The time that one op takes. The copies of a role run at their own pace, so there it is the
  /// whole role's.
  Lifetime lifetimeOf(mlir::Operation *op) const;

  /// Grows in program order.
  int64_t positionOf(mlir::Operation *op) const { return positions.lookup(op).first; }

private:
  void coverFlight(hopper::AsyncOp start);
  void follow(mlir::Value buffer, unsigned root);
  void keepAlive(Allocation &allocation, mlir::Operation *user) const;

  SmallVector<Allocation> all;
  llvm::DenseMap<mlir::Value, SmallVector<unsigned, 1>> roots;
  llvm::DenseMap<mlir::Operation *, std::pair<int64_t, int64_t>> positions;
};

} // namespace tilewright

#endif
