// The part of a kernel that some of its ops depend on, with the loops and branches around it.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_SLICE_H
#define TILEWRIGHT_PASSES_SCHEDULE_SLICE_H

#include "dialect/hopper/Ops.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace tilewright::schedule {

class Slice {
public:
  /// What lies outside `limit`, a scope or a loop, is taken as given.
  explicit Slice(mlir::Operation *limit) : limit(limit) {}

  /// Adds `op` whole, and all that it depends on.
  void add(mlir::Operation *op);
  /// Adds what `op` depends on, but not `op`.
  void addInputsOf(mlir::Operation *op);
  /// Adds what decides whether, and how often, `op` runs.
  void addControlOf(mlir::Operation *op);

  ArrayRef<mlir::Operation *> operations() const { return ops.getArrayRef(); }
  bool contains(mlir::Operation *op) const { return ops.contains(op); }
  bool contains(mlir::Value value) const { return values.contains(value); }

  /// Copies the slice's ops in `block`, but for its terminator. The copies of loops and branches
  /// carry only what the slice needs.
  void clone(mlir::Block &block, mlir::OpBuilder &b, mlir::IRMapping &mapping) const;

  /// The copies of those operands of a loop, a branch or a terminator that the slice needs.
  SmallVector<mlir::Value> operandsOf(mlir::Operation *op, const mlir::IRMapping &mapping) const;

private:
  void need(mlir::OpOperand &use);
  void needControl(mlir::Operation *op);
  void needInputs(mlir::Operation *op);
  void follow(mlir::Value value);
  void drain();
  void cloneControl(mlir::Operation *op, mlir::OpBuilder &b, mlir::IRMapping &mapping) const;

  mlir::Operation *limit;
  llvm::SetVector<mlir::Operation *> ops;
  llvm::DenseSet<mlir::Operation *> controls;
  llvm::DenseSet<mlir::Value> values;
  llvm::DenseSet<mlir::OpOperand *> uses;
  SmallVector<mlir::Value> pending;
};

/// Whether other warps, or these warps at another time, get the same result from `op`, provided
/// that global memory does not change.
bool isRepeatable(mlir::Operation *op);

/// Removes all that no effect depends on, including what loops carry only to themselves.
void removeDeadCode(tile::KernelOp kernel);

/// Replaces a loop or a branch by one with more results, of the types of `initial`. A loop starts
/// from those values, and its blocks get more arguments. The caller extends the terminators.
mlir::Operation *carryMore(mlir::Operation *op, mlir::ValueRange initial);

void appendOperands(mlir::Operation *terminator, mlir::ValueRange more);

} // namespace tilewright::schedule

#endif
