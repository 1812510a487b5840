// The ops of the tile dialect.
#ifndef TILEWRIGHT_DIALECT_TILE_OPS_H
#define TILEWRIGHT_DIALECT_TILE_OPS_H

#include "dialect/tile/Types.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

namespace tilewright::tile {

struct GlobalMemory : mlir::SideEffects::Resource::Base<GlobalMemory> {
  llvm::StringRef getName() final { return "global memory"; }
};

/// Allocation and hazard analysis see every op that declares an effect on this resource.
struct SharedMemory : mlir::SideEffects::Resource::Base<SharedMemory> {
  llvm::StringRef getName() final { return "shared memory"; }
};

} // namespace tilewright::tile

#include "dialect/tile/Enums.h.inc"
#include "dialect/tile/Scope.h.inc"
#define GET_OP_CLASSES
#include "dialect/tile/Ops.h.inc"

namespace tilewright::tile {

/// These mark a store or a print of scalars that each thread, or each warp, does for itself.
constexpr llvm::StringLiteral kInEachThread = "tile.in_each_thread",
                              kInEachWarp = "tile.in_each_warp";

/// Marks an `scf.if` whose else region runs so rarely that its speed does not matter.
constexpr llvm::StringLiteral kLikely = "tile.likely";

/// Marks a `tile.shared_load` that stands for its buffer as the operand of a `tile.dot`.
constexpr llvm::StringLiteral kBufferOperand = "tile.buffer_operand";

/// The scheduler's options, on a kernel.
constexpr llvm::StringLiteral kSchedule = "tile.schedule", kNumStages = "tile.num_stages",
                              kFp8Wgmma = "tile.fp8_wgmma";

/// What the scheduler leaves for the host: on a kernel, its decisions and the pairs of arrays that
/// must not overlap; on an argument, how the launch derives it from the others.
constexpr llvm::StringLiteral kRemarks = "tile.remarks", kDisjoint = "tile.disjoint",
                              kDerived = "tile.derived";

/// Checks every tile in the regions of `scope`, down to nested scopes: its type is valid, and its
/// layout spans the scope's warps.
mlir::LogicalResult verifyTilesInScope(WarpScope scope);

/// Checks an op that only relabels elements: with layouts on both tiles, each thread must already
/// hold what it gets. `natural` is a result layout for which that is so, if there is one to name.
mlir::LogicalResult verifyStaysInThread(mlir::Operation *op, ElementMap map, llvm::StringRef which,
                                        llvm::function_ref<mlir::Attribute()> natural);

} // namespace tilewright::tile

#endif
