// Functions and constants outside the kernel's own code.
#ifndef TILEWRIGHT_PASSES_LOWER_CALLS_H
#define TILEWRIGHT_PASSES_LOWER_CALLS_H

#include "passes/lower/Emitter.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace tilewright::lower {

/// The external function `name`. If it was declared before, it keeps its earlier type.
mlir::LLVM::LLVMFuncOp declareFunction(Emitter &b, llvm::StringRef name,
                                       mlir::LLVM::LLVMFunctionType type);

/// A generic pointer to `text`, ended by a zero byte.
Value stringConstant(Emitter &b, llvm::StringRef text);

/// A generic pointer to room for one value of `type` in the thread's stack frame.
Value stackSlot(Emitter &b, Type type);

} // namespace tilewright::lower

#endif
