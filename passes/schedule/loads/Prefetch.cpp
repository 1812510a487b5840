#include "passes/schedule/loads/Prefetch.h"

#include "passes/schedule/Plain.h"
#include "passes/schedule/loads/Lookahead.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::schedule {

LogicalResult checkRepeatable(const Slice &slice) {
  for (Operation *op : slice.operations()) {
    bool isSetup = isa<tile::SharedAllocOp>(op) && isa<tile::KernelOp>(op->getParentOp());
    if (!isRepeatable(op) && !isSetup && !isRepeatableWait(op) && !isa<hopper::ProduceOp>(op))
      return op->emitOpError() << "cannot run ahead, but a hopper.produce that is marked early or "
                                  "anytime depends on it; remove the mark";
  }
  return success();
}

namespace {

/// A second run of a loop, of only the slice that fills its rings, one iteration at a time. Its
/// state is the index of a `for`, or whether a `while` goes on, and then what the slice carries.
class Scout {
public:
  Scout(Operation *loop, const Slice &slice) : loop(loop), slice(slice) {}

  SmallVector<Value> start(ImplicitLocOpBuilder &b) const {
    SmallVector<Value> state = slice.operandsOf(loop, {});
    if (isa<scf::ForOp>(loop))
      state.erase(state.begin() + 1, state.begin() + 3);
    else
      state.insert(state.begin(), b.create<arith::ConstantIntOp>(1, 1));
    return state;
  }

  ValueRange step(ImplicitLocOpBuilder &b, ValueRange state) const {
    IRMapping mapping;
    if (auto counted = dyn_cast<scf::ForOp>(loop)) {
      Value runs =
          b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, state[0], counted.getUpperBound());
      return onlyIf(b, runs, state, [&] {
        SmallVector<Value> next = run(*counted.getBody(), state, b, mapping);
        next.insert(next.begin(), b.create<arith::AddIOp>(state[0], counted.getStep()));
        return next;
      });
    }
    auto repeat = cast<scf::WhileOp>(loop);
    return onlyIf(b, state[0], state, [&] {
      SmallVector<Value> passed = run(*repeat.getBeforeBody(), state.drop_front(), b, mapping);
      SmallVector<Value> ended(state);
      ended[0] = passed[0];
      return SmallVector<Value>(onlyIf(b, passed[0], ended, [&] {
        SmallVector<Value> next =
            run(*repeat.getAfterBody(), ArrayRef(passed).drop_front(), b, mapping);
        next.insert(next.begin(), passed[0]);
        return next;
      }));
    });
  }

private:
  SmallVector<Value> run(Block &block, ValueRange given, OpBuilder &b, IRMapping &mapping) const {
    auto isNeeded = [&](Value argument) { return slice.contains(argument); };
    mapping.map(llvm::make_filter_range(block.getArguments(), isNeeded), given);
    slice.clone(block, b, mapping);
    return slice.operandsOf(block.getTerminator(), mapping);
  }

  static ValueRange onlyIf(ImplicitLocOpBuilder &b, Value condition, ValueRange otherwise,
                           function_ref<SmallVector<Value>()> body) {
    auto branch = b.create<scf::IfOp>(otherwise.getTypes(), condition, /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.thenBlock());
    b.create<scf::YieldOp>(body());
    b.setInsertionPointToStart(branch.elseBlock());
    b.create<scf::YieldOp>(otherwise);
    b.setInsertionPointAfter(branch);
    return branch.getResults();
  }

  Operation *loop;
  const Slice &slice;
};

LogicalResult prefetch(Operation *loop, ArrayRef<hopper::ProduceOp> all) {
  llvm::MapVector<Value, int64_t> perIteration;
  for (hopper::ProduceOp fill : all)
    ++perIteration[fill.getBarriers()];
  Slice slice(loop);
  SmallVector<hopper::ProduceOp> fills;
  int64_t ahead = INT64_MAX;
  for (hopper::ProduceOp fill : all) {
    fill.setEarly(false);
    int64_t iterations = hopper::stagesOf(fill.getBarriers()) / perIteration[fill.getBarriers()];
    if (iterations < 2)
      continue;
    ahead = std::min(ahead, iterations - 1);
    fills.push_back(fill);
    slice.add(fill);
  }
  if (fills.empty() || failed(checkRepeatable(slice)))
    return success(fills.empty());

  Scout scout(loop, slice);
  ImplicitLocOpBuilder b(loop->getLoc(), loop);
  auto number = [&](int64_t value) -> Value { return b.create<arith::ConstantIntOp>(value, 32); };
  Value first = number(0), end = number(ahead), step = number(1);
  auto prologue = b.create<scf::ForOp>(first, end, step, scout.start(b));
  b.setInsertionPointToStart(prologue.getBody());
  b.create<scf::YieldOp>(scout.step(b, prologue.getRegionIterArgs()));

  // The step is built aside, while the loop is still the one that the slice describes.
  Block aside;
  b.setInsertionPointToStart(&aside);
  SmallVector<Value> next = scout.step(b, prologue.getResults());
  for (hopper::ProduceOp fill : fills)
    fill.erase();
  // wgmma may release a stage one iteration late, so the step waits for it as late as it can.
  bool isLast = contains<hopper::WgmmaOp>(loop);
  loop = carryMore(loop, prologue.getResults());
  Block &body = loop->getRegion(0).front();
  body.getOperations().splice(isLast ? std::prev(body.end()) : body.begin(), aside.getOperations());
  for (auto [outer, own] :
       llvm::zip(prologue.getResults(), body.getArguments().take_back(next.size())))
    outer.replaceUsesWithIf(own, [&](OpOperand &use) { return use.getOwner() != loop; });
  appendOperands(body.getTerminator(), next);
  if (auto repeat = dyn_cast<scf::WhileOp>(loop))
    appendOperands(repeat.getYieldOp(), repeat.getAfterArguments().take_back(next.size()));
  return success();
}

} // namespace

LogicalResult prefetchInLoops(tile::KernelOp kernel) {
  SmallVector<Operation *> loops;
  kernel.walk([&](LoopLikeOpInterface loop) { loops.push_back(loop); });
  for (Operation *loop : loops) {
    SmallVector<hopper::ProduceOp> fills;
    loop->walk([&](hopper::ProduceOp fill) {
      if (fill.getEarly() && loopAround(fill) == loop)
        fills.push_back(fill);
    });
    if (!fills.empty() && failed(prefetch(loop, fills)))
      return failure();
  }
  return success();
}

} // namespace tilewright::schedule
