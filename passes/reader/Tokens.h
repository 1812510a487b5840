// Splits IR text into tokens, for the checks and the rewrites that come before MLIR's parser.
#ifndef TILEWRIGHT_PASSES_READER_TOKENS_H
#define TILEWRIGHT_PASSES_READER_TOKENS_H

#include "llvm/ADT/StringRef.h"

namespace tilewright {

/// The word, name, string, comment or sign at the start of `text`, after any white space. It is
/// empty only at the end of the text.
llvm::StringRef firstToken(llvm::StringRef text);

/// The same, and moves `text` past it.
llvm::StringRef takeToken(llvm::StringRef &text);

inline bool isComment(llvm::StringRef token) { return token.starts_with("//"); }

/// Whether `token` is the comment at which -split-input-file starts anew.
inline bool splitsInput(llvm::StringRef token) { return token.starts_with("// -----"); }

inline llvm::StringRef withoutByteOrderMark(llvm::StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  return text;
}

} // namespace tilewright

#endif
