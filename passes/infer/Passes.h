// The pass that infers layouts.
#ifndef TILEWRIGHT_PASSES_INFER_PASSES_H
#define TILEWRIGHT_PASSES_INFER_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace tilewright {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/infer/Passes.h.inc"

/// The attribute in which a `tile.convert_layout` says why it exists.
constexpr llvm::StringLiteral kConversionCause = "tile.cause";

} // namespace tilewright

#endif
