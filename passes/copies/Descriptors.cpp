// Finds the place, and the memory, for each descriptor that a kernel makes.
#include "dialect/hopper/Ops.h"
#include "passes/analysis/Holders.h"
#include "passes/analysis/Placement.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_PLACEDESCRIPTORS
#include "passes/copies/Passes.h.inc"

/// Adds `op` to `moved`, after what it needs from within `loop`. Returns false if any of that must
/// stay in the loop.
static bool gatherInvariant(Operation *op, Operation *loop, llvm::SetVector<Operation *> &moved) {
  if (!op || op->getNumRegions() || !isPure(op))
    return false;
  if (moved.contains(op))
    return true;
  for (Value operand : op->getOperands())
    if (loop->isAncestor(operand.getParentBlock()->getParentOp()) &&
        !gatherInvariant(operand.getDefiningOp(), loop, moved))
      return false;
  moved.insert(op);
  return true;
}

static void leaveLoops(hopper::MakeDescriptorOp make) {
  for (Operation *outer = make->getParentOp(); !isa<tile::WarpScope>(outer);
       outer = outer->getParentOp()) {
    if (!isa<LoopLikeOpInterface>(outer))
      continue;
    llvm::SetVector<Operation *> moved;
    if (!gatherInvariant(make, outer, moved))
      return;
    for (Operation *op : moved)
      op->moveBefore(outer);
  }
}

/// The values that may still hold an earlier result of `make` when it runs again.
static SmallVector<Value> earlierResults(hopper::MakeDescriptorOp make, DominanceInfo &dominance) {
  llvm::SetVector<Value> holders = holdersOf(make);
  return llvm::to_vector(llvm::make_filter_range(
      holders, [&](Value holder) { return dominance.properlyDominates(holder, make); }));
}

static Value allocateStaging(Operation *scope, Location loc) {
  OpBuilder b(scope->getRegion(0));
  auto staging = b.create<tile::SharedAllocOp>(
      loc, tile::SharedType::get({hopper::WriteDescriptorOp::kBytes / 4}, b.getI32Type(),
                                 tile::SwizzledAttr::get(b.getContext(), 1, 1, 1, {0})));
  nameParts(staging, {"descriptor in the making"});
  return staging;
}

static SmallVector<hopper::MakeDescriptorOp> descriptorsMadeIn(tile::KernelOp kernel) {
  SmallVector<hopper::MakeDescriptorOp> all;
  kernel.walk([&](hopper::MakeDescriptorOp make) { all.push_back(make); });
  return all;
}

static void giveSlots(tile::KernelOp kernel) {
  Builder b(kernel);
  unsigned index = kernel.getNumArguments();
  kernel.insertArgument(index, LLVM::LLVMPointerType::get(b.getContext()), {}, kernel.getLoc());
  DominanceInfo dominance;
  DenseMap<Operation *, Value> stagings;
  SmallVector<hopper::WriteDescriptorOp> writes;
  uint64_t slots = 0;
  for (hopper::MakeDescriptorOp make : descriptorsMadeIn(kernel)) {
    Operation *scope = make->getParentOfType<tile::WarpScope>();
    Value &staging = stagings[scope];
    staging = staging ? staging : allocateStaging(scope, make.getLoc());
    SmallVector<Value> kept = earlierResults(make, dominance);
    writes.push_back(OpBuilder(make).create<hopper::WriteDescriptorOp>(
        make.getLoc(), make.getType(), make.getBase(), make.getShape(), make.getStrides(),
        kernel.getArgument(index), staging, kept, slots, slots));
    slots += (kept.size() + 1) * hopper::copiesOf(scope);
    make.replaceAllUsesWith(writes.back().getResult());
    make.erase();
  }
  for (hopper::WriteDescriptorOp write : writes)
    write.setSlots(slots);
  Attribute bytes = b.getI64IntegerAttr(int64_t(slots) * hopper::WriteDescriptorOp::kBytes);
  kernel.setArgAttr(index, tile::kDerived, b.getDictionaryAttr(b.getNamedAttr("scratch", bytes)));
}

namespace {
struct PlaceDescriptors : impl::PlaceDescriptorsBase<PlaceDescriptors> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    SmallVector<hopper::MakeDescriptorOp> all = descriptorsMadeIn(kernel);
    if (all.empty())
      return markAllAnalysesPreserved();
    for (hopper::MakeDescriptorOp make : all)
      if (!make.getRare())
        leaveLoops(make);
    IRRewriter rewriter(kernel);
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, kernel);
    if (!descriptorsMadeIn(kernel).empty())
      giveSlots(kernel);
  }
};
} // namespace

} // namespace tilewright
