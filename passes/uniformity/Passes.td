include "mlir/Pass/PassBase.td"

def CheckUniformity : Pass<"tile-check-uniformity", "::tilewright::tile::KernelOp"> {
  let summary = "Refuse work for a whole scope that depends on the thread";
  let description = [{
    All threads of a scope must reach an op on tiles. An atomic on a scalar, and
    whatever the leader does for all, must not depend on `tile.thread_id` at all.
    The index of a team barrier for a warp or a thread must depend on it.
  }];
}

def MarkDivergent : Pass<"tile-mark-divergent", "::tilewright::tile::KernelOp"> {
  let summary = "Decide which threads run a store or a print of scalars";
  let description = [{
    One thread runs it for the whole scope, unless it depends on `tile.thread_id`.
    Then it is marked `tile.in_each_thread`, or `tile.in_each_warp` if it depends
    only on the warp's number.
  }];
}
