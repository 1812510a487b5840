// Tries schedules from the best to none, so that scheduling never keeps a kernel from compiling.
#include "passes/Pipeline.h"
#include "passes/schedule/Passes.h"
#include "passes/schedule/Plain.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_SCHEDULEANDLOWER
#include "passes/schedule/Passes.h.inc"

namespace {

OpPassManager pipelineFor(Effort effort) {
  OpPassManager manager(ModuleOp::getOperationName());
  addSchedule(manager, effort);
  addLowering(manager);
  return manager;
}

/// The efforts that are worth trying, before none.
SmallVector<Effort, 3> effortsFor(tile::KernelOp kernel) {
  bool hasPlainDot = false, takesBuffers = false;
  kernel.walk([&](Operation *op) {
    hasPlainDot |= isa<tile::DotOp>(op) && !tile::hasLayout(op->getResultTypes()[0]);
    takesBuffers |= op->hasAttr(tile::kBufferOperand);
  });
  if (kernel->hasAttr(tile::kUnscheduled) || !hasPlainDot)
    return {};
  if (Operation *own = schedule::findExplicit(kernel)) {
    schedule::remark(own, "schedule",
                     "none, because this belongs to the explicit layer or to a team; do without "
                     "it, or write the pipeline and the roles yourself");
    return SmallVector<Effort, 3>(takesBuffers, Effort::Products);
  }
  if (Operation *wait = schedule::findWaitForBlocks(kernel)) {
    schedule::remark(
        wait, "schedule",
        "none, because blocks may wait for each other here, and so must all fit on the "
        "GPU; write the pipeline and the roles yourself");
    return {};
  }
  return {Effort::Full, Effort::Lean};
}

struct ScheduleAndLower : impl::ScheduleAndLowerBase<ScheduleAndLower> {
  using ScheduleAndLowerBase::ScheduleAndLowerBase;

  void getDependentDialects(DialectRegistry &registry) const override {
    pipelineFor(Effort::Full).getDependentDialects(registry);
  }

  void runOnOperation() override {
    auto kernels = llvm::to_vector(getOperation().getOps<tile::KernelOp>());
    if (kernels.size() == 1) {
      applyOptions(kernels.front());
      for (Effort effort : effortsFor(kernels.front()))
        if (succeeded(attempt(effort)))
          return;
    }
    OpPassManager plain = pipelineFor(Effort::None);
    if (failed(runPipeline(plain, getOperation())))
      signalPassFailure();
  }

private:
  void applyOptions(tile::KernelOp kernel) {
    Builder b(kernel);
    if (!schedules)
      kernel->setAttr(tile::kUnscheduled, b.getUnitAttr());
    if (numStages > 0)
      kernel->setAttr(tile::kNumStages, b.getI64IntegerAttr(numStages));
    if (mostBlocks > 0)
      kernel->setAttr(tile::kMostBlocks, b.getI64IntegerAttr(mostBlocks));
    if (fp8Wgmma)
      kernel->setAttr(tile::kFp8Wgmma, b.getUnitAttr());
  }

  /// If it fails, the module is as before, but for a remark that says why.
  LogicalResult attempt(Effort effort) {
    ModuleOp module = getOperation();
    OwningOpRef<ModuleOp> saved = module.clone();
    std::string error;
    ScopedDiagnosticHandler handler(&getContext(), [&](Diagnostic &diagnostic) {
      bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
      if (isError && error.empty())
        error = diagnostic.str();
      return success(isError);
    });
    OpPassManager manager = pipelineFor(effort);
    if (succeeded(runPipeline(manager, module)))
      return success();
    module.getBodyRegion().takeBody(saved->getBodyRegion());
    module->setAttrs(saved.get()->getAttrDictionary());
    schedule::remark(*module.getOps<tile::KernelOp>().begin(), "schedule",
                     Twine(effort == Effort::Full ? "the fastest one" : "a lean one") +
                         " was given up, because " + error);
    return failure();
  }
};

} // namespace
} // namespace tilewright
