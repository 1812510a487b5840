// How the layout algebra reports bad input: as a sentence, to which the caller adds a location.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_ERRORS_H
#define TILEWRIGHT_DIALECT_LAYOUT_ERRORS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace tilewright {
using llvm::Error;
using llvm::Expected;

template <typename... Values>
Error formatError(const char *format, Values &&...values) {
  return llvm::createStringError(llvm::formatv(format, std::forward<Values>(values)...).str());
}

/// "[1, 8]"
inline std::string listText(llvm::ArrayRef<int64_t> values) {
  return "[" + llvm::formatv("{0:$[, ]}", llvm::make_range(values.begin(), values.end())).str() +
         "]";
}

/// "128x64"
inline std::string shapeText(llvm::ArrayRef<int64_t> extents) {
  return llvm::formatv("{0:$[x]}", llvm::make_range(extents.begin(), extents.end()));
}

} // namespace tilewright

#endif
