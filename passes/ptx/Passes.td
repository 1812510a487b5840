include "mlir/Pass/PassBase.td"

def EmitPtx : Pass<"tile-emit-ptx", "::mlir::ModuleOp"> {
  let summary = "Run LLVM's NVPTX back end";
  let description = [{
    Replaces the `gpu.module` by the module's `tile.ptx` attribute. The PTX has
    line information, which does not change the code that ptxas makes of it.
  }];
  let options = [Option<"libdevice", "libdevice", "std::string", "",
                        "The path of libdevice.10.bc, for kernels that call it">,
                 Option<"fusesFloats", "fp-fusion", "bool", "true",
                        "False rounds each product before it is added">];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"];
}
