// The steps of a sorting network, between registers or across lanes.
#include "passes/lower/tile/Combiner.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::lower {
namespace {

class Sorter {
public:
  Sorter(tile::SortStepsOp op, Lowering &b)
      : b(b), layout(tile::layoutOf(op.getKeys().front().getType())),
        inWarp(join(layout.registers, layout.lanes)), shift(layout.shape.shift(op.getAxis())) {
    for (Value key : op.getKeys()) {
      keys.push_back(b.elements(key));
      types.push_back(getElementTypeOrSelf(key));
    }
  }

  bool isPacked() const { return types.front().isInteger(16); }
  const Elements &result(unsigned key) const { return keys[key]; }

  /// Fails if the partners lie in different warps.
  LogicalResult step(int64_t distance) {
    Bits vector = Bits(distance) << shift;
    std::optional<Bits> partner = inWarp.labelOf(vector);
    if (!partner)
      return failure();
    Bits registers = *partner & lowBits(layout.registers.size());
    Bits lanes = *partner >> layout.registers.size();
    auto sidesOf = [&](ArrayRef<Bits> bases) {
      return llvm::map_to_vector(
          bases, [&](Bits basis) -> Bits { return (basis & llvm::bit_floor(vector)) != 0; });
    };
    SmallVector<Bits> registerSides = sidesOf(layout.registers);
    Value threadSide = b.threadImage(sidesOf(layout.threads()));
    mate = isPacked() ? chooseMate(registerSides) : 0;

    SmallVector<Elements, 2> before = keys;
    for (unsigned first = 0; first < layout.numRegisters(); ++first) {
      if (first & mate)
        continue;
      // A word keeps the order of its halves.
      unsigned reg = shareWord(before[0][first ^ mate], before[0][first]) ? first ^ mate : first;
      Bits side = image(registerSides, reg & lowBits(layout.registers.size()));
      Value isLow = b.compare(arith::CmpIPredicate::eq, threadSide, b.i32(side));
      bool isPair = !lanes && getConstantIntValue(isLow);
      if (isPair && side)
        continue;
      Tuple own = read(before, reg), other = read(before, reg ^ registers);
      if (lanes)
        other = shuffle(other, lanes);
      write(reg, pick(own, other, isLow));
      if (isPair)
        write(reg ^ registers, pick(own, other, b.boolean(false)));
    }
    return success();
  }

private:
  static bool shareWord(Element low, Element high) {
    return low.value == high.value && low.byte == 0 && high.byte == 2;
  }

  /// The register bit along which two 16-bit keys go through a step in one word; 0 if none can.
  Bits chooseMate(ArrayRef<Bits> registerSides) const {
    Bits best = 0;
    for (auto [position, side] : llvm::enumerate(registerSides))
      if (!side && (!best || shareWord(keys[0][0], keys[0][bit(position)])))
        best = bit(position);
    return best;
  }

  Tuple read(ArrayRef<Elements> from, unsigned reg) {
    if (isPacked())
      return {wordsOf(b,
                      mate ? Elements{from[0][reg], from[0][reg ^ mate]} : Elements{from[0][reg]},
                      types.front())
                  .front()};
    Tuple tuple;
    for (auto [elements, type] : llvm::zip(from, types))
      tuple.push_back(valueOf(b, elements[reg], type));
    return tuple;
  }

  void write(unsigned reg, const Tuple &tuple) {
    if (mate)
      keys[0][reg ^ mate] = {tuple.front(), 2};
    for (auto [elements, value] : llvm::zip(keys, tuple))
      elements[reg] = {value, isPacked() ? 0 : -1};
  }

  Tuple shuffle(Tuple tuple, Bits lanes) {
    for (Value &value : tuple) {
      Type type = value.getType();
      SmallVector<Value> words = wordsOf(b, Element{value}, type);
      for (Value &word : words)
        word = b.create<NVVM::ShflOp>(b.getI32Type(), b.i32(-1), word, b.i32(lanes),
                                      b.i32(kWarpSize - 1), NVVM::ShflKind::bfly, UnitAttr());
      value = elementsOfWords(b, words, type, 1).front().value;
    }
    return tuple;
  }

  Value extreme(Value x, Value y, bool least) {
    if (!isPacked())
      return least ? b.binary<arith::MinUIOp>(x, y) : b.binary<arith::MaxUIOp>(x, y);
    Ptx code{least ? "min.u16x2 $0, $1, $2;" : "max.u16x2 $0, $1, $2;", {x.getType()}, {x, y}};
    code.pure = true;
    return b.ptx(code).front();
  }

  Value precedes(ArrayRef<Value> x, ArrayRef<Value> y) {
    auto less = [&](Value left, Value right) {
      if (left.getType().isInteger())
        return b.compare(arith::CmpIPredicate::ult, left, right);
      auto predicate = b.getI64IntegerAttr(int64_t(arith::CmpFPredicate::OLT));
      return b.pure<arith::CmpFOp>(b.getI1Type(), {left, right},
                                   b.getNamedAttr("predicate", predicate));
    };
    if (x.size() == 1)
      return less(x.front(), y.front());
    Value mayTie = b.binary<arith::XOrIOp>(less(y.front(), x.front()), b.boolean(true));
    return b.binary<arith::OrIOp>(less(x.front(), y.front()),
                                  b.both(mayTie, precedes(x.drop_front(), y.drop_front())));
  }

  /// The smaller tuple where the i1 `isLow` holds, else the larger.
  Tuple pick(const Tuple &own, const Tuple &other, Value isLow) {
    std::optional<int64_t> known = getConstantIntValue(isLow);
    if (own.size() == 1 && own[0].getType().isInteger(32))
      return {known ? extreme(own[0], other[0], *known)
                    : b.select(isLow, extreme(own[0], other[0], true),
                               extreme(own[0], other[0], false))};
    Value swaps = precedes(other, own);
    Value keeps = known ? swaps : b.binary<arith::XOrIOp>(swaps, isLow);
    Tuple picked;
    for (auto [mine, theirs] : llvm::zip(own, other))
      picked.push_back(known.value_or(0) ? b.select(swaps, theirs, mine)
                                         : b.select(keeps, mine, theirs));
    return picked;
  }

  Lowering &b;
  RegisterLayout layout;
  Span inWarp;
  unsigned shift;
  Bits mate = 0;
  SmallVector<Elements, 2> keys;
  SmallVector<Type, 2> types;
};

} // namespace

static LogicalResult lowerSortSteps(tile::SortStepsOp op, Lowering &b) {
  Sorter sorter(op, b);
  if (sorter.isPacked() && failed(b.target.require(op, 90, "a sorting step on 16-bit keys")))
    return failure();
  for (int64_t distance : op.getDistances())
    if (failed(sorter.step(distance)))
      return refuseUnexpanded(op);
  for (OpResult result : op.getResults())
    b.define(result, sorter.result(result.getResultNumber()));
  return success();
}

static LogicalResult lowerPermuteDigits(tile::PermuteDigitsOp op, Lowering &b) {
  return relabel(op, b, [&](Coordinates at) { return op.sourceCoordinates(std::move(at)); });
}

void addSortRules(Rules &rules) {
  rules.add(lowerSortSteps);
  rules.add(lowerPermuteDigits);
  rules.add(+[](tile::SortOp op, Lowering &) { return refuseUnexpanded(op); });
}

} // namespace tilewright::lower
