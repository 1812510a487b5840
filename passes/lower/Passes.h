// The options and the constructors of this folder's passes.
#ifndef TILEWRIGHT_PASSES_LOWER_PASSES_H
#define TILEWRIGHT_PASSES_LOWER_PASSES_H

#include "mlir/Pass/Pass.h"

namespace tilewright {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/lower/Passes.h.inc"

} // namespace tilewright

#endif
