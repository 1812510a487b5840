// Runs a loop's last product one iteration late, so that it and the next iteration's first product
// are in flight while the arithmetic between the two goes on.
#include "passes/analysis/Buffers.h"
#include "passes/schedule/Plain.h"
#include "passes/schedule/overlap/Overlap.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

using namespace mlir;

namespace tilewright::schedule {
namespace {

class Rotation {
public:
  explicit Rotation(scf::ForOp loop) : loop(loop), body(*loop.getBody()) {}

  /// Whether the loop is a chain that can be rotated.
  bool analyse() {
    auto products = llvm::to_vector(body.getOps<hopper::WgmmaOp>());
    if (products.size() < 2)
      return false;
    first = products.front();
    last = products.back();
    Value result = waitOf(last).getResult(0);
    if (!isa<TensorType>(last.getA().getType()) || !followsProduct(last.getA(), &body) ||
        !last.getAcc() || !result.hasOneUse() || *result.user_begin() != &body.back())
      return false;
    index = result.use_begin()->getOperandNumber();
    return findDelayed() && findLate();
  }

  void apply() {
    ImplicitLocOpBuilder b(loop.getLoc(), loop);
    Value runs = b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, loop.getLowerBound(),
                                         loop.getUpperBound());
    auto branch = b.create<scf::IfOp>(loop.getResultTypes(), runs, /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.elseBlock());
    b.create<scf::YieldOp>(loop.getInitArgs());

    b.setInsertionPointToStart(branch.thenBlock());
    SmallVector<Value> state = iterate(b, loop.getLowerBound(), loop.getInitArgs());
    Value second = b.create<arith::AddIOp>(loop.getLowerBound(), loop.getStep());
    auto rest = b.create<scf::ForOp>(second, loop.getUpperBound(), loop.getStep(), state);
    b.setInsertionPointToStart(rest.getBody());
    b.create<scf::YieldOp>(iterate(b, rest.getInductionVar(), rest.getRegionIterArgs()));
    b.setInsertionPointAfter(rest);
    SmallVector<Value> results(rest.getResults().drop_back());
    results[index] = multiply(b, rest.getResults());
    b.create<scf::YieldOp>(results);
    loop.replaceAllUsesWith(branch);
    loop.erase();
  }

private:
  /// The last product takes its stage along, so nothing else may use that, or its ring. The next
  /// iteration's load needs another stage meanwhile.
  bool findDelayed() {
    delayed = {last, waitOf(last)};
    for (Value view = last.getB(); !loop.isDefinedOutsideOfLoop(view);) {
      Operation *op = view.getDefiningOp();
      if (!op || !view.hasOneUse() || op->getNumResults() != 1 || op->getNumOperands() != 1)
        return false;
      delayed.insert(op);
      view = op->getOperand(0);
      if (isa<tile::SharedTransposeOp>(op))
        continue;
      auto steps = llvm::to_vector(llvm::make_filter_range(view.getUsers(), [&](Operation *user) {
        return isa<hopper::ConsumeOp, hopper::RetireOp>(user) && loop->isAncestor(user);
      }));
      delayed.insert(steps.begin(), steps.end());
      return isa<hopper::ConsumeOp>(op) && steps.size() == 2 && hopper::stagesOf(view) > 1;
    }
    return !mayOverwrite(withoutViews(last.getB()));
  }

  /// Whether the loop may write to a buffer from outside it.
  bool mayOverwrite(Value buffer) {
    bool writes = false;
    loop.walk([&](Operation *op) {
      for (Value written : buffersAccessedBy(op, /*writes=*/true)) {
        Value root = withoutViews(written);
        bool isOther =
            root != buffer && root.getDefiningOp<tile::SharedAllocOp>() &&
            (!loop.isDefinedOutsideOfLoop(root) ||
             isa_and_present<tile::SharedAllocOp, hopper::ConsumeOp>(buffer.getDefiningOp()));
        writes |= !isOther && !op->getParentOfType<hopper::ProduceOp>();
      }
    });
    return writes;
  }

  /// What needs the last product's result goes to the end of the iteration. So does the op that
  /// makes its next A, which then takes the registers of the old one.
  bool findLate() {
    llvm::SetVector<Value> values;
    values.insert(loop.getRegionIterArg(index));
    Operation *maker = last.getA().getDefiningOp();
    if (maker && maker->hasOneUse() && maker->hasTrait<OpTrait::Elementwise>() &&
        isMemoryEffectFree(maker))
      late.insert(lastMaker = maker);
    for (size_t i = 0; i < values.size(); ++i)
      for (Operation *user : values[i].getUsers()) {
        Operation *op = body.findAncestorOpInBlock(*user);
        if (op == last || op == &body.back())
          continue;
        if (!isMemoryEffectFree(op))
          return false;
        late.insert(op);
        values.insert(op->result_begin(), op->result_end());
      }
    return true;
  }

  /// The last product, on the state that an iteration has left: its sum so far, and at the end its
  /// A. It waits for its stage in front of `early`, if there is one.
  Value multiply(OpBuilder &b, ValueRange state, Operation *early = nullptr) {
    IRMapping mapping;
    mapping.map(last.getAcc(), state[index]);
    mapping.map(last.getA(), state.back());
    for (Operation &op : body)
      if (delayed.contains(&op))
        (early && isa<hopper::ConsumeOp>(op) ? OpBuilder(early) : b).clone(op, mapping);
    return mapping.lookup(waitOf(last).getResult(0));
  }

  /// One iteration. All but the first start with the state that the one before has left.
  SmallVector<Value> iterate(OpBuilder &b, Value position, ValueRange state) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), position);
    mapping.map(loop.getRegionIterArgs(), state);
    for (Operation &op : body.without_terminator()) {
      if (!delayed.contains(&op) && !late.contains(&op))
        b.clone(op, mapping);
      if (&op == waitOf(first) && state.size() > loop.getNumResults())
        mapping.map(loop.getRegionIterArg(index),
                    multiply(b, state, mapping.lookup(first.getOperation())));
    }
    for (Operation &op : body)
      if (late.contains(&op) && &op != lastMaker)
        b.clone(op, mapping);
    if (lastMaker)
      b.clone(*lastMaker, mapping);
    SmallVector<Value> next(loop.getYieldedValues());
    next[index] = last.getAcc();
    next.push_back(last.getA());
    for (Value &value : next)
      value = mapping.lookupOrDefault(value);
    return next;
  }

  scf::ForOp loop;
  Block &body;
  hopper::WgmmaOp first, last;
  /// The place of the last product's sum among the values that the loop carries.
  unsigned index = 0;
  DenseSet<Operation *> delayed, late;
  Operation *lastMaker = nullptr;
};

} // namespace

bool rotate(scf::ForOp loop) {
  Rotation rotation(loop);
  if (!rotation.analyse() || !hasRegistersToOverlap(loop, 0))
    return false;
  remark(loop, "loop", "its last product runs one iteration late, under the next one's arithmetic");
  rotation.apply();
  return true;
}

} // namespace tilewright::schedule
