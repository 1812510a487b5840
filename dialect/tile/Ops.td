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

include "dialect/tile/KernelOps.td"
include "dialect/tile/ShapeOps.td"
include "dialect/tile/GlobalOps.td"
include "dialect/tile/SharedOps.td"
include "dialect/tile/CombineOps.td"
include "dialect/tile/PieceOps.td"
include "dialect/tile/AtomicOps.td"
include "dialect/tile/MathOps.td"
include "dialect/tile/DeviceOps.td"

#endif
