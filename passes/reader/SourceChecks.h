// Keeps from MLIR's parser the text that it does not survive. It has no limits, so deep nesting
// overflows its stack, and a few lines of aliases can stand for gigabytes.
#ifndef TILEWRIGHT_PASSES_READER_SOURCECHECKS_H
#define TILEWRIGHT_PASSES_READER_SOURCECHECKS_H

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace tilewright {

/// A place in the text, and a message with the cause and the remedy.
struct SourceFault {
  unsigned line, column;
  std::string message;
};

/// Finds the first fault, in one pass over the text. Call it before parsing.
std::optional<SourceFault> findSourceFault(llvm::StringRef text);

} // namespace tilewright

#endif
