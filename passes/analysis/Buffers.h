// Which allocations a buffer can be a view of, when each is in use, and where each lies.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_BUFFERS_H
#define TILEWRIGHT_PASSES_ANALYSIS_BUFFERS_H

#include "dialect/hopper/Ops.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

/// The byte at which an allocation, or the scratch of a conversion, starts.
std::optional<int64_t> placementOf(mlir::Operation *op);
void place(mlir::Operation *op, int64_t offset, int64_t bytes);

/// The same in a role with copies, each of which takes `stride` bytes after the one before it.
void placeCopies(mlir::Operation *op, int64_t offset, int64_t stride);
/// That stride; 0 outside such a role.
int64_t copyStrideOf(mlir::Operation *op);

/// Names the equal parts of an allocation, for messages. By default it is one "buffer".
void nameParts(tile::SharedAllocOp op, ArrayRef<llvm::StringRef> names);
SmallVector<llvm::StringRef> partsOf(tile::SharedAllocOp op);

/// The buffers that an op declares to read, or to write.
SmallVector<mlir::Value> buffersAccessedBy(mlir::Operation *op, bool writes);

/// The values that an operand becomes, as a view or by flowing through a region.
SmallVector<mlir::Value> successorsOf(mlir::OpOperand &use);

/// The shared memory that a kernel needs for all that `place` has placed.
int64_t sharedBytesOf(tile::KernelOp kernel);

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

/// A range of shared memory that is taken.
struct Reservation {
  int64_t offset, bytes;
  Lifetime lifetime;
};

/// The free ranges below `limit`, as (offset, bytes), given the reservations that overlap
/// `lifetime`.
SmallVector<std::pair<int64_t, int64_t>>
freeRanges(ArrayRef<Reservation> taken, const Lifetime &lifetime, int64_t alignment, int64_t limit);

/// Adds a note for each allocation that overlaps `lifetime`, with its size and its lifetime.
void noteAllocations(mlir::InFlightDiagnostic &error, ArrayRef<Allocation> allocations,
                     const Lifetime &lifetime);

} // namespace tilewright

#endif
