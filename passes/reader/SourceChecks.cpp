#include "passes/reader/SourceChecks.h"

#include "passes/reader/Tokens.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;
using llvm::StringRef;

namespace tilewright {
namespace {

constexpr size_t kMostSourceBytes = 16 << 20;
constexpr size_t kMostTokens = 1 << 22;
constexpr size_t kMostAliasBytes = 1 << 20;
constexpr size_t kMostNesting = 200;
constexpr size_t kMostNumberDigits = 1000;
constexpr size_t kMostAffineBytes = 4000;
constexpr unsigned kMostResults = 1 << 16;

using Complaint = std::optional<std::string>;

bool isOpName(StringRef token, StringRef rest) {
  if (token.starts_with("\""))
    return firstToken(rest) == "(";
  return token == "module" || (token.contains('.') && llvm::isAlpha(token[0]));
}

/// Names a character that MLIR would only call unexpected, and that may well be invisible.
Complaint strayCharacter(StringRef text) {
  if (llvm::isPrint(text[0]))
    return std::nullopt;
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return "this text is UTF-16; save it as UTF-8";
  if (text[0] == '\x1B')
    return "this is a terminal's colour code; save the IR without colours";
  if (text.starts_with("\xC2\xA0"))
    return "this is a no-break space, as web pages have; replace each with a plain space";
  const llvm::UTF8 *start = text.bytes_begin();
  llvm::UTF32 code = 0;
  if (llvm::convertUTF8Sequence(&start, text.bytes_end(), &code, llvm::strictConversion))
    code = text.bytes_begin()[0];
  return formatv("the character U+{0:X-4} cannot stand here; outside strings and comments, use "
                 "printable ASCII",
                 code);
}

/// Measures the text as if its aliases were written out.
class LimitCheck {
public:
  Complaint see(StringRef token, StringRef rest) {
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
      if (!nesting && firstToken(rest) == "=")
        defining = &(aliases[token] = {});
      else if (auto alias = aliases.find(token); alias != aliases.end())
        extent = {nesting + alias->second.nesting, alias->second.bytes};
    } else if (llvm::isDigit(first) && token.size() > kMostNumberDigits) {
      return formatv("this number has more than {0} digits; shorten it", kMostNumberDigits);
    } else if (token.starts_with("affine_") && firstToken(rest) == "<" && !affineStart) {
      affineStart = token.data();
      affineNesting = nesting;
    } else if (!nesting && isOpName(token, rest)) {
      defining = nullptr;
    }

    if (++tokens > kMostTokens)
      return formatv(
          "the IR has more than {0} words and signs; use loops in place of repeated code",
          kMostTokens);
    if (extent.nesting > kMostNesting)
      return formatv("brackets nest more than {0} deep here, aliases included; flatten the code",
                     kMostNesting);
    // Affine expressions nest without brackets.
    if (affineStart && size_t(token.data() - affineStart) > kMostAffineBytes)
      return formatv("an affine map or set has at most {0} bytes; shorten it", kMostAffineBytes);
    if (defining) {
      defining->nesting = std::max(defining->nesting, extent.nesting);
      if ((defining->bytes += extent.bytes) > kMostAliasBytes)
        return formatv("this alias stands for more than {0} MiB of text; make it smaller",
                       kMostAliasBytes >> 20);
    }
    return std::nullopt;
  }

private:
  struct Extent {
    size_t nesting = 0, bytes = 0;
  };

  size_t tokens = 0, nesting = 0, affineNesting = 0;
  const char *affineStart = nullptr;
  llvm::StringMap<Extent> aliases;
  Extent *defining = nullptr;
};

/// Finds a value that is used before the region that defines it. That is never valid, but MLIR 19
/// links the two, and writes to freed memory if parsing then fails inside the region.
class ScopeCheck {
public:
  /// The use that `see` complained of.
  StringRef culprit;

  Complaint see(StringRef token, StringRef rest) {
    Complaint complaint;
    if (token[0] == '%') {
      startsWithUse = run.empty() ? previous == "=" : startsWithUse; // As in iter_args(%x = %a).
      run.push_back(token);
    } else if (!run.empty() && !continuesRun(token, rest)) {
      complaint = endRun(token, rest);
      run.clear();
    }

    if (token == "{") {
      regions.push_back({token.data(), {}, {}, false});
    } else if (token == "}" && regions.size() > 1) {
      hide(regions.back().names);
      hide(regions.back().arguments);
      regions.pop_back();
      regions.back().isPastBody |= lists.empty();
    } else if (token == "(") {
      lists.push_back(kindOfList(rest));
    } else if (token == ")" && !lists.empty()) {
      lists.pop_back();
    } else if (isOpName(token, rest)) {
      startOp();
    }
    previous = token;
    return complaint;
  }

private:
  /// What the names in parentheses are. An op's own syntax may declare its region's arguments so.
  enum List { Uses, BlockArguments, Unknown };

  struct Region {
    const char *start = nullptr;
    llvm::SmallVector<StringRef, 0> names;
    /// The names that an op in here declares for its own body, and whether that body has ended.
    llvm::SmallVector<StringRef, 0> arguments;
    bool isPastBody = false;
  };

  void hide(llvm::SmallVectorImpl<StringRef> &names) {
    while (!names.empty())
      --visible[names.pop_back_val()];
  }

  void startOp() {
    if (std::exchange(regions.back().isPastBody, false))
      hide(regions.back().arguments);
  }

  /// `rest` follows the opening parenthesis. A colon after the list tells a block from a jump.
  List kindOfList(StringRef rest) const {
    if (!previous.starts_with("^"))
      return previous.starts_with("\"") ? Uses : Unknown;
    for (size_t depth = 1;;) {
      StringRef token = takeToken(rest);
      // To stop at the next block's name keeps the time linear, even if no list is closed.
      if (token.empty() || token[0] == '^' || (!depth && !isComment(token)))
        return token == ":" ? BlockArguments : Uses;
      depth += size_t(token == "(") - size_t(token == ")");
    }
  }

  /// A run of names is "%a, %b:2".
  bool continuesRun(StringRef token, StringRef rest) const {
    StringRef next = firstToken(rest);
    return token == "," || (token == ":" && !next.empty() && llvm::isDigit(next[0])) ||
           (previous == ":" && llvm::isDigit(token[0]));
  }

  Complaint endRun(StringRef token, StringRef rest) {
    // One op's last operands and the next op's results form one run, with no comma between them.
    size_t defined = run.size();
    if (token == "=")
      for (--defined; defined && between(run[defined - 1], run[defined]).contains(',');)
        --defined;
    StringRef next = firstToken(rest);
    // An op's name may lack its dialect.
    bool results = token == "=" && !next.empty() && (llvm::isAlpha(next[0]) || next[0] == '"');
    if (results)
      lists.clear(); // A region's ops are in no list.
    List list = lists.empty() ? Uses : lists.back();
    if (list == Unknown && token == ")" && next != "=" && next != "in")
      list = Uses; // A declaration has a type or a value.
    for (auto [index, name] : llvm::enumerate(run)) {
      if ((index < defined && list == Uses) || (!index && startsWithUse)) {
        if (!visible.lookup(name))
          early.try_emplace(name, name);
        continue;
      }
      if (auto use = early.find(name); use != early.end() && (results || list == BlockArguments)) {
        culprit = use->second;
        if (culprit.data() < regions.back().start)
          return formatv("{0} is defined only inside a later region; define it before this use",
                         name);
        early.erase(use);
      }
      startOp(); // An op's name need not look like one, as `func` does not.
      ++visible[name];
      bool isOwn = results || list == BlockArguments;
      (isOwn ? regions.back().names : regions.back().arguments).push_back(name);
    }
    return std::nullopt;
  }

  static StringRef between(StringRef left, StringRef right) {
    return {left.end(), size_t(right.begin() - left.end())};
  }

  StringRef previous;
  llvm::SmallVector<StringRef> run;
  bool startsWithUse = false;
  llvm::SmallVector<List> lists;
  llvm::SmallVector<Region> regions{1};
  llvm::StringMap<unsigned> visible;
  /// The first use of each name that had no definition then.
  llvm::StringMap<StringRef> early;
};

} // namespace

std::optional<SourceFault> findSourceFault(StringRef text) {
  auto at = [&](StringRef token, std::string message) {
    StringRef before = text.take_front(token.data() - text.data());
    return SourceFault{unsigned(before.count('\n') + 1),
                       unsigned(before.size() - before.rfind('\n')), std::move(message)};
  };
  if (text.size() > kMostSourceBytes)
    return at(text, formatv("the IR is larger than the limit of {0} MiB; use loops in place of "
                            "repeated code",
                            kMostSourceBytes >> 20));
  text = withoutByteOrderMark(text);
  LimitCheck limits;
  ScopeCheck scopes;
  for (StringRef token, rest = text; !(token = takeToken(rest)).empty();) {
    if (splitsInput(token))
      scopes = ScopeCheck();
    if (isComment(token))
      continue;
    if (Complaint complaint = strayCharacter(text.substr(token.data() - text.data())))
      return at(token, *complaint);
    if (Complaint complaint = limits.see(token, rest))
      return at(token, *complaint);
    if (Complaint complaint = scopes.see(token, rest))
      return at(scopes.culprit, *complaint);
  }
  return std::nullopt;
}

} // namespace tilewright
