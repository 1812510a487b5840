#include "passes/SourceLimits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;
using llvm::StringRef;

namespace tilewright {
namespace {

constexpr size_t kMostSourceBytes = 16 << 20;
constexpr size_t kMostAliasBytes = 1 << 20;
constexpr size_t kMostNesting = 200;
constexpr size_t kMostNumberDigits = 1000;
constexpr size_t kMostAffineBytes = 4000;
constexpr unsigned kMostResults = 1 << 16;

/// Knows just enough of MLIR's tokens to measure text as if its aliases were written out.
class LimitScanner {
public:
  explicit LimitScanner(StringRef text) : rest(text) {}

  /// Returns the message for the first limit passed, or nothing. `token` is then the culprit.
  std::optional<std::string> scan() {
    while (!rest.empty()) {
      token = rest.take_front(tokenLength());
      rest = rest.drop_front(token.size());
      if (auto message = account())
        return message;
    }
    return std::nullopt;
  }

  StringRef token;

private:
  struct Extent {
    size_t nesting = 0, bytes = 0;
  };

  size_t tokenLength() const {
    auto inWord = [](char c) { return llvm::isAlnum(c) || c == '_' || c == '$' || c == '.'; };
    auto inName = [&](char c) { return inWord(c) || c == '-'; };
    if (rest.starts_with("//"))
      return rest.find_first_of("\r\n");
    if (rest.starts_with("->") || rest.starts_with(">=") || rest.starts_with("<="))
      return 2;
    if (rest[0] == '"') {
      size_t end = 1;
      while (end < rest.size() && rest[end] != '"' && rest[end] != '\n')
        end += rest[end] == '\\' ? 2 : 1;
      return end + 1;
    }
    if (StringRef("#!%").contains(rest[0]))
      return rest.find_if_not(inName, 1);
    return inWord(rest[0]) ? rest.find_if_not(inWord) : 1;
  }

  bool startsOp() const {
    if (token[0] == '"')
      return rest.ltrim().starts_with("(");
    return token == "module" || (llvm::isAlpha(token[0]) && token.contains('.'));
  }

  std::optional<std::string> account() {
    char first = token[0];
    Extent extent{nesting, token.size()};
    if (token.size() == 1 && StringRef("([{<").contains(first)) {
      extent.nesting = ++nesting;
    } else if (token.size() == 1 && StringRef(")]}>").contains(first)) {
      nesting -= nesting > 0;
      if (affineStart && nesting <= affineNesting)
        affineStart = nullptr;
    } else if (first == '#' || first == '!') {
      if (unsigned result; !token.drop_front().getAsInteger(10, result) && result > kMostResults)
        return formatv("an op has at most {0} results; correct this number", kMostResults);
      if (!nesting && rest.ltrim().starts_with("="))
        defining = &(aliases[token] = {});
      else if (auto alias = aliases.find(token); alias != aliases.end())
        extent = {nesting + alias->second.nesting, alias->second.bytes};
    } else if (llvm::isDigit(first) && token.size() > kMostNumberDigits) {
      return formatv("this number has more than {0} digits; shorten it", kMostNumberDigits);
    } else if (token.starts_with("affine_") && rest.ltrim().starts_with("<") && !affineStart) {
      affineStart = token.data();
      affineNesting = nesting;
    } else if (!nesting && startsOp()) {
      defining = nullptr; // An op's name ends the definition before it.
    }

    if (extent.nesting > kMostNesting)
      return formatv("brackets nest more than {0} deep here, aliases included; flatten the code",
                     kMostNesting);
    // Affine expressions nest without brackets.
    if (affineStart && size_t(token.data() - affineStart) > kMostAffineBytes)
      return formatv("an affine map or set has at most {0} bytes; shorten it", kMostAffineBytes);
    if (defining && !llvm::isSpace(first) && !token.starts_with("//")) {
      defining->nesting = std::max(defining->nesting, extent.nesting);
      if ((defining->bytes += extent.bytes) > kMostAliasBytes)
        return formatv("this alias stands for more than {0} MiB of text; make it smaller",
                       kMostAliasBytes >> 20);
    }
    return std::nullopt;
  }

  StringRef rest;
  size_t nesting = 0, affineNesting = 0;
  const char *affineStart = nullptr;
  llvm::StringMap<Extent> aliases;
  Extent *defining = nullptr;
};

} // namespace

std::optional<ExceededLimit> findExceededLimit(StringRef text) {
  if (text.size() > kMostSourceBytes)
    return ExceededLimit{1, 1,
                         formatv("the IR is larger than the limit of {0} MiB; use loops in place "
                                 "of repeated code",
                                 kMostSourceBytes >> 20)};
  LimitScanner scanner(text);
  std::optional<std::string> message = scanner.scan();
  if (!message)
    return std::nullopt;
  StringRef before = text.take_front(scanner.token.data() - text.data());
  return ExceededLimit{unsigned(before.count('\n') + 1),
                       unsigned(before.size() - before.rfind('\n')), *message};
}

} // namespace tilewright
