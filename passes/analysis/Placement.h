// Where buffers and scratch lie in shared memory, and what room is left.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_PLACEMENT_H
#define TILEWRIGHT_PASSES_ANALYSIS_PLACEMENT_H

#include "passes/analysis/Buffers.h"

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

/// The shared memory that a kernel needs for all that `place` has placed.
int64_t sharedBytesOf(tile::KernelOp kernel);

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
