include "mlir/Pass/PassBase.td"

def AssignBarriers : Pass<"hopper-assign-barriers", "::tilewright::tile::KernelOp"> {
  let summary = "Give out the block's 16 named barriers, and count their threads";
  let description = [{
    Barrier 0 joins the whole block. Each copy of a role of several warps takes
    one, as does each `hopper.named_barrier` and each member of a `hopper.turns`.
    Disabled rings, and barriers that nothing uses, are removed.
  }];
}

def CheckProducts : Pass<"hopper-check-products", "::tilewright::tile::KernelOp"> {
  let summary = "Refuse to read an accumulator that no wait has returned";
  let description = [{
    Follows the result of each `hopper.wgmma` through loops and branches. It may
    reach only another product's accumulator, or a `hopper.wgmma_wait`. A product
    with an accumulator and an unused result is refused.

    A product also goes on reading the registers of a tile `a`. If a loop or a
    branch may overwrite them before the product has ended, the tile becomes an
    operand of the product's wait. Where that is not possible, this adds a wait.
  }];
}
