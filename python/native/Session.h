// One call from Python: the context that it works in, and its diagnostics.
#ifndef TILEWRIGHT_PYTHON_NATIVE_SESSION_H
#define TILEWRIGHT_PYTHON_NATIVE_SESSION_H

#include "mlir/IR/MLIRContext.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/JSON.h"

namespace tilewright::native {

/// Gives its result, or null after an error.
using Work = llvm::function_ref<llvm::json::Value(mlir::MLIRContext *)>;

/// Does the work, and returns `[result, diagnostics]` as JSON, in memory from malloc. A diagnostic
/// has the fields of Python's `Diagnostic`. A fatal error in LLVM becomes one.
char *runSession(mlir::MLIRContext *context, Work work);

/// The same, in a context that no other thread is using.
char *runSession(Work work);

/// Loads our dialects, and those that they need.
void loadDialects(mlir::MLIRContext *context);

/// IR strings are bytes, and JSON's are UTF-8.
llvm::json::Value toJson(std::string text);

} // namespace tilewright::native

#endif
