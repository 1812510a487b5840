#include "passes/Reader.h"

namespace tilewright {

std::string normalizeSource(llvm::StringRef text) {
  text.consume_front("\xEF\xBB\xBF"); // A byte order mark.
  return text.str();
}

} // namespace tilewright
