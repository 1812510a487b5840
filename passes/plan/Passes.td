include "mlir/Pass/PassBase.td"

def CheckTileSizes : Pass<"tile-check-sizes", "::tilewright::tile::KernelOp"> {
  let summary = "Refuse tiles that are far too large for registers";
  let description = [{
    A thread may hold at most 1024 elements of one tile. It has 255 registers, so
    tiles near that limit spill, which ptxas reports.
  }];
}

def PlanConversions : Pass<"tile-plan-conversions", "::tilewright::tile::KernelOp"> {
  let summary = "Choose and prove a route for each conversion, and place its scratch";
  let description = [{
    Runs after `tile-allocate-shared`. Each conversion's budget is the largest
    range of shared memory that the buffers in use leave free. The checker then
    runs the plan. The op gets its `tile.route`, and the `budget` and
    `tile.offset` of its scratch.
  }];
}
