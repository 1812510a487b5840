// The one reader of IR text, which serves tilewright-opt and Python.
#ifndef TILEWRIGHT_PASSES_READER_H
#define TILEWRIGHT_PASSES_READER_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace tilewright {

/// Rewrites IR text so that MLIR can parse it. Every line keeps its number.
std::string normalizeSource(llvm::StringRef text);

} // namespace tilewright

#endif
