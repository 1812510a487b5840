include "mlir/Pass/PassBase.td"

def LowerToLLVM : Pass<"tile-lower-to-llvm", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Lower what is left of a thread's program to the llvm and nvvm dialects";
  let description = [{
    Applies upstream's patterns for scf, cf, arith, math and nvvm in one walk,
    which takes a fraction of the time of their separate passes. Math that has no
    instruction becomes a call of libdevice.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
                           "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"];
}
