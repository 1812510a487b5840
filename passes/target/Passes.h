// The options and the constructor of this folder's pass.
#ifndef TILEWRIGHT_PASSES_TARGET_PASSES_H
#define TILEWRIGHT_PASSES_TARGET_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace tilewright {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/target/Passes.h.inc"
} // namespace tilewright

#endif
