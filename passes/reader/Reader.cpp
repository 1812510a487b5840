#include "passes/reader/Reader.h"

#include "passes/reader/Tokens.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_ostream.h"

#include <vector>

using llvm::StringRef;

namespace tilewright {
namespace {

struct Token {
  StringRef text;
  unsigned line = 0, column = 0;
  /// Whether a comment that splits the input, `// -----`, comes just before.
  bool startsPart = false;
  /// What is written in place of `text`, if anything else is.
  std::optional<std::string> replacement;
};

/// All tokens but comments, with their places.
std::vector<Token> tokenize(StringRef text) {
  std::vector<Token> tokens;
  unsigned line = 1;
  const char *lineStart = text.begin(), *counted = text.begin();
  bool startsPart = false;
  for (StringRef token; !(token = takeToken(text)).empty(); counted = token.end()) {
    for (; counted != token.begin(); ++counted)
      if (*counted == '\n') {
        ++line;
        lineStart = counted + 1;
      }
    if (isComment(token))
      startsPart |= splitsInput(token);
    else
      tokens.push_back({token, line, unsigned(token.begin() - lineStart + 1),
                        std::exchange(startsPart, false), std::nullopt});
  }
  return tokens;
}

/// MLIR finds the end of `#name<...>` and `!name<...>` by counting brackets and quotes, even those
/// in comments. So the comments in there become spaces.
void blankInnerComments(std::string &text, llvm::ArrayRef<Token> tokens) {
  size_t open = 0, depth = 0;
  for (size_t i = 1; i < tokens.size(); ++i) {
    StringRef token = tokens[i].text, previous = tokens[i - 1].text;
    if (tokens[i].startsPart)
      depth = 0;
    if (token.front() == '<' && (depth || StringRef("#!").contains(previous.front())) && !depth++)
      open = i;
    if (token.front() != '>' || !depth || --depth)
      continue;
    for (; open < i; ++open)
      std::replace_if(
          &text[tokens[open].text.end() - text.data()],
          &text[tokens[open + 1].text.begin() - text.data()], [](char c) { return c != '\n'; },
          ' ');
  }
}

class Rewriter {
public:
  Rewriter(StringRef text, std::vector<Token> tokens) : text(text), tokens(std::move(tokens)) {}

  /// Respells the ops that our MLIR knows under another name, or without some newer flag.
  void respell() {
    for (size_t i = 0; i < tokens.size(); ++i) {
      StringRef word = at(i);
      if (isClassicFunction(i))
        tokens[i].replacement = "tt.func";
      if (word == "arith.trunci" && at(i + 2) == "overflow" && at(i + 3) == "<")
        blank(i + 2, find(">", i));
      if (word == "to" && at(i - 2) == ":" && at(i - 4) == ":" && at(i - 5).starts_with("\""))
        blank(i, at(i + 1) == ":" ? i + 2 : i + 3); // The end of a range: "a.py":1:2 to 3:4
      if (!at(i + 1).starts_with("%"))
        continue;
      StringRef current = llvm::StringSwitch<StringRef>(word)
                              .Case("arith.maxf", "arith.maximumf")
                              .Case("arith.minf", "arith.minimumf")
                              .Case("math.abs", "math.absf")
                              .Case("llvm.intr.assume", "tt.assume       ")
                              .Default("");
      if (!current.empty())
        tokens[i].replacement = current.str();
    }
  }

  /// Fuses each `loc(...)` in a Triton function with the place of the op that it trails.
  void locate(StringRef fileName) {
    std::string file;
    llvm::raw_string_ostream stream(file);
    llvm::printEscapedString(fileName, stream);

    llvm::SmallVector<size_t> enclosing; // For each open bracket, the op that it belongs to.
    size_t op = 0;
    std::optional<size_t> function;
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i].startsPart)
        definedAliases.clear();
      if (i == 0 || tokens[i].line != tokens[i - 1].line)
        op = opNameFrom(i);
      if (at(i) == "tt.func" || at(i) == "\"tt.func\"" || isClassicFunction(i))
        function = enclosing.size();
      if (at(i) == "(" || at(i) == "{") {
        enclosing.push_back(op);
      } else if ((at(i) == ")" || at(i) == "}") && !enclosing.empty()) {
        op = enclosing.pop_back_val();
        if (function > enclosing.size())
          function.reset();
      } else if (at(i) == "loc" && at(i + 1) == "(") {
        size_t end = closing(i + 1);
        if (end == tokens.size())
          return;
        if (at(i - 1) == "=" && at(i - 2).starts_with("#"))
          defineAlias(at(i - 2), end);
        else if (at(i - 1) != "=" && function)
          fuse(i + 2, end,
               llvm::formatv("\"{0}\":{1}:{2}", file, tokens[op].line, tokens[op].column));
        i = end;
      }
    }
    // An alias that is never defined keeps its name, for the parser's error.
    for (const auto &entry : awaited)
      for (const Use &use : entry.getValue())
        tokens[use.token].replacement.reset();
  }

  std::string result() const {
    std::string output;
    const char *copied = text.begin();
    for (const Token &token : tokens)
      if (token.replacement) {
        output.append(copied, token.text.begin()).append(*token.replacement);
        copied = token.text.end();
      }
    return output.append(copied, text.end());
  }

private:
  /// Token `i`; empty outside the text, also where `i` has wrapped below 0.
  StringRef at(size_t i) const { return i < tokens.size() ? tokens[i].text : ""; }

  bool isClassicFunction(size_t i) const {
    size_t name = at(i + 1) == "public" || at(i + 1) == "private" ? i + 2 : i + 1;
    return (at(i) == "func" || at(i) == "builtin.func") && at(name).starts_with("@");
  }

  /// The next token on the line of token `from` that reads `wanted`; else `from`.
  size_t find(StringRef wanted, size_t from) const {
    for (size_t i = from; i < tokens.size() && tokens[i].line == tokens[from].line; ++i)
      if (at(i) == wanted)
        return i;
    return from;
  }

  /// Skips the results of an op that starts at token `i`.
  size_t opNameFrom(size_t i) const {
    size_t equals = at(i).starts_with("%") ? find("=", i) : i;
    return equals != i && equals + 1 < tokens.size() ? equals + 1 : i;
  }

  size_t closing(size_t open) const {
    size_t i = open;
    for (int depth = 0; i < tokens.size(); ++i) {
      depth += int(at(i) == "(") - int(at(i) == ")");
      if (depth == 0)
        break;
    }
    return i;
  }

  void blank(size_t first, size_t last) {
    for (size_t i = first; i <= last && i < tokens.size(); ++i)
      tokens[i].replacement = std::string(at(i).size(), ' ');
  }

  /// Wraps the location in tokens `first` up to `end`. MLIR lets an alias be used before its
  /// definition only if it stands alone, so such a use gets a new alias, defined after that one.
  void fuse(size_t first, size_t end, const std::string &place) {
    if (end == first + 1 && at(first).starts_with("#") && !definedAliases.contains(at(first))) {
      tokens[first].replacement = ("#tilewright_place" + llvm::Twine(first)).str();
      awaited[at(first)].push_back({first, place});
    } else if (end > first) {
      tokens[first - 1].replacement = "(fused[" + place + ", ";
      tokens[end].replacement = "])";
    }
  }

  void defineAlias(StringRef alias, size_t end) {
    definedAliases.insert(alias);
    std::string definitions = ")";
    for (const Use &use : awaited.lookup(alias))
      definitions += llvm::formatv(" #tilewright_place{0} = loc(fused[{1}, {2}])", use.token,
                                   use.place, alias);
    tokens[end].replacement = definitions;
    awaited.erase(alias);
  }

  struct Use {
    size_t token;
    std::string place;
  };

  StringRef text;
  std::vector<Token> tokens;
  llvm::StringSet<> definedAliases;
  llvm::StringMap<std::vector<Use>> awaited;
};

} // namespace

std::string normalizeSource(StringRef text, StringRef fileName) {
  std::string lines = withoutByteOrderMark(text).str();
  for (size_t at = 0; at < lines.size(); ++at)
    if (lines[at] == '\r' && lines[at + 1] != '\n') // A carriage return alone ends a line too.
      lines[at] = '\n';
  std::vector<Token> tokens = tokenize(lines);
  blankInnerComments(lines, tokens);
  Rewriter rewriter(lines, std::move(tokens));
  rewriter.respell();
  if (!fileName.empty())
    rewriter.locate(fileName);
  return rewriter.result();
}

} // namespace tilewright
