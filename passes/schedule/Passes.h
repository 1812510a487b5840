// The options and the constructors of this folder's passes.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_PASSES_H
#define TILEWRIGHT_PASSES_SCHEDULE_PASSES_H

#include "dialect/hopper/Ops.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace tilewright {
#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/schedule/Passes.h.inc"
} // namespace tilewright

#endif
