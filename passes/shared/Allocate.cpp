#include "dialect/hopper/Ops.h"
#include "passes/analysis/Placement.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_ALLOCATESHARED
#include "passes/shared/Passes.h.inc"

/// An allocation has one address, so the buffers of two iterations of a loop cannot both be alive.
static LogicalResult checkLoops(tile::KernelOp kernel, const BufferAnalysis &buffers) {
  WalkResult result = kernel.walk([&](LoopLikeOpInterface loop) {
    for (Value carried : loop.getRegionIterArgs())
      for (unsigned root : buffers.rootsOf(carried)) {
        Operation *allocation = buffers.allocations()[root].op;
        if (!loop->isAncestor(allocation))
          continue;
        InFlightDiagnostic error =
            allocation->emitError()
            << "this buffer is carried into the loop's next iteration, which allocates it again";
        error.attachNote(loop.getLoc())
            << "allocate it before the loop with two slots, and use them in turn";
        return WalkResult::interrupt();
      }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult placeBuffers(tile::KernelOp kernel, const BufferAnalysis &buffers) {
  // The most aligned go first, so that little is lost to padding.
  SmallVector<Allocation> order(buffers.allocations());
  llvm::stable_sort(order, [](const Allocation &a, const Allocation &b) {
    return std::tie(a.alignment, a.bytes) > std::tie(b.alignment, b.bytes);
  });
  SmallVector<Reservation> taken;
  for (const Allocation &buffer : order) {
    auto ranges = freeRanges(taken, buffer.lifetime, buffer.alignment, INT64_MAX / 2);
    auto *fit = llvm::find_if(ranges, [&](auto range) { return range.second >= buffer.bytes; });
    taken.push_back({fit->first, buffer.lifetime.first ? buffer.bytes : 0, buffer.lifetime});
  }

  auto end = [](const Reservation &each) { return each.offset + each.bytes; };
  int64_t limit = Target::of(kernel).sharedBytes;
  const Reservation *highest = llvm::max_element(
      taken, [&](const Reservation &a, const Reservation &b) { return end(a) < end(b); });
  if (highest != taken.end() && end(*highest) > limit) {
    InFlightDiagnostic error =
        order[highest - taken.begin()].op->emitError()
        << "the buffers in use here need " << end(*highest)
        << " bytes of shared memory, but a block "
        << "may use " << limit
        << "; use smaller tiles or fewer slots, or end a buffer's use sooner";
    noteAllocations(error, buffers.allocations(), highest->lifetime);
    return error;
  }
  for (auto [buffer, reservation] : llvm::zip(order, taken)) {
    if (int64_t copies = hopper::copiesOf(buffer.lifetime.scope); copies > 1)
      placeCopies(buffer.op, reservation.offset, reservation.bytes / copies);
    else
      place(buffer.op, reservation.offset, reservation.bytes);
  }
  return success();
}

namespace {
struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    BufferAnalysis buffers(getOperation());
    if (failed(checkLoops(getOperation(), buffers)) ||
        failed(placeBuffers(getOperation(), buffers)))
      signalPassFailure();
  }
};
} // namespace

} // namespace tilewright
