include "mlir/Pass/PassBase.td"

def LocateConstants : Pass<"tile-locate-constants", "::tilewright::tile::KernelOp"> {
  let summary = "Give a constant that has lost its location that of a user";
  let description = [{
    `-canonicalize` drops the location of a constant that it moves. After this
    pass, an error about such a constant names a line that uses it.
  }];
}

def CheckTileSizes : Pass<"tile-check-sizes", "::tilewright::tile::KernelOp"> {
  let summary = "Refuse tiles that are far too large for registers";
  let description = [{
    A thread may hold at most 1024 elements of one tile. It has 255 registers, so
    tiles near that limit spill, which ptxas reports. All ops together may
    compute 2^21 elements in a thread. A tile with no layout yet counts as
    spread evenly.

    With `warn`, the first tile that would stall ptxas gets a warning: one with
    over 512 elements in a thread, or with over 128 that padding would halve.
  }];
  let options = [Option<"warn", "warn", "bool", "false", "Warn of a tile that would stall ptxas">];
}

def PlanConversions : Pass<"tile-plan-conversions", "::tilewright::tile::KernelOp"> {
  let summary = "Choose and prove a route for each conversion, and place its scratch";
  let description = [{
    Runs after `tile-allocate-shared`. Each conversion's budget is the largest
    range of shared memory that the buffers in use leave free. If `max_registers`
    lets several blocks share a multiprocessor, it keeps to one block's share,
    unless the buffers leave too little of that. The checker then runs the plan.
    The op gets its `tile.route`, and the `budget` and `tile.offset` of its
    scratch.
  }];
}
