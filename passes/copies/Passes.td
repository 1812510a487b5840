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
  let summary = "Add the synchronisation that copies need at the start and at the end";
  let description = [{
    Joins the cluster after the mbarriers that it shares are set up, and before the
    kernel ends. Ends each scope with a wait for stores that may still be reading.
    Refuses a wait that straight-line code shows to expect the wrong bytes.
  }];
}
