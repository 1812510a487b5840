#ifndef TILEWRIGHT_TILE_OPS_TD
#define TILEWRIGHT_TILE_OPS_TD

include "dialect/tile/Enums.td"
include "dialect/tile/Scope.td"
include "dialect/tile/Types.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"

def Tile_GlobalMemory : Resource<"::tilewright::tile::GlobalMemory">;
def Tile_SharedMemory : Resource<"::tilewright::tile::SharedMemory">;

include "dialect/tile/ops/KernelOps.td"
include "dialect/tile/ops/ShapeOps.td"
include "dialect/tile/ops/GlobalOps.td"
include "dialect/tile/ops/SharedOps.td"
include "dialect/tile/ops/CombineOps.td"
include "dialect/tile/ops/SortOps.td"
include "dialect/tile/ops/PieceOps.td"
include "dialect/tile/ops/PackedOps.td"
include "dialect/tile/ops/AtomicOps.td"
include "dialect/tile/ops/IndexedOps.td"
include "dialect/tile/ops/MathOps.td"
include "dialect/tile/ops/RandomOps.td"
include "dialect/tile/ops/DeviceOps.td"

#endif
