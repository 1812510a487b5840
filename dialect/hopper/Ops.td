#ifndef TILEWRIGHT_HOPPER_OPS_TD
#define TILEWRIGHT_HOPPER_OPS_TD

include "dialect/hopper/Enums.td"
include "dialect/hopper/Types.td"
include "dialect/tile/Enums.td"
include "dialect/tile/Scope.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

include "dialect/hopper/BarrierOps.td"
include "dialect/hopper/CopyOps.td"
include "dialect/hopper/RingOps.td"
include "dialect/hopper/RoleOps.td"
include "dialect/hopper/TeamOps.td"
include "dialect/hopper/WgmmaOps.td"

#endif
