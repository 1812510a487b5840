// Which scalars differ between the threads of a scope, and which ops only some threads reach.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_UNIFORMITY_H
#define TILEWRIGHT_PASSES_ANALYSIS_UNIFORMITY_H

#include "dialect/hopper/Ops.h"

#include "llvm/ADT/SetVector.h"

namespace tilewright {

/// The group of the team's barrier that an op opens or uses, if it does.
std::optional<hopper::TeamGroup> teamGroupOf(mlir::Operation *op);

/// Whether no operand of `op` is a tile.
bool isOnScalars(mlir::Operation *op);

/// What depends on the thread or, with `withinWarps`, on its lane. Inline PTX hides what it does.
/// So `throughPtx` finds all that may vary, and without it what surely does.
class Divergence {
public:
  Divergence(tile::KernelOp kernel, bool throughPtx, bool withinWarps = false);

  bool hasVaryingOperand(mlir::Operation *op) const;
  /// Whether some threads may run `op` more often than others.
  bool isSteered(mlir::Operation *op) const;
  bool affects(mlir::Operation *op) const { return isSteered(op) || hasVaryingOperand(op); }

private:
  void spread(mlir::ValueRange values);
  void steer(mlir::Operation *op);
  void follow(mlir::OpOperand &use);

  bool throughPtx;
  llvm::SetVector<mlir::Value> varying;
  llvm::DenseSet<mlir::Operation *> steered;
};

} // namespace tilewright

#endif
