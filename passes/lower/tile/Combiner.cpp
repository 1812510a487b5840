#include "passes/lower/tile/Combiner.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace tilewright::lower {

Combiner::Combiner(Operation *op, Lowering &b) : body(op->getRegion(0).front()), b(b) {}

Tuple Combiner::combine(const Tuple &first, const Tuple &second) {
  for (auto [argument, value] :
       llvm::zip(body.getArguments(), llvm::concat<const Value>(first, second)))
    b.define(argument, ValueRange(value));
  if (succeeded(outcome))
    outcome = b.lowerOps(body);
  if (failed(outcome))
    return first;
  return llvm::map_to_vector<2>(body.getTerminator()->getOperands(),
                                [&](Value result) { return b.scalar(result); });
}

Tuple Combiner::select(Value condition, const Tuple &ifTrue, const Tuple &ifFalse) {
  Tuple chosen(ifTrue);
  if (condition)
    for (auto [value, other] : llvm::zip(chosen, ifFalse))
      value = b.select(condition, value, other);
  return chosen;
}

SmallVector<Tuple> Combiner::exchange(ArrayRef<Tuple> tuples, Value lanes) {
  SmallVector<Tuple> received(tuples.size());
  for (size_t member = 0; member < tuples.front().size(); ++member) {
    Type type = body.getArgument(member).getType();
    Elements sent;
    for (const Tuple &tuple : tuples)
      sent.push_back({tuple[member]});
    SmallVector<Value> words = wordsOf(b, sent, type);
    for (Value &word : words)
      word = b.create<NVVM::ShflOp>(b.getI32Type(), b.i32(-1), word, lanes, b.i32(kWarpSize - 1),
                                    NVVM::ShflKind::bfly, UnitAttr());
    for (auto [tuple, element] : llvm::zip(received, elementsOfWords(b, words, type, sent.size())))
      tuple.push_back(valueOf(b, element, type));
  }
  return received;
}

Operation *Combiner::onlyOp() const {
  Operation &op = body.front();
  bool isAlone = body.getOperations().size() == 2 && body.getNumArguments() == 2 &&
                 body.back().getOperand(0).getDefiningOp() == &op;
  return isAlone && op.getNumOperands() == 2 &&
                 std::is_permutation(op.operand_begin(), op.operand_end(), body.args_begin())
             ? &op
             : nullptr;
}

Tuple Combiner::combineInOrder(const Tuple &own, const Tuple &other, Value isFirst) {
  if (std::optional<int64_t> known = getConstantIntValue(isFirst))
    return *known ? combine(own, other) : combine(other, own);
  Operation *op = onlyOp();
  Type type = body.getArgument(0).getType();
  // A plain add would fuse with the product that made `own`, but not with its rounded twin.
  bool hasAdd = type.isF32() || type.isF16() || (type.isBF16() && b.target.capability >= 90);
  if (isa_and_present<arith::AddFOp>(op) && hasAdd) {
    Ptx code{llvm::formatv("add.rn.{0} $0, $1, $2;", type), {type}, {own[0], other[0]}};
    code.pure = true;
    return {b.ptx(code).front()};
  }
  // Of two NaNs, an f64 instruction keeps the payload of one operand.
  if (op && op->hasTrait<OpTrait::IsCommutative>() && !isa<arith::AddFOp>(op) && !type.isF64())
    return combine(own, other);
  Tuple first = select(isFirst, own, other);
  return combine(first, select(isFirst, other, own));
}

Tuple Combiner::identity() {
  Type type = body.getArgument(0).getType();
  if (isa_and_present<arith::AddIOp>(onlyOp()))
    return {b.zero(registerType(type))};
  if (isa_and_present<arith::AddFOp>(onlyOp()) && type == registerType(type))
    return {b.constant(b.getFloatAttr(type, -0.0))};
  return {};
}

SmallVector<Tuple> Combiner::read(ValueRange tiles) {
  SmallVector<Tuple> tuples(b.elements(tiles.front()).size());
  for (Value tile : tiles)
    for (auto [tuple, value] : llvm::zip(tuples, b.values(tile)))
      tuple.push_back(value);
  return tuples;
}

void Combiner::define(ValueRange tiles, ArrayRef<Tuple> tuples) {
  for (auto [member, tile] : llvm::enumerate(tiles)) {
    Elements elements;
    for (const Tuple &tuple : tuples)
      elements.push_back({tuple[member]});
    b.define(tile, std::move(elements));
  }
}

LogicalResult refuseUnexpanded(Operation *op) {
  return op->emitOpError() << "needs data that other threads hold; run -tile-expand first";
}

} // namespace tilewright::lower
