// The one reader of IR text, which serves tilewright-opt and Python.
#ifndef TILEWRIGHT_PASSES_READER_READER_H
#define TILEWRIGHT_PASSES_READER_READER_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace tilewright {

/// Rewrites IR text so that MLIR 19 can parse it: Triton's is older or newer than that. Every line
/// keeps its number. Strings stay as they are, and so do comments outside attributes and types.
///
/// A `loc(...)` would hide where an op stands in the text. So with a `fileName`, each one in a
/// Triton function is fused with that place, which comes first.
std::string normalizeSource(llvm::StringRef text, llvm::StringRef fileName = {});

} // namespace tilewright

#endif
