// Which calls all threads of a scope must make alike, and which must tell the threads apart.
#include "passes/analysis/ControlFlow.h"
#include "passes/copies/Checks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright {

using hopper::TeamGroup;

static bool isLeadersWork(Operation *op) {
  if (auto arrive = dyn_cast<hopper::BarrierArriveOp>(op))
    return arrive.getBy() == hopper::Party::Leader || arrive.getBy() == hopper::Party::Scope;
  return op->hasTrait<hopper::OncePerScope>();
}

/// The group of the team's barrier that an op opens or uses, if it does.
static std::optional<TeamGroup> teamGroupOf(Operation *op) {
  if (!isa_and_present<hopper::HopperDialect>(op->getDialect()))
    return std::nullopt;
  for (TypeRange types : {TypeRange(op->getOperands()), TypeRange(op->getResults())})
    for (Type type : types)
      if (auto barrier = dyn_cast<hopper::TeamBarrierType>(type))
        return barrier.getGroup();
  return std::nullopt;
}

static bool dropsTheLane(OpOperand &use) {
  APInt shift;
  return use.get().getDefiningOp<tile::ThreadIdOp>() &&
         isa<arith::ShRSIOp, arith::ShRUIOp>(use.getOwner()) &&
         matchPattern(use.getOwner()->getOperand(1), m_ConstantInt(&shift)) && shift.uge(kLaneBits);
}

static bool mentions(tile::InlinePtxOp op, ArrayRef<StringRef> words) {
  return llvm::any_of(words, [&](StringRef word) { return op.getText().contains(word); });
}

namespace {

/// What depends on the thread or, with `withinWarps`, on its lane. Inline PTX hides what it does.
/// So `throughPtx` finds all that may vary, and without it what surely does.
class Divergence {
public:
  Divergence(tile::KernelOp kernel, bool throughPtx, bool withinWarps = false)
      : throughPtx(throughPtx) {
    kernel.walk([&](tile::ThreadIdOp op) { varying.insert(op.getResult()); });
    if (throughPtx)
      kernel.walk([&](tile::InlinePtxOp op) {
        if (mentions(op, {"%tid", "%lane", "elect.", "atom."}) ||
            (!withinWarps && mentions(op, {"%warpid"})))
          spread(op.getResults());
      });
    for (size_t next = 0; next < varying.size(); ++next)
      for (OpOperand &use : varying[next].getUses())
        if (!withinWarps || !dropsTheLane(use))
          follow(use);
  }

  bool hasVaryingOperand(Operation *op) const {
    return llvm::any_of(op->getOperands(), [&](Value value) { return varying.contains(value); });
  }

  /// Whether some threads may run `op` more often than others.
  bool isSteered(Operation *op) const {
    return op && (steered.contains(op->getParentOp()) || isSteered(op->getParentOp()));
  }

  bool affects(Operation *op) const { return isSteered(op) || hasVaryingOperand(op); }

private:
  void spread(ValueRange values) {
    for (Value value : values)
      if (!isa<TensorType>(value.getType()))
        varying.insert(value);
  }

  void steer(Operation *op) {
    steered.insert(op);
    spread(op->getResults());
  }

  void follow(OpOperand &use) {
    Operation *user = use.getOwner();
    if (Operation *control = controlFlowOf(user)) {
      SmallVector<Value> successors = successorsOf(use);
      successors.empty() ? steer(control) : spread(successors);
    } else if ((throughPtx || !isa<tile::InlinePtxOp>(user)) &&
               teamGroupOf(user) != TeamGroup::Scope) {
      spread(user->getResults());
    }
  }

  bool throughPtx;
  llvm::SetVector<Value> varying;
  DenseSet<Operation *> steered;
};

} // namespace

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

static bool isOnScalars(Operation *op) {
  return llvm::none_of(op->getOperandTypes(), llvm::IsaPred<TensorType>);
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

LogicalResult checkUniformity(tile::KernelOp kernel) {
  Divergence divergence(kernel, /*throughPtx=*/false), threads(kernel, /*throughPtx=*/true),
      lanes(kernel, /*throughPtx=*/true, /*withinWarps=*/true),
      sureLanes(kernel, /*throughPtx=*/false, /*withinWarps=*/true);
  bool hasPtx = false;
  kernel.walk([&](tile::InlinePtxOp) { hasPtx = true; });
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    if (isLeadersWork(op))
      return checkLeadersWork(op, divergence);
    if (isa<tile::StoreOp, tile::PrintOp, tile::AtomicRmwOp, tile::AtomicCasOp>(op) &&
        isOnScalars(op) && threads.affects(op)) {
      if (!isa<tile::StoreOp, tile::PrintOp>(op))
        return op->emitError() << "an atomic on a scalar runs once for all threads, but this "
                                  "depends on the warp or the lane; let all threads make the same "
                                  "call, or use a tile of pointers and a mask";
      op->setAttr(lanes.affects(op) ? tile::kInEachThread : tile::kInEachWarp,
                  UnitAttr::get(op->getContext()));
    }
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

} // namespace tilewright
