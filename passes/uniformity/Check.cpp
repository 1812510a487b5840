// Which calls all threads of a scope must make alike, and which must tell the threads apart.
#include "passes/analysis/ControlFlow.h"
#include "passes/analysis/Uniformity.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKUNIFORMITY
#include "passes/uniformity/Passes.h.inc"

using hopper::TeamGroup;

static bool isLeadersWork(Operation *op) {
  if (auto arrive = dyn_cast<hopper::BarrierArriveOp>(op))
    return arrive.getBy() == hopper::Party::Leader || arrive.getBy() == hopper::Party::Scope;
  return op->hasTrait<hopper::OncePerScope>();
}

/// The leader acts for its whole scope, so what other threads would have done is lost.
static LogicalResult checkLeadersWork(Operation *op, const Divergence &divergence) {
  bool isSteered = divergence.isSteered(op);
  if (!isSteered && !divergence.hasVaryingOperand(op))
    return success();
  return op->emitError() << "one thread does this for all, but "
                         << (isSteered ? "whether it runs depends" : "its arguments depend")
                         << " on the warp or the lane; let all threads make the same call, or give "
                            "the warps roles of their own";
}

/// A tile is spread over all threads of its scope, so they must agree on it.
static LogicalResult checkTileWork(Operation *op, const Divergence &divergence) {
  bool hasTile = !isOnScalars(op) || llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  if (!hasTile || controlFlowOf(op) || op->hasTrait<OpTrait::ConstantLike>())
    return success();
  if (divergence.isSteered(op))
    return op->emitError()
           << "all threads hold parts of this tile, but whether this runs depends on "
              "the warp or the lane; move it out of the branch or loop and use a "
              "mask, or give the warps roles of their own";
  auto splat = dyn_cast<tile::SplatOp>(op);
  if (splat && isa<LLVM::LLVMPointerType>(splat.getSource().getType()) &&
      divergence.hasVaryingOperand(op))
    return op->emitError()
           << "all threads hold parts of this tile, but where it starts depends on "
              "the warp or the lane; use one tile with a row for each warp, or give "
              "the warps roles of their own";
  return success();
}

/// One thread writes a scalar to a buffer for all, and any access may need all to meet before it.
static LogicalResult checkBufferElement(Operation *op, const Divergence &divergence) {
  bool writes = isa<tile::SharedScatterOp, tile::SharedAtomicOp, tile::SharedAtomicCasOp>(op);
  if ((!writes && !isa<tile::SharedGatherOp>(op)) || !isOnScalars(op) ||
      !(writes ? divergence.affects(op) : divergence.isSteered(op)))
    return success();
  return op->emitError() << "all threads " << (writes ? "write" : "read")
                         << " an element of a buffer together, but this depends on the warp or the "
                            "lane; let all threads make the same call, or use a tile of positions "
                            "and a mask";
}

/// Groups that run together need barriers of their own.
static LogicalResult checkOwnIndex(hopper::TeamOpenOp open, const Divergence &divergence) {
  TeamGroup group = open.getOpened().getType().getGroup();
  bool isAlone =
      group == TeamGroup::Scope ||
      (group == TeamGroup::Warp && open->getParentOfType<tile::WarpScope>().getScopeWarps() == 1);
  if (isAlone || divergence.affects(open))
    return success();
  return open.emitError() << "every " << stringifyEnum(group)
                          << " here opens the barrier of the same index; give each its own, from "
                             "the warp's or the lane's number, or let them all be one group";
}

static LogicalResult checkUniformity(tile::KernelOp kernel) {
  Divergence divergence(kernel, /*throughPtx=*/false), threads(kernel, /*throughPtx=*/true),
      sureLanes(kernel, /*throughPtx=*/false, /*withinWarps=*/true);
  bool hasPtx = false;
  kernel.walk([&](tile::InlinePtxOp) { hasPtx = true; });
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    if (isLeadersWork(op))
      return checkLeadersWork(op, divergence);
    if (isa<tile::AtomicRmwOp, tile::AtomicCasOp>(op) && isOnScalars(op) && threads.affects(op))
      return op->emitError() << "an atomic on a scalar runs once for all threads, but this "
                                "depends on the warp or the lane; let all threads make the same "
                                "call, or use a tile of pointers and a mask";
    if (failed(checkBufferElement(op, threads)))
      return failure();
    auto scope = op->getParentOfType<tile::WarpScope>();
    if (scope && failed(checkTileWork(op, scope.getScopeWarps() == 1 ? sureLanes : divergence)))
      return failure();
    if (teamGroupOf(op) == TeamGroup::Scope && divergence.isSteered(op))
      return op->emitError() << "all threads of the barrier's group must get here, but that "
                                "depends on the warp or the lane; move it out of the branch or "
                                "loop, or open the barrier for a warp or a thread";
    auto open = dyn_cast<hopper::TeamOpenOp>(op);
    return open && !hasPtx ? checkOwnIndex(open, divergence) : success();
  });
  return failure(result.wasInterrupted());
}

namespace {
struct CheckUniformity : impl::CheckUniformityBase<CheckUniformity> {
  void runOnOperation() override {
    if (failed(checkUniformity(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace tilewright
