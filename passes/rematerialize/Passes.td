include "mlir/Pass/PassBase.td"

def Rematerialize : Pass<"tile-rematerialize", "::tilewright::tile::KernelOp"> {
  let summary = "Recompute index tiles in the layout that they are converted to";
  let description = [{
    A tile of integers, pointers or masks that comes from ranges and scalars alone
    is computed again instead of being moved. A conversion of loaded data stays.
  }];
}
