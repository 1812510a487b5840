include "mlir/Pass/PassBase.td"

def ExpandRings : Pass<"hopper-expand-rings", "::tilewright::tile::KernelOp"> {
  let summary = "Turn rings of stages into mbarrier ops, and derive their counts";
  let description = [{
    Each warp that consumes a stage arrives once. A producer that only issues TMA,
    bulk copies and scalars waits and arrives by its leader, and the bytes that it
    expects ride on that arrival. Any other producer arrives by warp.
  }];
}

def CompleteCopies : Pass<"hopper-complete-copies", "::tilewright::tile::KernelOp"> {
  let summary = "Add the synchronisation that copies need beside their own waits";
  let description = [{
    Joins the cluster after the mbarriers that it shares are set up, and before the
    kernel ends. Ends each scope with a wait for stores that may still be reading,
    and waits for them before a loop makes their buffer anew. Puts a proxy fence between
    ordinary reads and the arrival that frees their buffer for TMA, and
    invalidates mbarriers before they are set up again.

    Refuses a wait that straight-line code shows to expect the wrong bytes, work for a
    whole scope that depends on `tile.thread_id`, and a team barrier of a warp or a
    thread that does not. A store or a print of scalars that depends on it is marked
    `tile.in_each_thread` or `tile.in_each_warp`.
  }];
}
