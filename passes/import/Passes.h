// The passes that import Triton's IR.
#ifndef TILEWRIGHT_PASSES_IMPORT_PASSES_H
#define TILEWRIGHT_PASSES_IMPORT_PASSES_H

#include "dialect/tile/Ops.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace tilewright {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/import/Passes.h.inc"

/// Adds Triton's dialects, and the upstream ones that only its IR uses.
void registerTritonDialects(mlir::DialectRegistry &registry);

} // namespace tilewright

#endif
