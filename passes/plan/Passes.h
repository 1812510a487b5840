// The options and the constructors of this folder's passes.
#ifndef TILEWRIGHT_PASSES_PLAN_PASSES_H
#define TILEWRIGHT_PASSES_PLAN_PASSES_H

#include "mlir/Pass/Pass.h"

namespace tilewright {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/plan/Passes.h.inc"

} // namespace tilewright

#endif
