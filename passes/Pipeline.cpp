// The named pipelines. Each runs from the source down to its own stage.
#include "passes/Pipeline.h"

#include "passes/ptx/Passes.h"
#include "passes/schedule/Passes.h"
#include "passes/target/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassOptions.h"
#include "mlir/Pass/PassRegistry.h"

using namespace mlir;

namespace tilewright {

namespace {

constexpr StringLiteral kSchedule = R"(
  tile.kernel(
    tile-choose-products,
    tile-stream-loads,
    tile-store-tiles,
    tile-persist-blocks,
    tile-split-roles,
    tile-overlap-products
  )
)";

constexpr StringLiteral kLeanSchedule = R"(
  tile.kernel(
    tile-choose-products,
    tile-stream-loads{most-stages=2},
    tile-split-roles,
    tile-overlap-products
  )
)";

constexpr StringLiteral kToNvgpu = R"(
  tile.kernel(tile-check-sizes, hopper-count-stages),
  tile-infer-layouts,
  tile.kernel(
    tile-locate-constants,
    tile-check-sizes{warn=true},
    tile-expand,
    tile-rematerialize,
    hopper-assign-barriers,
    canonicalize,
    cse,
    hopper-place-descriptors,
    hopper-check-products,
    hopper-expand-rings,
    hopper-complete-copies,
    tile-locate-constants,
    tile-check-sizes,
    tile-allocate-shared,
    tile-plan-conversions,
    tile-insert-barriers
  ),
  tile-lower
)";

constexpr StringLiteral kToNvvm = R"(
  gpu.module(
    convert-nvgpu-to-nvvm,
    tile-lower-to-llvm,
    reconcile-unrealized-casts
  )
)";

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::desc("sm_80, sm_89, sm_90a or sm_100a")};
  Option<int64_t> sharedBudget{*this, "shared-budget", llvm::cl::init(-1),
                               llvm::cl::desc("The most shared memory to use, in bytes")};
  Option<bool> schedule{*this, "schedule", llvm::cl::init(true),
                        llvm::cl::desc("False leaves plain loops as they are written")};
  Option<int64_t> numStages{*this, "num-stages", llvm::cl::init(0),
                            llvm::cl::desc("The stages of each ring; 0 for what fits")};
  Option<int64_t> mostBlocks{*this, "most-blocks", llvm::cl::init(0),
                             llvm::cl::desc("How many blocks should share a multiprocessor")};
  Option<bool> fp8Wgmma{*this, "fp8-wgmma", llvm::cl::desc("Allow wgmma's shorter sums for fp8")};
  Option<bool> fpFusion{*this, "fp-fusion", llvm::cl::init(true),
                        llvm::cl::desc("False rounds each product before it is added")};
  Option<std::string> libdevice{*this, "libdevice", llvm::cl::desc("The path of libdevice.10.bc")};
};

/// The texts in this file are constants, so one that cannot be read is our fault.
void append(OpPassManager &manager, StringRef passes) {
  std::string error;
  llvm::raw_string_ostream stream(error);
  if (failed(parsePassPipeline(passes.trim(), manager, stream)))
    llvm::report_fatal_error("a pipeline of Tilewright's cannot be built: " + Twine(error));
}

/// Gives one name to passes that belong together. They are added one by one, because a pipeline's
/// text would not nest them implicitly, as a flag of tilewright-opt must.
void registerGroup(StringRef name, StringRef summary, const SmallVector<StringRef> &passes) {
  auto build = [=](OpPassManager &manager, StringRef options,
                   function_ref<LogicalResult(const Twine &)> onError) {
    if (!options.empty())
      return onError(name + " takes no options");
    for (StringRef pass : passes) {
      const PassInfo *info = PassInfo::lookup(pass);
      if (!info)
        return onError("the pass " + pass + " is not registered; call registerPasses()");
      if (failed(info->addToPipeline(manager, "", onError)))
        return failure();
    }
    return success();
  };
  registerPassPipeline(name, summary, build,
                       [](function_ref<void(const mlir::detail::PassOptions &)> show) {
                         show(EmptyPipelineOptions());
                       });
}

void toNvgpu(OpPassManager &manager, const PipelineOptions &options) {
  manager.addPass(createSetTarget({options.target, options.sharedBudget}));
  append(manager, "import-triton, tile.kernel(prepare-triton)");
  manager.addPass(createScheduleAndLower(
      {options.schedule, options.numStages, options.mostBlocks, options.fp8Wgmma}));
}

void toNvvm(OpPassManager &manager, const PipelineOptions &options) {
  toNvgpu(manager, options);
  append(manager, kToNvvm);
}

void toPtx(OpPassManager &manager, const PipelineOptions &options) {
  toNvvm(manager, options);
  manager.addPass(createEmitPtx({options.libdevice, options.fpFusion}));
}

} // namespace

void addSchedule(OpPassManager &manager, Effort effort) {
  if (effort == Effort::Products)
    append(manager, "tile.kernel(tile-choose-products)");
  else if (effort != Effort::None)
    append(manager, effort == Effort::Full ? kSchedule : kLeanSchedule);
}

void addLowering(OpPassManager &manager) { append(manager, kToNvgpu); }

void registerPipelines() {
  PassPipelineRegistration<>("tile-schedule", "Give plain loops wgmma, rings and warp roles",
                             [](OpPassManager &manager) { addSchedule(manager, Effort::Full); });
  using Registration = PassPipelineRegistration<PipelineOptions>;
  Registration("tile-to-nvgpu", "Lower a kernel to one thread's program, with nvgpu ops", toNvgpu);
  Registration("tile-to-nvvm", "Lower a kernel to the llvm and nvvm dialects", toNvvm);
  Registration("tile-to-ptx", "Compile a kernel to PTX, in the module's tile.ptx", toPtx);
  registerGroup("tile-infer-layouts", "Give every tile a layout, and keep updates in place right",
                {"tile-assign-layouts", "tile-order-updates"});
  registerGroup("hopper-complete-copies",
                "Check who runs each op, then check and synchronise copies",
                {"tile-check-uniformity", "tile-mark-divergent", "hopper-check-copies",
                 "hopper-synchronize-copies"});
}

} // namespace tilewright
