// Hides what a value is from ptxas.
#ifndef TILEWRIGHT_PASSES_LOWER_OPAQUE_H
#define TILEWRIGHT_PASSES_LOWER_OPAQUE_H

#include "passes/lower/Emitter.h"

namespace tilewright::lower {

/// The same i32, in a form that ptxas must keep in one register of each thread.
inline Value opaque(Emitter &b, Value word) {
  Ptx zero{"{ .reg .b32 below, above; mov.u32 below, %lanemask_lt; mov.u32 above, %lanemask_gt; "
           "and.b32 $0, below, above; }",
           {b.getI32Type()}};
  zero.pure = true;
  return b.binary<mlir::arith::XOrIOp>(word, b.ptx(zero).front());
}

} // namespace tilewright::lower

#endif
