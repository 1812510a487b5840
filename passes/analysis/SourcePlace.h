// The line that a fault at run time is reported at.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_SOURCEPLACE_H
#define TILEWRIGHT_PASSES_ANALYSIS_SOURCEPLACE_H

#include "mlir/IR/Location.h"

namespace tilewright {

/// The place in `loc` that the user wrote, or null if it has none. The reader fuses a place in
/// Triton's IR with the Python behind it. That is the innermost line outside Triton's own library.
inline mlir::FileLineColLoc sourcePlaceOf(mlir::Location loc) {
  auto first = loc->findInstanceOf<mlir::FileLineColLoc>(), chosen = first;
  if (auto fused = loc->findInstanceOf<mlir::FusedLoc>())
    fused.walk([&](mlir::Location part) {
      auto place = llvm::dyn_cast<mlir::FileLineColLoc>(part);
      if (!place || place.getFilename() == first.getFilename())
        return mlir::WalkResult::advance();
      llvm::StringRef file = place.getFilename();
      if (file.contains("/triton/language/") || file.contains("/triton/experimental/gluon/"))
        return mlir::WalkResult::advance();
      chosen = place;
      return mlir::WalkResult::interrupt();
    });
  return chosen;
}

} // namespace tilewright

#endif
