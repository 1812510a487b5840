include "mlir/Pass/PassBase.td"

def LowerTiles : Pass<"tile-lower", "::mlir::ModuleOp"> {
  let summary = "Turn a kernel on whole tiles into one thread's program";
  let description = [{
    Replaces the `tile.kernel` by a `gpu.module` with one `llvm.func`, in the
    nvgpu, nvvm, llvm, scf, arith and math dialects. What a launch and `explain`
    need to know goes to the module's `tile.info` attribute, as JSON.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::nvgpu::NVGPUDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect"];
}
