#include "passes/lower/Emitter.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <map>

using namespace mlir;

namespace tilewright::lower {

Emitter::Emitter(Location loc, Block *entry)
    : ImplicitLocOpBuilder(loc, entry, entry->end()), entry(entry) {}

Value Emitter::constant(TypedAttr value) {
  Value &made = constants[value];
  if (!made)
    made = OpBuilder::atBlockBegin(entry).create<arith::ConstantOp>(getLoc(), value);
  return made;
}

Value Emitter::integer(int64_t value, Type type) {
  return constant(getIntegerAttr(type, APInt(64, value).trunc(type.getIntOrFloatBitWidth())));
}

Value Emitter::zero(Type type) {
  if (type.isIntOrFloat())
    return constant(getZeroAttr(type));
  return pure<LLVM::ZeroOp>(type, {});
}

Value Emitter::pure(OperationName name, Type result, ValueRange operands,
                    DictionaryAttr attributes) {
  if (attributes && attributes.empty())
    attributes = {};
  auto operand = [&](unsigned i) { return i < operands.size() ? operands[i] : Value(); };
  Key key{name.getAsOpaquePointer(), attributes, result, operand(0), operand(1), operand(2)};
  bool remembered = operands.size() <= 3;
  if (Value known = remembered ? memo.lookup(key) : Value())
    return known;

  Operation *op = create(OperationState(getLoc(), name, operands, result,
                                        attributes ? attributes.getValue() : std::nullopt));
  Value value = op->getResult(0);
  SmallVector<OpFoldResult, 1> folded;
  if (succeeded(op->fold(folded)) && !folded.empty()) {
    if (auto other = dyn_cast<Value>(folded[0]))
      value = other;
    else if (auto number = folded[0].get<Attribute>(); isa<IntegerAttr, FloatAttr>(number))
      value = constant(cast<TypedAttr>(number));
    if (value != op->getResult(0))
      op->erase();
  }
  if (remembered)
    memo.insert(key, value);
  return value;
}

Value Emitter::compare(arith::CmpIPredicate predicate, Value a, Value b) {
  return pure<arith::CmpIOp>(getI1Type(), {a, b},
                             getNamedAttr("predicate", getI64IntegerAttr(int64_t(predicate))));
}

Value Emitter::select(Value condition, Value ifTrue, Value ifFalse) {
  return pure<arith::SelectOp>(ifTrue.getType(), {condition, ifTrue, ifFalse});
}

Value Emitter::bitcast(Value value, Type type) {
  while (isa_and_present<arith::BitcastOp, LLVM::BitcastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  if (value.getType() == type)
    return value;
  if (type.isIntOrFloat() && value.getType().isIntOrFloat())
    return pure<arith::BitcastOp>(type, value);
  return pure<LLVM::BitcastOp>(type, value);
}

Value Emitter::resize(Value value, Type type, bool isSigned) {
  unsigned from = value.getType().getIntOrFloatBitWidth(), to = type.getIntOrFloatBitWidth();
  if (from >= to)
    return from == to ? value : pure<arith::TruncIOp>(type, value);
  return isSigned ? pure<arith::ExtSIOp>(type, value) : pure<arith::ExtUIOp>(type, value);
}

Value Emitter::both(Value a, Value b) { return a && b ? binary<arith::AndIOp>(a, b) : a ? a : b; }

Value Emitter::linearMap(ArrayRef<Bits> columns, Value input) {
  // The input bits that move by the same distance share one mask and one shift.
  std::map<int, Bits> diagonals;
  for (auto [from, column] : llvm::enumerate(columns))
    for (Bits rest = column; rest; rest &= rest - 1)
      diagonals[llvm::countr_zero(rest) - int(from)] |= bit(from);
  Value sum = i32(0);
  for (auto [distance, mask] : diagonals) {
    Value part = binary<arith::AndIOp>(input, mask);
    sum = binary<arith::XOrIOp>(sum, distance < 0 ? binary<arith::ShRUIOp>(part, -distance)
                                                  : binary<arith::ShLIOp>(part, distance));
  }
  return sum;
}

Value Emitter::advance(Value pointer, Value bytes) {
  if (isConstantIntValue(bytes, 0))
    return pointer;
  return pure<LLVM::GEPOp>(
      pointer.getType(), {pointer, bytes},
      {getNamedAttr("elem_type", TypeAttr::get(getI8Type())),
       getNamedAttr("rawConstantIndices", getDenseI32ArrayAttr(LLVM::GEPOp::kDynamicIndex))});
}

Value Emitter::advance(Value pointer, int64_t bytes) {
  return advance(pointer, integer(bytes, getIntegerType(llvm::isInt<32>(bytes) ? 32 : 64)));
}

Value Emitter::extract(Value vector, unsigned index) {
  for (auto insert = vector.getDefiningOp<LLVM::InsertElementOp>(); insert;
       insert = insert.getVector().getDefiningOp<LLVM::InsertElementOp>())
    if (insert.getPosition() == i32(index))
      return insert.getValue();
  return pure<LLVM::ExtractElementOp>(cast<VectorType>(vector.getType()).getElementType(),
                                      {vector, i32(index)});
}

Value Emitter::vectorOf(ValueRange elements) {
  Type type = VectorType::get(int64_t(elements.size()), elements.front().getType());
  Value vector = pure<LLVM::UndefOp>(type, {});
  for (auto [index, element] : llvm::enumerate(elements))
    vector = pure<LLVM::InsertElementOp>(type, {vector, element, i32(int64_t(index))});
  return vector;
}

static char constraintOf(Type type) {
  if (auto pointer = dyn_cast<LLVM::LLVMPointerType>(type))
    return pointer.getAddressSpace() == 3 ? 'r' : 'l';
  if (type.isF32() || type.isF64())
    return type.isF32() ? 'f' : 'd';
  unsigned bits = type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 32;
  return bits == 1 ? 'b' : bits <= 16 ? 'h' : bits == 32 ? 'r' : 'l';
}

SmallVector<Value> Emitter::ptx(const Ptx &code) {
  std::string text = code.text;
  SmallVector<Value> operands = code.operands;
  if (code.predicate && code.predicate != boolean(true)) {
    text = "@$" + std::to_string(code.results.size() + operands.size()) + " " + text;
    operands.push_back(code.predicate);
  }
  SmallVector<std::string> constraints;
  for (Type type : code.results)
    constraints.push_back({'=', constraintOf(type)});
  for (Value operand : operands)
    constraints.push_back({constraintOf(operand.getType())});
  for (auto [index, value] : llvm::enumerate(code.initial)) {
    constraints.push_back(std::to_string(index));
    operands.push_back(value);
  }
  if (!code.pure)
    constraints.push_back("~{memory}");

  SmallVector<NamedAttribute> attributes{
      getNamedAttr("asm_string", getStringAttr(text)),
      getNamedAttr("constraints", getStringAttr(llvm::join(constraints, ",")))};
  if (!code.pure)
    attributes.push_back(getNamedAttr("has_side_effects", getUnitAttr()));
  if (code.results.empty()) {
    create<LLVM::InlineAsmOp>(TypeRange(), operands, attributes);
    return {};
  }
  bool several = code.results.size() > 1;
  Type type =
      several ? LLVM::LLVMStructType::getLiteral(getContext(), code.results) : code.results.front();
  Value all = code.pure ? pure<LLVM::InlineAsmOp>(type, operands, attributes)
                        : create<LLVM::InlineAsmOp>(type, operands, attributes).getResult(0);
  if (!several)
    return {all};
  SmallVector<Value> results;
  for (int64_t index = 0; index < int64_t(code.results.size()); ++index)
    results.push_back(create<LLVM::ExtractValueOp>(all, index));
  return results;
}

void Emitter::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = create<scf::IfOp>(TypeRange(), condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/false);
  Nested nested(*this, branch.thenBlock());
  body();
  create<scf::YieldOp>();
}

} // namespace tilewright::lower
