// What the rules for mbarriers and for copies share.
#ifndef TILEWRIGHT_PASSES_LOWER_HOPPER_LEADER_H
#define TILEWRIGHT_PASSES_LOWER_HOPPER_LEADER_H

#include "dialect/hopper/Ops.h"
#include "passes/lower/Lowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace tilewright::lower {

/// Emits `body` for one lane of each warp, always the same one. ptxas knows that a single lane is
/// active there, and so takes operands to uniform registers without a loop over the lanes.
void byOneLane(Lowering &b, llvm::function_ref<void()> body);

/// The same, in the scope's first warp only.
void byLeader(Lowering &b, llvm::function_ref<void()> body);

/// Emits `body` for all lanes of that warp.
void byFirstWarp(Lowering &b, llvm::function_ref<void()> body);

/// The shared pointer to element `index` of a plain one-dimensional buffer; both are the kernel's.
Value elementPointer(Lowering &b, Value buffer, Value index);

/// Adds to `entry` what a launch needs to encode the descriptor that is an argument of the kernel.
LogicalResult describeDescriptor(mlir::BlockArgument argument, llvm::json::Object &entry);

/// Makes a pointer argument the address of a descriptor among the kernel's parameters.
void passDescriptorByValue(mlir::LLVM::LLVMFuncOp entry, unsigned index);

} // namespace tilewright::lower

#endif
