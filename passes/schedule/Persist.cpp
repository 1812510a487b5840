// Wraps a kernel in a loop over the blocks of its grid.
#include "passes/schedule/Arrays.h"
#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"
#include "passes/schedule/loads/Lookahead.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_PERSISTBLOCKS
#include "passes/schedule/Passes.h.inc"

namespace schedule {
namespace {

std::string whyNotPersistent(tile::KernelOp kernel, const Slice &control) {
  if (kernel.getClusterSize() > 1)
    return "the blocks form clusters";
  // The hardware hands out blocks as others end, which evens out any unequal work. Going back and
  // forth evens out only work that rises or falls with the block's number.
  bool branches = llvm::any_of(control.operations(), llvm::IsaPred<scf::IfOp, scf::WhileOp>);
  for (Operation *op : control.operations())
    if (isa<tile::LoadOp>(op) || (branches && isa<tile::ProgramIdOp>(op)))
      return "the number of iterations depends on " + nameOf(op);
  std::string reason;
  kernel.walk([&](Operation *op) {
    bool isOwn = isa_and_present<hopper::HopperDialect>(op->getDialect());
    auto ptx = dyn_cast<tile::InlinePtxOp>(op);
    if ((ptx && ptx.getText().contains('%')) || isa<tile::PrintOp, tile::AssertOp>(op) ||
        (writesOrOrders(op) && !onlyWrites(op) && !isOwn && !isRepeatableWait(op)))
      reason = nameOf(op) + " could tell the difference";
  });
  return reason;
}

void wrapInLoop(tile::KernelOp kernel) {
  Block &body = kernel.getBody().front();
  SmallVector<Operation *> places;
  kernel.walk([&](Operation *op) {
    if (isa<tile::ProgramIdOp, tile::NumProgramsOp>(op))
      places.push_back(op);
  });
  Operation *first = firstAfterSetup(kernel);
  ImplicitLocOpBuilder b(kernel.getLoc(), first);
  for (Operation &op : llvm::make_early_inc_range(body))
    if (isRepeatableWait(&op)) {
      b.clone(op);
      if (&op == first)
        b.setInsertionPoint(first = op.getNextNode());
      op.erase();
    }
  SmallVector<Value> grid;
  for (int64_t axis = 0; axis < 3; ++axis)
    grid.push_back(
        addDerivedArgument(kernel, b.getI32Type(),
                           b.getDictionaryAttr(b.getNamedAttr("grid", b.getI64IntegerAttr(axis)))));
  Value plane = b.create<arith::MulIOp>(grid[0], grid[1]);
  // The launch may have any shape. The simulator's is the grid's own, which its messages then name.
  Value start = b.create<arith::ConstantIntOp>(0, 32), step = b.create<arith::ConstantIntOp>(1, 32);
  for (tile::Axis axis : {tile::Axis::X, tile::Axis::Y, tile::Axis::Z}) {
    start = b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::MulIOp>(b.create<tile::ProgramIdOp>(axis), step), start);
    step = b.createOrFold<arith::MulIOp>(b.create<tile::NumProgramsOp>(axis), step);
  }
  auto number = [&](int64_t value) -> Value { return b.create<arith::ConstantIntOp>(value, 32); };
  Value mirrored = b.create<arith::SubIOp>(b.create<arith::SubIOp>(step, number(1)), start);
  auto blockIn = [&](Value round) -> Value {
    Value isBack = b.create<arith::TruncIOp>(b.getI1Type(), round);
    Value before = b.create<arith::MulIOp>(round, step);
    return b.create<arith::AddIOp>(before, b.create<arith::SelectOp>(isBack, mirrored, start));
  };
  Value total = b.create<arith::MulIOp>(plane, grid[2]);
  Value whole = b.create<arith::DivUIOp>(total, step);
  Value oneMore = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, blockIn(whole), total);
  Value rounds = b.create<arith::AddIOp>(whole, b.create<arith::ExtUIOp>(b.getI32Type(), oneMore));
  Value zero = number(0);
  auto loop = b.create<scf::ForOp>(zero, rounds, number(1));
  loop.getBody()->getOperations().splice(loop.getBody()->begin(), body.getOperations(),
                                         Block::iterator(first), std::prev(body.end()));
  b.setInsertionPointToStart(loop.getBody());
  Value block = blockIn(loop.getInductionVar());
  std::array<Value, 3> position{
      b.create<arith::RemUIOp>(block, grid[0]),
      b.create<arith::RemUIOp>(b.create<arith::DivUIOp>(block, grid[0]), grid[1]),
      b.create<arith::DivUIOp>(block, plane)};
  for (Operation *op : places) {
    auto id = dyn_cast<tile::ProgramIdOp>(op);
    op->getResult(0).replaceAllUsesWith(id ? position[size_t(id.getAxis())]
                                           : grid[size_t(cast<tile::NumProgramsOp>(op).getAxis())]);
    op->erase();
  }
}

} // namespace
} // namespace schedule

namespace {
struct PersistBlocks : impl::PersistBlocksBase<PersistBlocks> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    schedule::Slice control(kernel);
    bool hasProducer = false;
    kernel.walk([&](hopper::ProduceOp produce) {
      control.addControlOf(produce);
      hasProducer |= produce.getAnytime();
    });
    if (!hasProducer)
      return;
    std::string reason = schedule::whyNotPersistent(kernel, control);
    schedule::remark(kernel, "grid",
                     reason.empty()
                         ? "persistent: each block on the GPU does the work of several"
                         : "one block on the GPU for each of the grid, because " + reason);
    if (reason.empty())
      schedule::wrapInLoop(kernel);
  }
};
} // namespace

} // namespace tilewright
