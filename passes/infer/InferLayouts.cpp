// The pass, and the rewrite of loops that comes before inference.
#include "passes/infer/Graph.h"
#include "passes/infer/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright {

#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "passes/infer/Passes.h.inc"

namespace infer {

/// The scalar that all elements of `tile` equal, if that is evident.
static Value scalarIn(Value tile, ImplicitLocOpBuilder &b) {
  if (auto splat = tile.getDefiningOp<tile::SplatOp>())
    return splat.getSource();
  SplatElementsAttr constant;
  if (!matchPattern(tile, m_Constant(&constant)))
    return {};
  return b.create<arith::ConstantOp>(constant.getSplatValue<IntegerAttr>());
}

static void carryScalar(scf::ForOp loop, BlockArgument carried) {
  OpOperand &initial = *loop.getTiedLoopInit(carried);
  OpOperand &yielded = *loop.getTiedLoopYieldedValue(carried);
  Operation *advance = yielded.get().getDefiningOp();
  if (!lacksLayout(carried.getType()) || !isa_and_present<arith::AddIOp, tile::AddPtrOp>(advance) ||
      !llvm::is_contained(advance->getOperands(), carried))
    return;
  ImplicitLocOpBuilder b(advance->getLoc(), yielded.getOwner());
  Value step = scalarIn(advance->getOperand(advance->getOperand(0) == carried ? 1 : 0), b);
  if (!step)
    return;
  // Pointers may travel farther than their steps' type can count.
  auto pointers = dyn_cast<tile::AddPtrOp>(advance);
  if (pointers && !step.getType().isInteger(64))
    step = b.create<arith::ExtSIOp>(b.getI64Type(), step);

  Value first = initial.get();
  for (Value total : {Value(carried), Value(loop.getTiedLoopResult(carried))}) {
    b.setInsertionPointAfterValue(total);
    total.setType(step.getType());
    auto splat = b.create<tile::SplatOp>(tile::withElement(first.getType(), step.getType()), total);
    Value tile =
        pointers
            ? Value(b.create<tile::AddPtrOp>(first.getType(), first, splat, pointers.getElement()))
            : Value(b.create<arith::AddIOp>(first, splat));
    total.replaceAllUsesExcept(tile, splat);
  }
  b.setInsertionPoint(yielded.getOwner());
  yielded.set(b.create<arith::AddIOp>(carried, step));
  b.setInsertionPoint(loop);
  initial.set(b.create<arith::ConstantIntOp>(0, step.getType()));
}

void carryScalars(tile::KernelOp kernel) {
  kernel.walk([](scf::ForOp loop) {
    for (BlockArgument carried : loop.getRegionIterArgs())
      carryScalar(loop, carried);
  });
}

} // namespace infer

namespace {

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  static LogicalResult inferIn(tile::KernelOp kernel) {
    // Only the scheduler reads these promises, and it runs first.
    kernel.walk([](tile::InArrayOp op) {
      op.replaceAllUsesWith(op.getPointers());
      op.erase();
    });
    auto findWork = [](Operation *op) {
      bool found = isa<tile::PinOp>(op) || llvm::any_of(op->getResultTypes(), infer::lacksLayout);
      return found ? WalkResult::interrupt() : WalkResult::advance();
    };
    if (!kernel.walk(findWork).wasInterrupted())
      return success();
    infer::carryScalars(kernel);
    AlignmentAnalysis alignment(kernel);
    infer::Graph graph;
    if (failed(infer::buildGraph(kernel, alignment, graph)))
      return failure();
    infer::chooseLayouts(graph);
    infer::applyLayouts(kernel, graph);
    if (!kernel->hasAttr(tile::kUnorderedUpdates))
      kernel->setAttr(tile::kUnorderedUpdates, UnitAttr::get(kernel.getContext()));
    return success();
  }

  void runOnOperation() override {
    getOperation().walk<WalkOrder::PreOrder>([&](tile::KernelOp kernel) {
      if (failed(inferIn(kernel)))
        signalPassFailure();
      return WalkResult::skip();
    });
  }
};

} // namespace
} // namespace tilewright
