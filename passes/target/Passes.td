include "mlir/Pass/PassBase.td"

def SetTarget : Pass<"tile-set-target", "::mlir::ModuleOp"> {
  let summary = "Choose the GPU to compile for";
  let description = [{
    Records the options in the module's `tile.target` and `tile.shared_budget`
    attributes, where later passes read them. An option that is not given leaves
    its attribute as it is.
  }];
  let options = [
    Option<"target", "target", "std::string", "", "sm_80, sm_89, sm_90a (the default) or sm_100a">,
    Option<"sharedBudget", "shared-budget", "int64_t", "-1",
           "The most shared memory that the kernel may use, in bytes">];
}
