// The ops of the tile dialect.
#ifndef TILEWRIGHT_DIALECT_TILE_OPS_H
#define TILEWRIGHT_DIALECT_TILE_OPS_H

#include "dialect/tile/Discardable.h"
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

/// The trait `Tile_Renames`.
template <typename Op>
struct Renames : mlir::OpTrait::TraitBase<Op, Renames> {};

} // namespace tilewright::tile

#include "dialect/tile/Enums.h.inc"
#include "dialect/tile/Scope.h.inc"
#define GET_OP_CLASSES
#include "dialect/tile/Ops.h.inc"

namespace tilewright::tile {

/// Checks every tile in the regions of `scope`, down to nested scopes: its type is valid, and its
/// layout spans the scope's warps.
mlir::LogicalResult verifyTilesInScope(WarpScope scope);

/// Checks an op that only relabels elements: with layouts on both tiles, each thread must already
/// hold what it gets. `natural` is a result layout for which that is so, if there is one to name.
mlir::LogicalResult verifyStaysInThread(mlir::Operation *op, ElementMap map, llvm::StringRef which,
                                        llvm::function_ref<mlir::Attribute()> natural);

} // namespace tilewright::tile

#endif
