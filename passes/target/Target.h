// The GPU that a module is compiled for.
#ifndef TILEWRIGHT_PASSES_TARGET_TARGET_H
#define TILEWRIGHT_PASSES_TARGET_TARGET_H

#include "mlir/IR/Operation.h"

namespace tilewright {

/// Of a multiprocessor: the registers that all its warps share in each lane, and its most blocks.
constexpr int64_t kRegistersOfLane = 2048, kMostResident = 32;

struct Target {
  /// As ptxas spells it: "sm_90a".
  llvm::StringRef name;
  /// The compute capability, times ten.
  int capability = 0;
  /// The shared memory that a block may use, in bytes: the hardware's, or the user's budget.
  int64_t sharedBytes = 0;

  /// The target that `tile-set-target` gave the module around `op`; by default sm_90a.
  static Target of(mlir::Operation *op);

  /// The shared memory with which so many blocks still fit on a multiprocessor, within the budget.
  int64_t sharedBytesOfEach(int64_t blocks) const;

  /// Fails, with an error at `op` that says how to choose another target, below `least`.
  mlir::LogicalResult require(mlir::Operation *op, int least, const llvm::Twine &feature) const;
};

} // namespace tilewright

#endif
