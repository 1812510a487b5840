// Where a value that is passed on unchanged can end up.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_HOLDERS_H
#define TILEWRIGHT_PASSES_ANALYSIS_HOLDERS_H

#include "passes/analysis/ControlFlow.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/SetVector.h"

namespace tilewright {

/// `source`, and all that loops, branches and selects may make of it.
inline llvm::SetVector<mlir::Value> holdersOf(mlir::Value source) {
  llvm::SetVector<mlir::Value> holders;
  holders.insert(source);
  for (size_t next = 0; next < holders.size(); ++next)
    for (mlir::OpOperand &use : holders[next].getUses()) {
      if (auto select = llvm::dyn_cast<mlir::arith::SelectOp>(use.getOwner()))
        holders.insert(select);
      for (mlir::Value successor : successorsOf(use))
        holders.insert(successor);
    }
  return holders;
}

} // namespace tilewright

#endif
