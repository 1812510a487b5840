include "mlir/Pass/PassBase.td"

def ExpandRings : Pass<"hopper-expand-rings", "::tilewright::tile::KernelOp"> {
  let summary = "Turn rings of stages into mbarrier ops, and derive their counts";
  let description = [{
    Each warp that consumes a stage arrives once. A producer that only issues TMA,
    bulk copies and scalars waits and arrives by its leader, and the bytes that it
    expects ride on that arrival. Any other producer arrives by warp.
  }];
}

def PlaceDescriptors : Pass<"hopper-place-descriptors", "::tilewright::tile::KernelOp"> {
  let summary = "Give memory to the descriptors that a kernel makes";
  let description = [{
    Moves each `hopper.make_descriptor` out of the loops that do not change it,
    merges equal ones, and turns the rest into `hopper.write_descriptor`. Each has
    a slot of 128 bytes in global memory for every block, and one more for each
    earlier result that a loop may still hold. The kernel gets a last argument for
    that memory, which the launch supplies.
  }];
}

def CheckCopies : Pass<"hopper-check-copies", "::tilewright::tile::KernelOp"> {
  let summary = "Refuse copies and waits that are sure to fault or to hang";
  let description = [{
    These are a wait that straight-line code shows to expect the wrong arrivals or
    bytes, a copy that starts off a multiple of 16 bytes, and a cluster that cannot
    be launched. Where only the alignment of an argument decides, that argument
    gets a `tile.divisibility`, which the launch checks.
  }];
}

def SynchronizeCopies : Pass<"hopper-synchronize-copies", "::tilewright::tile::KernelOp"> {
  let summary = "Add the synchronisation that copies need beside their own waits";
  let description = [{
    Joins the cluster after the mbarriers that it shares are set up, and before the
    kernel ends. Ends each scope with a wait for stores that may still be reading,
    and waits for them before a loop makes their buffer anew. Puts a proxy fence between
    ordinary reads and the arrival that frees their buffer for TMA, and
    invalidates mbarriers before they are set up again.

    The pipeline `hopper-complete-copies` runs `tile-check-uniformity`,
    `tile-mark-divergent`, `hopper-check-copies` and then this pass.
  }];
}
