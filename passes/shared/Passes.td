include "mlir/Pass/PassBase.td"

def AllocateShared : Pass<"tile-allocate-shared", "::tilewright::tile::KernelOp"> {
  let summary = "Give each shared buffer its address";
  let description = [{
    Buffers that are never in use at the same time share memory. Each allocation
    gets a `tile.offset`, and the kernel a `tile.shared_bytes`.
  }];
}

def InsertBarriers : Pass<"tile-insert-barriers", "::tilewright::tile::KernelOp"> {
  let summary = "Order the accesses to shared memory that could race";
  let description = [{
    Follows the accesses that no barrier has yet ordered through branches and
    around loops, and puts a `tile.barrier` before an op that conflicts with one
    of them. Where the layouts show that the data stays in its warp, the barrier
    is the warp's; where it stays in its thread, there is none. A barrier that only
    accesses from before a loop call for goes before the loop.

    An asynchronous access counts from the wait that ends it. Ordinary writes that
    TMA or wgmma may meet get a `hopper.fence` before the next barrier or arrival.
  }];
}
