#include "passes/schedule/overlap/Overlap.h"

#include "passes/analysis/Buffers.h"
#include "passes/schedule/Plain.h"
#include "passes/target/Target.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_OVERLAPPRODUCTS
#include "passes/schedule/Passes.h.inc"

namespace schedule {

hopper::WgmmaWaitOp waitOf(hopper::WgmmaOp product) {
  auto wait = dyn_cast_if_present<hopper::WgmmaWaitOp>(product->getNextNode());
  bool isPlain = wait && wait.getPending() == 0 && wait->getNumOperands() == 1 &&
                 product->hasOneUse() && wait->getOperand(0) == product;
  return isPlain ? wait : nullptr;
}

SmallVector<Value, 2> ringsOf(hopper::WgmmaOp product) {
  SmallVector<Value, 2> rings;
  for (Value operand : product->getOperands())
    if (auto consume = withoutViews(operand).getDefiningOp<hopper::ConsumeOp>())
      rings.push_back(consume.getBarriers());
  return rings;
}

bool writesBuffers(Operation *loop) {
  bool writes = false;
  loop->walk([&](Operation *op) {
    writes |= !buffersAccessedBy(op, /*writes=*/true).empty() &&
              !op->getParentOfType<hopper::ProduceOp>();
  });
  return writes;
}

static int64_t registerBudgetAt(Operation *op) {
  if (auto role = op->getParentOfType<hopper::RoleOp>(); role && role.getRegisters())
    return int64_t(*role.getRegisters());
  auto kernel = op->getParentOfType<tile::KernelOp>();
  return std::min<int64_t>(int64_t(kernel.getMaxRegisters().value_or(255)),
                           kRegistersOfLane / kernel.getScopeWarps());
}

bool hasRegistersToOverlap(Operation *loop, int64_t moreBytes) {
  int64_t threads = kWarpSize * loop->getParentOfType<tile::WarpScope>().getScopeWarps();
  int64_t needed = registersNeeded(loop) + moreBytes / (4 * threads),
          budget = registerBudgetAt(loop);
  if (needed > budget)
    remark(loop, "loop",
           llvm::formatv("its products do not overlap its arithmetic, which would take about {0} "
                         "of {1} registers; use smaller tiles",
                         needed, budget));
  return needed <= budget;
}

/// ptxas moves nothing across this instruction, which only signals a profiler.
void holdWaitBack(OpBuilder &b, Location loc) {
  b.create<tile::InlinePtxOp>(loc, TypeRange(), "pmevent 0;", ValueRange(), 1, /*pure=*/false,
                              StringAttr());
}

} // namespace schedule

namespace {
struct OverlapProducts : impl::OverlapProductsBase<OverlapProducts> {
  void runOnOperation() override {
    bool isPlain = true;
    llvm::SetVector<Operation *> loops;
    getOperation().walk([&](hopper::WgmmaOp product) {
      isPlain &= bool(schedule::waitOf(product));
      if (Operation *loop = schedule::loopAround(product))
        loops.insert(loop);
    });
    if (!isPlain)
      return;
    // Only loops with no other such loop inside change, so none is moved before its turn.
    for (Operation *loop : llvm::to_vector(loops))
      if (llvm::any_of(loops, [&](Operation *other) { return loop->isProperAncestor(other); }))
        loops.remove(loop);
    for (Operation *loop : loops)
      if (auto counted = dyn_cast<scf::ForOp>(loop);
          !schedule::accumulateInFlight(loop) && counted && !schedule::rotate(counted))
        schedule::pairIterations(counted);
    llvm::SetVector<Block *> blocks;
    getOperation().walk([&](hopper::WgmmaOp product) {
      if (schedule::waitOf(product))
        blocks.insert(product->getBlock());
    });
    for (Block *block : blocks)
      schedule::sinkWaits(*block);
    getOperation().walk([](hopper::WgmmaWaitOp wait) {
      schedule::remark(
          wait, "wait",
          wait.getPending()
              ? llvm::formatv("for all products but the newest {0}", wait.getPending()).str()
              : "for all products");
    });
  }
};
} // namespace

} // namespace tilewright
