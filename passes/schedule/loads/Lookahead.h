// How far ahead of its place in the program a load may run.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_LOOKAHEAD_H
#define TILEWRIGHT_PASSES_SCHEDULE_LOOKAHEAD_H

#include "passes/schedule/Arrays.h"

namespace tilewright::schedule {

class Lookahead {
public:
  explicit Lookahead(tile::KernelOp kernel);

  /// Why `load` must not run earlier within `limit`, a loop or the kernel; empty if it may. That
  /// holds only if the arrays that this adds to `disjoint` do not overlap.
  std::string whyNot(tile::LoadOp load, mlir::Operation *limit, Disjoint &disjoint) const;

  /// The same, as far as writes and synchronisation go, and not the load's position.
  std::string whyNotPastWrites(mlir::Operation *load, mlir::Operation *limit,
                               Disjoint &disjoint) const;

private:
  std::string findConflict(mlir::Operation *load, mlir::Operation *limit, bool isRepeated,
                           Disjoint &disjoint) const;

  tile::KernelOp kernel;
  SmallVector<mlir::Operation *> writes, asserts;
};

/// Whether `op` waits for the previous kernel in a way that a producer role can repeat.
bool isRepeatableWait(mlir::Operation *op);

} // namespace tilewright::schedule

#endif
