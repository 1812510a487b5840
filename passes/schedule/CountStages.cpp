// Gives the ops of rings their positions, and carries those through loops and branches.
#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_COUNTSTAGES
#include "passes/schedule/Passes.h.inc"

namespace schedule {
namespace {

/// What a ring counts. `Held` is the stages that are consumed and not yet retired.
enum Field : unsigned { FillStage, FillLap, ReadStage, ReadLap, RetireStage, Held };
/// A ring's barriers, and a field.
using Counter = std::pair<Value, unsigned>;
using Counts = DenseMap<Counter, Value>;

SmallVector<Counter, 3> countersOf(Operation *op) {
  if (isa<hopper::ProduceOp>(op))
    return {{op->getOperand(0), FillStage}, {op->getOperand(0), FillLap}};
  if (isa<hopper::ConsumeOp>(op))
    return {
        {op->getOperand(0), ReadStage}, {op->getOperand(0), ReadLap}, {op->getOperand(0), Held}};
  if (isa<hopper::RetireOp>(op))
    return {{op->getOperand(0), RetireStage}, {op->getOperand(0), Held}};
  return {};
}

class StageCounter {
public:
  explicit StageCounter(tile::KernelOp kernel) : b(kernel.getLoc(), kernel.getBody()) {
    zero = number(0);
  }

  void visit(Block &block, Counts &counts) {
    for (Operation &op : llvm::make_early_inc_range(block)) {
      b.setInsertionPoint(&op);
      b.setLoc(op.getLoc());
      llvm::TypeSwitch<Operation *>(&op)
          .Case<hopper::ProduceOp, hopper::ConsumeOp, hopper::RetireOp>([&](auto step) {
            rewrite(step, counts);
            step.erase();
          })
          .Case<scf::ForOp, scf::WhileOp, scf::IfOp>([&](auto) { visitControl(&op, counts); })
          .Case<hopper::RolesOp, hopper::RoleOp>(
              [&](auto) { visit(op.getRegion(0).front(), counts); });
    }
  }

private:
  Value number(int64_t value) { return b.create<arith::ConstantIntOp>(value, 32); }

  Value &at(Counts &counts, Value ring, unsigned field) {
    return counts.try_emplace({ring, field}, zero).first->second;
  }

  void visitControl(Operation *op, Counts &counts) {
    llvm::SetVector<Counter> changed;
    op->walk([&](Operation *each) { changed.set_union(countersOf(each)); });
    if (changed.empty())
      return;
    auto current = [&](Counts &own) {
      return llvm::map_to_vector(changed,
                                 [&](Counter key) { return at(own, key.first, key.second); });
    };
    auto assign = [&](Counts &own, ValueRange values) {
      for (auto [key, value] : llvm::zip(changed, values.take_back(changed.size())))
        own[key] = value;
    };
    op = carryMore(op, current(counts));
    for (Region &region : op->getRegions()) {
      Counts inside = counts;
      if (!isa<scf::IfOp>(op))
        assign(inside, region.getArguments());
      if (isa<LoopLikeOpInterface>(op))
        keepUniform(region.front(), inside);
      visit(region.front(), inside);
      appendOperands(region.front().getTerminator(), current(inside));
    }
    assign(counts, op->getResults());
  }

  /// ptxas loses sight of a number's being the same in all lanes once two loops carry it. wgmma's
  /// descriptors then take a move to a uniform register each. A shuffle in the outer loop tells it.
  void keepUniform(Block &body, Counts &counts) {
    llvm::SetVector<Value> rings;
    body.walk([&](hopper::ConsumeOp consume) {
      if (loopAround(consume) != body.getParentOp() && hopper::stagesOf(consume.getBarriers()) > 1)
        rings.insert(consume.getBarriers());
    });
    b.setInsertionPointToStart(&body);
    for (Value ring : rings) {
      Value &stage = at(counts, ring, ReadStage);
      stage = b.create<tile::InlinePtxOp>(stage.getType(), "shfl.sync.idx.b32 $0, $1, 0, 31, -1;",
                                          stage, 1, /*pure=*/false, StringAttr())
                  .getResult(0);
    }
  }

  /// Gives the stage that a counter names, and moves it on. `wraps` is whether it went round.
  Value advance(Counts &counts, Value ring, unsigned field, Value &wraps) {
    Value stage = at(counts, ring, field), last = number(hopper::stagesOf(ring) - 1);
    if (hopper::stagesOf(ring) == 1)
      stage = zero;
    wraps = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, stage, last);
    at(counts, ring, field) = b.createOrFold<arith::SelectOp>(
        wraps, zero, b.createOrFold<arith::AddIOp>(stage, number(1)));
    return stage;
  }

  /// Takes the next stage with `Op`. Gives its number, and then its slots.
  template <typename Op>
  SmallVector<Value> take(Counts &counts, Value ring, unsigned field, TypeRange slots) {
    Value wraps, stage = advance(counts, ring, field, wraps), lap = at(counts, ring, field + 1);
    at(counts, ring, field + 1) =
        b.create<arith::XOrIOp>(lap, b.createOrFold<arith::ExtUIOp>(b.getI32Type(), wraps));
    SmallVector<Value> taken{stage};
    for (auto [type, buffer] : llvm::zip(slots, hopper::ringOf(ring).getHolds()))
      taken.push_back(b.create<tile::SharedIndexOp>(type, buffer, stage));
    b.create<Op>(ring, stage, lap, ArrayRef(taken).drop_front());
    return taken;
  }

  void rewrite(hopper::ProduceOp op, Counts &counts) {
    Block &body = *op.getBody();
    SmallVector<Value> taken = take<hopper::RingAcquireOp>(
        counts, op.getBarriers(), FillStage, TypeRange(body.getArguments()).drop_front());
    for (auto [argument, value] : llvm::zip(body.getArguments(), taken))
      argument.replaceAllUsesWith(value);
    op->getBlock()->getOperations().splice(Block::iterator(op), body.getOperations());
    b.create<hopper::RingCommitOp>(op.getBarriers(), taken.front());
    remark(op, "wait", "for a free stage, before the copy starts");
  }

  void rewrite(hopper::ConsumeOp op, Counts &counts) {
    Value ring = op.getBarriers(), held = at(counts, ring, Held);
    op.replaceAllUsesWith(
        ArrayRef(take<hopper::RingWaitOp>(counts, ring, ReadStage, op.getResultTypes()))
            .drop_front());
    at(counts, ring, Held) = b.create<arith::AddIOp>(held, number(1));
    remark(op, "wait", "for the stage to be full");
  }

  void rewrite(hopper::RetireOp op, Counts &counts) {
    Value ring = op.getBarriers(), held = at(counts, ring, Held), wraps;
    Value stage = advance(counts, ring, RetireStage, wraps);
    Value next = at(counts, ring, RetireStage), fewer = b.create<arith::SubIOp>(held, number(1));
    if (std::optional<uint64_t> keep = op.getKeep()) {
      Value does = b.create<arith::CmpIOp>(arith::CmpIPredicate::sgt, held, number(int64_t(*keep)));
      next = b.create<arith::SelectOp>(does, next, stage);
      fewer = b.create<arith::SelectOp>(does, fewer, held);
      b.setInsertionPoint(b.create<scf::IfOp>(does, /*withElseRegion=*/false).thenYield());
    }
    b.create<hopper::RingReleaseOp>(ring, stage);
    at(counts, ring, RetireStage) = next;
    at(counts, ring, Held) = fewer;
  }

  ImplicitLocOpBuilder b;
  Value zero;
};

/// A position lives in registers, so it cannot pass from one role to another.
LogicalResult checkScopes(tile::KernelOp kernel) {
  DenseMap<Counter, Operation *> scopes;
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    for (Counter counter : countersOf(op)) {
      Operation *scope = op->getParentOfType<tile::WarpScope>();
      Operation *ring = hopper::ringOf(counter.first);
      if (scopes.try_emplace(counter, scope).first->second != scope || loopAround(scope) ||
          ring->getParentOp() != kernel || op->getParentOfType<hopper::ProduceOp>())
        return op->emitOpError()
               << "has no position; set its ring up at the kernel's top level, and use each side "
                  "of it in one role that runs once, outside any hopper.produce";
    }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

} // namespace
} // namespace schedule

namespace {
struct CountStages : impl::CountStagesBase<CountStages> {
  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (!schedule::contains<hopper::ProduceOp, hopper::ConsumeOp, hopper::RetireOp>(kernel))
      return markAllAnalysesPreserved();
    if (failed(schedule::checkScopes(kernel)))
      return signalPassFailure();
    schedule::Counts counts;
    schedule::StageCounter(kernel).visit(kernel.getBody().front(), counts);
    schedule::removeDeadCode(kernel);
  }
};
} // namespace

} // namespace tilewright
