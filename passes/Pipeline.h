// What a tool or a host program calls to get Tilewright's dialects, passes and pipelines.
#ifndef TILEWRIGHT_PASSES_PIPELINE_H
#define TILEWRIGHT_PASSES_PIPELINE_H

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace tilewright {

/// Adds our dialects, and the upstream dialects and extensions that our passes need.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers our passes and pipelines, and the upstream passes in them. Safe to call again.
void registerPasses();

/// The part of `registerPasses` that adds the pipelines, such as tile-to-ptx.
void registerPipelines();

/// How much of a schedule a kernel gets. `Lean` takes less shared memory than `Full`.
enum class Effort { None, Products, Lean, Full };

/// The two halves of tile-schedule-and-lower.
void addSchedule(mlir::OpPassManager &manager, Effort effort);
void addLowering(mlir::OpPassManager &manager);

} // namespace tilewright

#endif
