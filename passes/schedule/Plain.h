// What all the scheduler's passes ask about a plain kernel, and how they report what they decide.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_PLAIN_H
#define TILEWRIGHT_PASSES_SCHEDULE_PLAIN_H

#include "dialect/hopper/Ops.h"

namespace tilewright::schedule {

/// Records a decision for `explain()`, under the heading `kind`, at the line of `op`.
void remark(mlir::Operation *op, llvm::StringRef kind, const llvm::Twine &text);

/// "the store at line 12"
std::string nameOf(mlir::Operation *op);

template <typename... Ops>
bool contains(mlir::Operation *op) {
  auto find = [](mlir::Operation *each) {
    return mlir::isa<Ops...>(each) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
  };
  return op->walk(find).wasInterrupted();
}

/// An op of the hopper dialect, by which the author has scheduled the kernel; or null.
mlir::Operation *findExplicit(tile::KernelOp kernel);

/// An op by which blocks may wait for each other, or null. All of them must then fit on the GPU
/// together, so the kernel must not take more warps or shared memory than its author counted on.
mlir::Operation *findWaitForBlocks(tile::KernelOp kernel);

/// The tiles whose layouts the author has decided, directly or through the tiles that they use.
llvm::DenseSet<mlir::Value> findPinned(tile::KernelOp kernel);

/// Whether `op` is a product on the tensor cores.
bool isProduct(mlir::Operation *op);

/// Whether `value` is computed from the result of a product. With `within`, only ops there count.
bool followsProduct(mlir::Value value, mlir::Block *within = nullptr);

/// The nearest loop around `op`, or null.
mlir::Operation *loopAround(mlir::Operation *op);

/// The tile that `tile` transposes, or itself; and whether the two differ.
std::pair<mlir::Value, bool> withoutTransposes(mlir::Value tile);

/// The buffer of which `buffer` is a view, or itself.
mlir::Value withoutViews(mlir::Value buffer);

/// A matrix in shared memory that is contiguous along `dim`, with the widest swizzle that fits.
tile::SharedType bufferFor(mlir::Type tile, unsigned dim);

/// The type of a matrix's transposed view, and that view.
tile::SharedType transposed(tile::SharedType buffer);
mlir::Value transposeBuffer(mlir::OpBuilder &b, mlir::Location loc, mlir::Value buffer);

int64_t bytesOf(mlir::Type tile);

/// An estimate of the registers that a thread needs in the busiest loop under `op`.
int64_t registersNeeded(mlir::Operation *op);

/// The most registers that one instruction of a wgmma with this result takes. ptxas refuses a
/// kernel whose threads start with fewer, whatever their role's budget is.
int64_t registersOfInstruction(mlir::RankedTensorType result, int64_t warps);

/// The same for the kernel's widest wgmma; 0 if it has none.
int64_t registersOfInstruction(tile::KernelOp kernel);

/// What each thread can start with, in a block of so many warps.
int64_t registersAtEntry(int64_t warps);

/// The most shared memory that the kernel's buffers hold at once.
int64_t peakSharedBytes(tile::KernelOp kernel, llvm::function_ref<bool(mlir::Operation *)> counts);

/// The same once there are rings, which a producer role keeps alive throughout.
int64_t sharedBytesWithRings(tile::KernelOp kernel);

/// The kernel's first op that does not allocate or set up a ring, or prefetch a descriptor.
mlir::Operation *firstAfterSetup(tile::KernelOp kernel);

/// False if so many blocks leave no registers for the warps of their producers.
bool hasRoomForProducer(tile::KernelOp kernel);

/// How many blocks should share a multiprocessor: the most whose share of its shared memory `fits`.
/// One warpgroup leaves the tensor cores idle whenever it does anything else, so that is two unless
/// the kernel says otherwise.
int64_t blocksWanted(tile::KernelOp kernel, llvm::function_ref<bool(int64_t bytes)> fits);

} // namespace tilewright::schedule

#endif
