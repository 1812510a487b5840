#include "python/native/Session.h"

#include "passes/Pipeline.h"

#include "mlir-c/RegisterEverything.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/SetVector.h"

#include <cstring>
#include <mutex>

using namespace mlir;
namespace json = llvm::json;

namespace tilewright::native {
namespace {

constexpr size_t kMostKept = 1000, kMostPlaces = 6, kLongestMessage = 8000;

/// The message goes to the first place in the location. Any others, such as the callers of an
/// inlined function or the Python line behind Triton's IR, follow as notes.
void keep(Diagnostic &diagnostic, json::Array &kept) {
  static const char *const severities[] = {"note", "warning", "error", "remark"};
  if (kept.size() >= kMostKept)
    return;
  llvm::SmallSetVector<FileLineColLoc, kMostPlaces> places;
  diagnostic.getLocation()->walk([&](Location part) {
    if (auto place = dyn_cast<FileLineColLoc>(part))
      places.insert(place);
    return places.size() < kMostPlaces ? WalkResult::advance() : WalkResult::interrupt();
  });
  const char *severity = severities[int(diagnostic.getSeverity())];
  std::string text = diagnostic.str().substr(0, kLongestMessage);
  if (places.empty())
    kept.push_back(json::Array{severity, toJson(text), "", 0, 0});
  for (FileLineColLoc place : places) {
    bool first = place == places.front();
    kept.push_back(
        json::Array{first ? severity : "note", toJson(first ? text : "that comes from here"),
                    toJson(place.getFilename().str()), place.getLine(), place.getColumn()});
  }
  for (Diagnostic &note : diagnostic.getNotes())
    keep(note, kept);
}

/// Contexts that wait for work. Making one takes longer than a small kernel takes to compile.
class ContextPool {
public:
  struct Entry {
    std::unique_ptr<MLIRContext> context;
    unsigned uses = 0;
  };

  Entry take() {
    if (std::lock_guard<std::mutex> lock(mutex); !idle.empty())
      return idle.pop_back_val();
    DialectRegistry upstream;
    mlirRegisterAllDialects(wrap(&upstream));
    auto context = std::make_unique<MLIRContext>(upstream, MLIRContext::Threading::DISABLED);
    loadDialects(context.get());
    return {std::move(context)};
  }

  /// A context never frees a type or an attribute, so it is dropped in time.
  void giveBack(Entry entry) {
    constexpr unsigned kMostUses = 64;
    std::lock_guard<std::mutex> lock(mutex);
    if (++entry.uses < kMostUses)
      idle.push_back(std::move(entry));
  }

private:
  std::mutex mutex;
  SmallVector<Entry> idle;
};

} // namespace

char *runSession(MLIRContext *context, Work work) {
  json::Array kept;
  json::Value result = nullptr;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) { keep(diagnostic, kept); });
  context->printOpOnDiagnostic(false);
  try {
    result = work(context);
  } catch (const std::exception &error) {
    emitError(UnknownLoc::get(context)) << "code generation failed: " << error.what();
  }
  json::Array outcome;
  outcome.push_back(std::move(result));
  outcome.push_back(std::move(kept));
  std::string text;
  llvm::raw_string_ostream(text) << json::Value(std::move(outcome));
  return strdup(text.c_str());
}

char *runSession(Work work) {
  static auto *pool = new ContextPool; // Never freed: a daemon thread may be at work during exit.
  ContextPool::Entry entry = pool->take();
  char *outcome = runSession(entry.context.get(), work);
  pool->giveBack(std::move(entry));
  return outcome;
}

void loadDialects(MLIRContext *context) {
  DialectRegistry registry;
  registerDialects(registry);
  context->appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    context->getOrLoadDialect(name);
}

json::Value toJson(std::string text) {
  return json::isUTF8(text) ? std::move(text) : json::fixUTF8(text);
}

} // namespace tilewright::native
