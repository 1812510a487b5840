// The ops and types of Triton's dialects.
#ifndef TILEWRIGHT_DIALECT_TRITON_OPS_H
#define TILEWRIGHT_DIALECT_TRITON_OPS_H

#include "dialect/tile/Types.h"
#include "dialect/triton/Dialects.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialect/triton/Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/triton/Types.h.inc"

namespace tilewright::triton {

/// What loading through a pointer or a tensor of pointers gives. Any other type stays.
mlir::Type pointeesOf(mlir::Type pointers);

} // namespace tilewright::triton

#define GET_OP_CLASSES
#include "dialect/triton/CoreOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/triton/GpuOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/triton/NvidiaOps.h.inc"

#endif
