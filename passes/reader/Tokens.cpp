#include "passes/reader/Tokens.h"

#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace tilewright {

/// A string with no closing quote ends with its line.
static StringRef firstString(StringRef text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"' && text[end] != '\n')
    end += text.substr(end).starts_with("\\\"") || text.substr(end).starts_with("\\\\") ? 2 : 1;
  return text.take_front(text.substr(end).starts_with("\"") ? end + 1 : end);
}

StringRef firstToken(StringRef text) {
  auto inWord = [](char c) { return llvm::isAlnum(c) || c == '_' || c == '$' || c == '.'; };
  auto inName = [&](char c) { return inWord(c) || c == '-'; };
  text = text.ltrim();
  if (text.empty())
    return text;
  if (isComment(text))
    return text.take_front(text.find_first_of("\r\n"));
  if (text.starts_with("->") || text.starts_with(">=") || text.starts_with("<="))
    return text.take_front(2);
  if (text[0] == '"')
    return firstString(text);
  if (StringRef("#!%^@").contains(text[0]))
    return text.take_front(text.find_if_not(inName, 1));
  return text.take_front(inWord(text[0]) ? text.find_if_not(inWord) : 1);
}

StringRef takeToken(StringRef &text) {
  StringRef token = firstToken(text);
  text = text.drop_front(token.end() - text.begin());
  return token;
}

} // namespace tilewright
