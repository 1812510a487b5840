// Limits on IR text. MLIR's parser has none: deep nesting overflows its stack, and a few lines of
// aliases can stand for gigabytes.
#ifndef TILEWRIGHT_PASSES_SOURCELIMITS_H
#define TILEWRIGHT_PASSES_SOURCELIMITS_H

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace tilewright {

/// Where text passes a limit, and a message with the limit and the remedy.
struct ExceededLimit {
  unsigned line, column;
  std::string message;
};

/// Finds the first such place, in one pass over the text. Call it before parsing.
std::optional<ExceededLimit> findExceededLimit(llvm::StringRef text);

} // namespace tilewright

#endif
