// What a tool or a host program calls to get Tilewright's dialects, passes and pipelines.
#ifndef TILEWRIGHT_PASSES_PIPELINE_H
#define TILEWRIGHT_PASSES_PIPELINE_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace tilewright {

/// Adds our dialects, and the upstream dialects and extensions that our passes need.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers our passes and pipelines, and the upstream passes in them. Safe to call again.
void registerPasses();

/// The part of `registerPasses` that adds the pipelines, such as tile-to-ptx.
void registerPipelines();

} // namespace tilewright

#endif
