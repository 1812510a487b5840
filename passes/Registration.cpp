#include "dialect/hopper/Ops.h"
#include "passes/Pipeline.h"
#include "passes/copies/Passes.h"
#include "passes/expand/Passes.h"
#include "passes/import/Passes.h"
#include "passes/infer/Passes.h"
#include "passes/lower/Passes.h"
#include "passes/nvvm/Passes.h"
#include "passes/plan/Passes.h"
#include "passes/ptx/Passes.h"
#include "passes/rematerialize/Passes.h"
#include "passes/roles/Passes.h"
#include "passes/schedule/Passes.h"
#include "passes/shared/Passes.h"
#include "passes/target/Passes.h"
#include "passes/uniformity/Passes.h"

#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

using namespace mlir;

namespace tilewright {

void registerDialects(DialectRegistry &registry) {
  registry.insert<tile::TileDialect, hopper::HopperDialect>();
  registerTritonDialects(registry);
  registry.insert<arith::ArithDialect, math::MathDialect, scf::SCFDialect>();
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

void registerPasses() {
  static std::once_flag once;
  std::call_once(once, [] {
    registerTransformsPasses();
    registerPass([] { return createConvertNVGPUToNVVMPass(); });
    registerPass([] { return createReconcileUnrealizedCastsPass(); });
    register_expand_Passes();
    register_copies_Passes();
    register_import_Passes();
    register_infer_Passes();
    register_lower_Passes();
    register_nvvm_Passes();
    register_plan_Passes();
    register_ptx_Passes();
    register_rematerialize_Passes();
    register_roles_Passes();
    register_schedule_Passes();
    register_shared_Passes();
    register_target_Passes();
    register_uniformity_Passes();
    registerPipelines();
  });
}

} // namespace tilewright
