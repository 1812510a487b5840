// The ops of arith and math: on symbolic indices or on packed words where that is possible, else
// element by element.
#include "passes/lower/Floats.h"
#include "passes/lower/Nibbles.h"
#include "passes/lower/PossibleBits.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::lower {

static bool isIndexLike(Type type) { return type.isInteger(32) || type.isInteger(64); }

static Element constantElement(Lowering &b, Attribute value, Type type) {
  if (auto number = dyn_cast<FloatAttr>(value))
    return {isFp8(type)
                ? b.integer(number.getValue().bitcastToAPInt().getSExtValue(), b.getI8Type())
                : b.constant(number)};
  int64_t integer = cast<IntegerAttr>(value).getValue().getSExtValue();
  type = registerType(type);
  return isIndexLike(type) ? Element{b.zero(type), -1, integer} : Element{b.integer(integer, type)};
}

static LogicalResult lowerConstant(arith::ConstantOp op, Lowering &b) {
  Type type = op.getType();
  if (isa<IntegerAttr, FloatAttr>(op.getValue())) {
    b.define(op, Elements{constantElement(b, op.getValue(), type)});
    return success();
  }
  if (!isa<TensorType>(type) || !getElementTypeOrSelf(type).isIntOrFloat())
    return op.emitOpError() << "is a constant of " << type
                            << ", but only numbers can be constant; make a pointer with "
                               "tile.int_to_ptr";
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat)
    return op.emitOpError() << "has elements that differ, which a kernel cannot hold as a "
                               "constant; compute them from tile.range, or load them";
  b.define(op, Elements(tile::layoutOf(type).numRegisters(),
                        constantElement(b, splat.getSplatValue<Attribute>(), type)));
  return success();
}

/// Sums, and products with constants, keep a base and a constant apart.
static bool lowerSymbolically(Operation *op, Lowering &b) {
  Type type = registerType(op->getResult(0).getType());
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp>(op) || !isIndexLike(type))
    return false;
  unsigned width = type.getIntOrFloatBitWidth();
  auto isConstant = [&](Element element) { return element.value == b.zero(type); };
  Elements results;
  for (auto [left, right] :
       llvm::zip(b.elements(op->getOperand(0)), b.elements(op->getOperand(1)))) {
    Element x = left, y = right;
    Value base;
    uint64_t offset = 0;
    if (isa<arith::MulIOp>(op) && isConstant(x))
      std::swap(x, y);
    if (isa<arith::AddIOp>(op)) {
      base = b.binary<arith::AddIOp>(x.value, y.value);
      offset = uint64_t(x.offset) + y.offset;
    } else if (isa<arith::SubIOp>(op)) {
      base = b.binary<arith::SubIOp>(x.value, y.value);
      offset = uint64_t(x.offset) - y.offset;
    } else if (isConstant(y) && (isa<arith::MulIOp>(op) || uint64_t(y.offset) < width)) {
      uint64_t factor = isa<arith::MulIOp>(op) ? y.offset : uint64_t(1) << y.offset;
      base = b.binary<arith::MulIOp>(x.value, int64_t(factor));
      offset = x.offset * factor;
    } else {
      base = b.pure(op->getName(), type, {valueOf(b, x, type), valueOf(b, y, type)});
    }
    results.push_back({base, -1, llvm::SignExtend64(offset, width)});
  }
  b.define(op->getResult(0), std::move(results));
  return true;
}

/// Compares a range with a few limits as `constant < limit - base`. The range's elements then take
/// no registers, which they would do throughout a loop.
static bool lowerRangeComparison(Operation *op, Lowering &b) {
  using P = arith::CmpIPredicate;
  constexpr int64_t kSmall = 1 << 24;
  auto compare = dyn_cast<arith::CmpIOp>(op);
  if (!compare || !getElementTypeOrSelf(compare.getLhs()).isInteger(32) ||
      !llvm::is_contained({P::slt, P::sle, P::sgt, P::sge}, compare.getPredicate()))
    return false;
  const Elements &range = b.elements(compare.getLhs()), &limits = b.elements(compare.getRhs());
  DenseSet<std::tuple<Value, Value, int64_t>> differences;
  for (auto [index, limit] : llvm::zip(range, limits)) {
    if (possibleBits(index.value) >= kSmall || std::abs(index.offset) >= kSmall)
      return false;
    differences.insert({index.value, limit.value, limit.offset});
  }
  if (4 * differences.size() > range.size())
    return false;
  Elements results;
  for (auto [index, limit] : llvm::zip(range, limits)) {
    auto holdsAt = [&, bound = limit.offset](int64_t value) {
      return arith::applyCmpPredicate(compare.getPredicate(), APInt(64, value), APInt(64, bound));
    };
    if (limit.value == b.i32(0) &&
        holdsAt(index.offset) == holdsAt(index.offset + int64_t(possibleBits(index.value)))) {
      results.push_back({b.boolean(holdsAt(index.offset))});
      continue;
    }
    // Raising a very low limit changes no outcome, and keeps the difference from overflowing.
    Value raised = b.binary<arith::MaxSIOp>(valueOf(b, limit, b.getI32Type()), -kSmall);
    results.push_back({b.compare(compare.getPredicate(), b.i32(index.offset),
                                 b.binary<arith::SubIOp>(raised, index.value))});
  }
  b.define(compare, std::move(results));
  return true;
}

/// The registers whose elements share each word of `elements`, by their place in it; -1 for a gap.
/// Empty unless the elements are packed, mostly without gaps.
static SmallVector<std::array<int, 4>> groupByWord(ArrayRef<Element> elements, unsigned size) {
  SmallVector<std::array<int, 4>> groups;
  DenseMap<Value, size_t> open;
  for (auto [reg, element] : llvm::enumerate(elements)) {
    if (!element.isPacked())
      return {};
    auto [slot, isNew] = open.try_emplace(element.value, groups.size());
    if (isNew || groups[slot->second][element.byte] >= 0) {
      slot->second = groups.size();
      groups.push_back({-1, -1, -1, -1});
    }
    groups[slot->second][element.byte] = int(reg);
  }
  if (groups.size() * 3 > elements.size() * 2 && elements.size() * size >= 4)
    return {};
  return groups;
}

/// The op to emit for one element or word: an LLVM intrinsic where the GPU has an instruction for
/// it.
static OperationName scalarOpName(Operation *op) {
  StringRef name = llvm::StringSwitch<StringRef>(op->getName().getStringRef())
                       .Case("math.absf", "llvm.intr.fabs")
                       .Case("math.ceil", "llvm.intr.ceil")
                       .Case("math.floor", "llvm.intr.floor")
                       .Case("math.fma", "llvm.intr.fma")
                       .Case("math.roundeven", "llvm.intr.roundeven")
                       .Case("math.sqrt", "llvm.intr.sqrt")
                       .Case("math.trunc", "llvm.intr.trunc")
                       .Default("");
  return name.empty() ? op->getName() : OperationName(name, op->getContext());
}

/// Whether `op` picks each of its elements by the tile `condition`.
static bool selectsBy(Value condition, Operation *op) {
  auto select = dyn_cast<arith::SelectOp>(op);
  return select && select.getCondition() == condition && isa<TensorType>(condition.getType());
}

/// Picks each half of a word by the condition of its register in `group`.
static Value selectHalves(Lowering &b, ArrayRef<Value> conditions, const std::array<int, 4> &group,
                          Value ifTrue, Value ifFalse) {
  Value mask = b.i32(0);
  for (int byte : {0, 2})
    if (group[byte] >= 0)
      mask = b.select(conditions[group[byte]],
                      b.binary<arith::OrIOp>(mask, byte ? -0x10000 : 0xFFFF), mask);
  Ptx blend{"lop3.b32 $0, $1, $2, $3, 0xCA;", {b.getI32Type()}, {mask, ifTrue, ifFalse}};
  blend.pure = true;
  return b.ptx(blend).front();
}

/// Works on whole words, following the way in which an operand is already packed.
static bool lowerPacked(Operation *op, Lowering &b) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  unsigned size = tile::elementBytes(type);
  bool isHalf =
      (type.isF16() || type.isBF16()) && isa<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                                             math::FmaOp, arith::MaxNumFOp, arith::MinNumFOp>(op);
  bool isBitwise = size < 4 && isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op);
  bool isLowBit = isa<arith::TruncIOp>(op) && tile::elementBytes(op->getOperand(0).getType()) == 1;
  // A word's mask costs as much as selecting each half, so it pays only if it is used again.
  bool isSelect = size == 2 && selectsBy(op->getOperand(0), op) &&
                  llvm::count_if(op->getOperand(0).getUsers(), [&](Operation *user) {
                    return selectsBy(op->getOperand(0), user);
                  }) > 1;
  if (!isHalf && !isBitwise && !isLowBit && !isSelect)
    return false;
  ValueRange sources = op->getOperands().drop_front(isSelect);
  SmallVector<std::array<int, 4>> groups;
  for (Value operand : sources)
    if (groups.empty())
      groups = groupByWord(b.elements(operand), size);
  if (groups.empty())
    return false;

  Type wordType = isHalf ? Type(VectorType::get(2, type)) : b.getI32Type();
  SmallVector<SmallVector<Byte>> operands;
  SmallVector<Value> conditions = isSelect ? b.values(op->getOperand(0)) : SmallVector<Value>();
  for (Value operand : sources)
    operands.push_back(bytesOf(b, b.elements(operand), operand.getType()));
  Elements results(operands.front().size() / size);
  bool isZeroPoint = subtractsZeroPoint(op);
  for (const std::array<int, 4> &group : groups) {
    SmallVector<Value, 2> words;
    for (ArrayRef<Byte> bytes : operands) {
      std::array<Byte, 4> picked;
      for (unsigned i = 0; i < 4; ++i)
        if (int reg = group[i / size * size]; reg >= 0)
          picked[i] = bytes[reg * size + i % size];
      words.push_back(b.bitcast(gatherBytes(b, picked), wordType));
    }
    if (auto unbias = words[0].getDefiningOp<arith::SubFOp>(); unbias && isZeroPoint)
      words = {unbias.getLhs(), addPairs(b, words[1], unbias.getRhs())};
    Value word;
    if (isSelect)
      word = selectHalves(b, conditions, group, words[0], words[1]);
    else if (isLowBit)
      word = b.binary<arith::AndIOp>(words[0], 0x01010101);
    else
      word = b.bitcast(b.pure(scalarOpName(op), wordType, words), b.getI32Type());
    for (auto [byte, reg] : llvm::enumerate(group))
      if (reg >= 0)
        results[reg] = {word, int(byte)};
  }
  b.define(op->getResult(0), std::move(results));
  return true;
}

/// Ops that leave the bits of a packed element as they are.
static bool lowerInPlace(Operation *op, Lowering &b) {
  Value source = op->getOperand(0), result = op->getResult(0);
  if (!isa<arith::BitcastOp, arith::ExtUIOp>(op) ||
      tile::elementBytes(source.getType()) != tile::elementBytes(result.getType()))
    return false;
  Type type = registerType(result.getType());
  Elements results = b.elements(source);
  for (Element &element : results)
    if (!element.isPacked()) {
      Value value = valueOf(b, element, source.getType());
      element = {isa<arith::BitcastOp>(op) ? b.bitcast(value, type) : b.resize(value, type)};
    }
  b.define(result, std::move(results));
  return true;
}

/// Whether the op has no instruction for this narrow float, and is computed in f32.
static bool needsWidening(Operation *op, Type type) {
  if (!isa<FloatType>(type) || tile::elementBytes(type) >= 4 || isa<arith::SelectOp>(op))
    return false;
  return isFp8(type) || !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(op);
}

/// Whether one condition picks a value of several parts, such as a buffer, or a packed tile.
static bool picksWholeWords(arith::SelectOp op, Lowering &b) {
  const Elements &elements = b.elements(op.getTrueValue());
  if (!isa<TensorType>(op.getType()))
    return !tile::isElementType(op.getType()) && !op.getType().isIndex();
  return !isa<TensorType>(op.getCondition().getType()) &&
         (elements.front().isPacked() || b.elements(op.getFalseValue()).front().isPacked());
}

/// One element of an op for which LLVM's own instruction will not do: it is undefined at the edges
/// of its range, and would be folded to anything, or it is exact where speed is asked for. Null for
/// other ops.
static Value withOwnInstruction(Operation *op, Type result, ValueRange operands, Lowering &b) {
  if (isa<arith::DivSIOp, arith::RemSIOp>(op) && isConstantIntValue(operands[1], -1))
    return isa<arith::DivSIOp>(op) ? b.binary<arith::SubIOp>(b.zero(result), operands[0])
                                   : b.zero(result);
  if (auto divide = dyn_cast<arith::DivFOp>(op);
      divide && result.isF32() &&
      bitEnumContainsAll(divide.getFastmath(), arith::FastMathFlags::afn)) {
    Ptx approximate{"div.full.f32 $0, $1, $2;", {result}, operands};
    approximate.pure = true;
    return b.ptx(approximate).front();
  }
  if (!isa<arith::FPToSIOp, arith::FPToUIOp>(op) || !isIndexLike(result))
    return {};
  Ptx saturating{llvm::formatv("cvt.rzi.{0}{1}.f{2} $0, $1;", isa<arith::FPToSIOp>(op) ? "s" : "u",
                               result.getIntOrFloatBitWidth(),
                               operands[0].getType().getIntOrFloatBitWidth()),
                 {result},
                 {operands[0]}};
  saturating.pure = true;
  return b.ptx(saturating).front();
}

static LogicalResult lowerEachElement(Operation *op, Lowering &b) {
  auto computed = [&](Value value) {
    Type type = getElementTypeOrSelf(value);
    // A 32-bit or wider integer is exact in f64, but would be rounded twice through f32.
    bool isWide = isa<arith::SIToFPOp, arith::UIToFPOp>(op) && type.isBF16() &&
                  tile::elementBytes(op->getOperand(0).getType()) >= 4;
    return !needsWidening(op, type) ? type : isWide ? b.getF64Type() : b.getF32Type();
  };
  SmallVector<SmallVector<Value>> operands;
  size_t count = 1;
  for (Value operand : op->getOperands()) {
    Type type = computed(operand);
    Elements elements = castFloats(b, b.elements(operand), getElementTypeOrSelf(operand), type);
    operands.push_back(
        llvm::map_to_vector(elements, [&](Element each) { return valueOf(b, each, type); }));
    count = std::max(count, elements.size());
  }

  OperationName name = scalarOpName(op);
  SmallVector<NamedAttribute> attributes;
  if (Attribute predicate = op->getAttr("predicate"))
    attributes.push_back(b.getNamedAttr("predicate", predicate));
  DictionaryAttr dictionary = b.getDictionaryAttr(attributes);
  auto types = llvm::map_to_vector(op->getResults(),
                                   [&](Value result) { return registerType(computed(result)); });
  SmallVector<Elements> results(types.size());
  for (size_t reg = 0; reg < count; ++reg) {
    auto own =
        llvm::map_to_vector(operands, [&](ArrayRef<Value> all) { return all[reg % all.size()]; });
    if (types.size() == 1) {
      Value defined = withOwnInstruction(op, types[0], own, b);
      results[0].push_back({defined ? defined : b.pure(name, types[0], own, dictionary)});
      continue;
    }
    Operation *made = b.create(OperationState(b.getLoc(), name, own, types));
    for (auto [all, value] : llvm::zip(results, made->getResults()))
      all.push_back({value});
  }
  for (auto [result, elements] : llvm::zip(op->getResults(), results))
    b.define(result, castFloats(b, elements, computed(result), getElementTypeOrSelf(result)));
  return success();
}

LogicalResult lowerArithmetic(Operation *op, Lowering &b) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return lowerConstant(constant, b);
  if (lowerSymbolically(op, b) || lowerRangeComparison(op, b) || lowerPacked(op, b) ||
      lowerInPlace(op, b))
    return success();

  Value source = op->getOperand(0), result = op->getResult(0);
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    mapElements(op, b, [&](ValueRange x) {
      return b.resize(x[0], registerType(result.getType()), isa<arith::IndexCastOp>(op));
    });
    return success();
  }
  if (!isa<arith::SelectOp>(op) && (isFp8(source.getType()) || isFp8(result.getType())) &&
      failed(b.target.require(op, 89, "computing with fp8")))
    return failure();
  if (!isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    if (auto select = dyn_cast<arith::SelectOp>(op); select && picksWholeWords(select, b)) {
      SmallVector<Value> parts;
      for (auto [x, y] : llvm::zip(b.carry(op->getOperand(1)), b.carry(op->getOperand(2))))
        parts.push_back(b.select(b.scalar(source), x, y));
      b.defineCarried(result, parts);
      return success();
    }
    return lowerEachElement(op, b);
  }
  if (auto cut = dyn_cast<arith::TruncFOp>(op);
      cut && cut.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
                 arith::RoundingMode::to_nearest_even)
    return op->emitOpError() << "has a rounding mode other than to_nearest_even; use tile.cast";
  b.define(result, castFloats(b, b.elements(source), getElementTypeOrSelf(source),
                              getElementTypeOrSelf(result)));
  return success();
}

} // namespace tilewright::lower
