// Reductions within a warp: a tree in each thread, then exchanges between lanes.
#include "dialect/layout/NamedLayouts.h"
#include "dialect/layout/compute/AxisLayouts.h"
#include "passes/lower/tile/Combiner.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::lower {
namespace {

class Reducer {
public:
  Reducer(Operation *op, unsigned axis, Lowering &b)
      : b(b), combiner(op, b), source(tile::layoutOf(op->getOperand(0).getType())),
        plan(source, axis), held(isa<tile::PartialReduceOp>(op) ? plan.dealt() : plan.rest),
        axis(axis) {
    SmallVector<Tuple> tuples = combiner.read(op->getOperands());
    const auto *firstExchange =
        llvm::find_if(plan.steps, [](const WarpReduction::Step &step) { return step.lanes; });
    ArrayRef<WarpReduction::Step> exchanges(firstExchange, plan.steps.end());
    SmallVector<WarpReduction::Step> own(ArrayRef(plan.steps).drop_back(exchanges.size()));
    // The halves of a word meet last, so that the steps before can each take a whole word.
    if (b.elements(op->getOperand(0)).front().isPacked() && combiner.onlyOp())
      std::reverse(own.begin(), own.end());
    reduceInThread(tuples, own);
    if (held == plan.rest && reduceWholeWarp(exchanges))
      return;
    size_t bits = plan.rest.registers.size();
    for (const WarpReduction::Step &step : exchanges)
      bits > held.registers.size() ? deal(step, --bits) : exchange(step);
  }

  const RegisterLayout &layout() const { return held; }

  /// Gives `results` the registers `suppliers` of `layout()`.
  LogicalResult define(ValueRange results, ArrayRef<unsigned> suppliers) {
    combiner.define(results,
                    llvm::map_to_vector(suppliers, [&](unsigned reg) { return rest[reg]; }));
    return combiner.status();
  }

private:
  /// Combines the partners of a step. `own` is in register `reg` of the source.
  Tuple join(const WarpReduction::Step &step, unsigned reg, const Tuple &own, const Tuple &other) {
    Value isFirst = b.compare(arith::CmpIPredicate::eq, b.threadImage(step.threadSides),
                              b.i32(image(step.registerSides, binary(reg))));
    return combiner.combineInOrder(own, other, isFirst);
  }

  Bits binary(unsigned reg) const { return reg & lowBits(source.registers.size()); }

  Tuple tree(ArrayRef<Tuple> tuples, unsigned reg, ArrayRef<WarpReduction::Step> steps) {
    if (steps.empty())
      return tuples[reg];
    Tuple own = tree(tuples, reg, steps.drop_back());
    return join(steps.back(), reg, own,
                tree(tuples, reg ^ steps.back().registers, steps.drop_back()));
  }

  Tuple tree(ArrayRef<Tuple> tuples) {
    if (tuples.size() == 1)
      return tuples.front();
    Tuple first = tree(tuples.take_front(tuples.size() / 2));
    return combiner.combine(first, tree(tuples.drop_front(tuples.size() / 2)));
  }

  void reduceInThread(ArrayRef<Tuple> tuples, ArrayRef<WarpReduction::Step> steps) {
    Span members(plan.restRegisters);
    for (unsigned reg = 0; reg < plan.rest.numRegisters(); ++reg) {
      Bits member = members.project(reg & lowBits(plan.rest.registers.size()));
      Coordinates at = plan.rest.coordinatesOf(reg);
      SmallVector<Tuple> repeats;
      for (int64_t odd = 0; odd < source.shape.odd(axis); ++odd) {
        at[axis] = odd << source.shape.bits(axis);
        repeats.push_back(
            tree(tuples, source.shape.repeatOf(at) << source.registers.size() | member, steps));
      }
      rest.push_back(tree(repeats));
      origins.push_back(member);
    }
  }

  void exchange(const WarpReduction::Step &step) {
    SmallVector<Tuple> others = combiner.exchange(rest, b.i32(step.lanes));
    Bits partner = image(plan.restRegisters, step.registers);
    for (auto [reg, tuple] : llvm::enumerate(rest))
      tuple = join(step, origins[reg], tuple, others[reg ^ partner]);
  }

  /// An exchange after which each partner keeps half of the registers: those whose highest bit,
  /// `position`, equals its lane's.
  void deal(const WarpReduction::Step &step, unsigned position) {
    Value isLow = b.threadLacks(step.lanes);
    SmallVector<Tuple> kept, sent;
    for (unsigned low = 0; low < rest.size(); ++low)
      if (unsigned high = low | bit(position); high != low) {
        kept.push_back(combiner.select(isLow, rest[low], rest[high]));
        sent.push_back(combiner.select(isLow, rest[high], rest[low]));
      }
    for (auto [own, other] : llvm::zip(kept, combiner.exchange(sent, b.i32(step.lanes))))
      own = join(step, 0, own, other);
    rest = std::move(kept);
  }

  /// Does all five exchanges at once with `redux.sync`, if the combiner is one that it has.
  bool reduceWholeWarp(ArrayRef<WarpReduction::Step> steps) {
    Operation *op = combiner.onlyOp();
    if (!op || steps.size() != kLaneBits || reach(plan.rest.lanes) ||
        tile::elementBytes(op->getResult(0).getType()) > 4)
      return false;
    using Kind = NVVM::ReduxKind;
    std::optional<Kind> kind = llvm::TypeSwitch<Operation *, std::optional<Kind>>(op)
                                   .Case([](arith::AddIOp) { return Kind::ADD; })
                                   .Case([](arith::AndIOp) { return Kind::AND; })
                                   .Case([](arith::OrIOp) { return Kind::OR; })
                                   .Case([](arith::XOrIOp) { return Kind::XOR; })
                                   .Case([](arith::MaxSIOp) { return Kind::MAX; })
                                   .Case([](arith::MinSIOp) { return Kind::MIN; })
                                   .Case([](arith::MaxUIOp) { return Kind::UMAX; })
                                   .Case([](arith::MinUIOp) { return Kind::UMIN; })
                                   .Default([](Operation *) { return std::nullopt; });
    if (!kind)
      return false;
    for (Tuple &tuple : rest) {
      Value word = b.resize(tuple[0], b.getI32Type(), kind == Kind::MAX || kind == Kind::MIN);
      tuple[0] = b.resize(b.create<NVVM::ReduxOp>(b.getI32Type(), word, *kind, b.i32(-1)),
                          tuple[0].getType());
    }
    return true;
  }

  Lowering &b;
  Combiner combiner;
  RegisterLayout source;
  WarpReduction plan;
  RegisterLayout held;
  unsigned axis;
  /// For each register of `plan.rest`: its tuple, and one of the source's registers that went in.
  SmallVector<Tuple> rest;
  SmallVector<unsigned> origins;
};

} // namespace

static LogicalResult defineReduced(Operation *op, Reducer &reducer, const RegisterLayout &held) {
  std::optional<SmallVector<unsigned>> suppliers = matchRegisters(
      held, tile::layoutOf(op->getResult(0).getType()), [](Coordinates at) { return at; });
  return suppliers ? reducer.define(op->getResults(), *suppliers) : refuseUnexpanded(op);
}

static LogicalResult lowerReduce(tile::ReduceOp op, Lowering &b) {
  Reducer reducer(op, op.getAxis(), b);
  if (reducer.layout().shape.extents()[op.getAxis()] > 1)
    return refuseUnexpanded(op);
  if (!isa<TensorType>(op.getResultTypes().front()))
    return reducer.define(op.getResults(), {0});
  return defineReduced(op, reducer, sliceLayout(reducer.layout(), op.getAxis()));
}

static LogicalResult lowerPartialReduce(tile::PartialReduceOp op, Lowering &b) {
  Reducer reducer(op, op.getAxis(), b);
  if (!(reducer.layout().shape == tile::layoutOf(op.getResultTypes().front()).shape))
    return refuseUnexpanded(op);
  return defineReduced(op, reducer, reducer.layout());
}

void addReduceRules(Rules &rules) {
  rules.add(lowerReduce);
  rules.add(lowerPartialReduce);
}

} // namespace tilewright::lower
