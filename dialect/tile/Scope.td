#ifndef TILEWRIGHT_TILE_SCOPE_TD
#define TILEWRIGHT_TILE_SCOPE_TD

include "mlir/IR/OpBase.td"

def Tile_WarpScope : OpInterface<"WarpScope"> {
  let cppNamespace = "::tilewright::tile";
  let description = [{
    An op whose regions run on a range of the block's warps. Layouts, thread
    numbers, scratch memory and barriers inside it involve only those warps.
    Its verifier calls `verifyTilesInScope`.
  }];
  let methods = [
    InterfaceMethod<"The block's warp at which the scope starts.", "int64_t", "getScopeFirstWarp">,
    InterfaceMethod<"The number of warps.", "int64_t", "getScopeWarps">,
    InterfaceMethod<"The hardware barrier that joins them.", "int64_t", "getScopeBarrier">];
}

#endif
