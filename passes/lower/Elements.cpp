#include "passes/lower/Elements.h"

#include "dialect/tile/Types.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace tilewright::lower {

Type registerType(Type type) {
  type = getElementTypeOrSelf(type);
  if (isa<LLVM::LLVMPointerType>(type))
    return LLVM::LLVMPointerType::get(type.getContext(), 1);
  if (type.isIndex())
    return IntegerType::get(type.getContext(), 64);
  if (isa<FloatType>(type) && type.getIntOrFloatBitWidth() == 8)
    return IntegerType::get(type.getContext(), 8);
  return type;
}

Elements plainElements(ValueRange values) {
  Elements elements;
  for (Value value : values)
    elements.push_back({value});
  return elements;
}

Value valueOf(Emitter &b, Element element, Type type) {
  type = registerType(type);
  if (!element.isPacked()) {
    if (!element.offset)
      return element.value;
    return type.isInteger() ? b.binary<arith::AddIOp>(element.value, element.offset)
                            : b.advance(element.value, element.offset);
  }
  if (type.isInteger(1))
    return b.compare(arith::CmpIPredicate::ne,
                     b.binary<arith::AndIOp>(element.value, bit(8 * element.byte)), b.i32(0));
  if (type.isInteger(8))
    return b.resize(b.binary<arith::ShRUIOp>(element.value, 8 * element.byte), type);
  return b.extract(b.bitcast(element.value, VectorType::get(2, type)), element.byte / 2);
}

/// The words that hold a plain value; bytes beyond its size do not matter.
static SmallVector<Value, 2> wordsHolding(Emitter &b, Value value) {
  Type word = b.getI32Type();
  if (isa<LLVM::LLVMPointerType>(value.getType()))
    value = b.pure<LLVM::PtrToIntOp>(b.getI64Type(), value);
  unsigned bits = value.getType().getIntOrFloatBitWidth();
  if (bits == 64) {
    Value pair = b.bitcast(value, VectorType::get(2, word));
    return {b.extract(pair, 0), b.extract(pair, 1)};
  }
  value = b.bitcast(value, b.getIntegerType(bits));
  if (auto cut = value.getDefiningOp<arith::TruncIOp>();
      cut && bits > 1 && cut.getIn().getType() == word)
    return {cut.getIn()};
  return {b.resize(value, word)};
}

SmallVector<Byte> bytesOf(Emitter &b, ArrayRef<Element> elements, Type type) {
  unsigned size = tile::elementBytes(type);
  SmallVector<Byte> bytes;
  for (Element element : elements) {
    SmallVector<Value, 2> words{element.value};
    if (!element.isPacked())
      words = wordsHolding(b, valueOf(b, element, type));
    for (unsigned i = 0; i < size; ++i)
      bytes.push_back({words[i / 4], std::max(element.byte, 0) + i % 4});
  }
  return bytes;
}

Elements elementsOf(Emitter &b, ArrayRef<Byte> bytes, Type type) {
  unsigned size = tile::elementBytes(type);
  type = registerType(type);
  Elements elements;
  for (; !bytes.empty(); bytes = bytes.drop_front(size)) {
    Byte first = bytes.front();
    if (size == 1 || (size == 2 && first.index % 2 == 0 && bytes[1].word == first.word &&
                      bytes[1].index == first.index + 1)) {
      elements.push_back({first.word, int(first.index)});
      continue;
    }
    Value low = gatherBytes(b, bytes.take_front(std::min(size, 4u)));
    if (size <= 4) {
      elements.push_back(size == 2 ? Element{low, 0} : Element{b.bitcast(low, type)});
      continue;
    }
    Value pair = b.vectorOf({low, gatherBytes(b, bytes.slice(4, 4))});
    elements.push_back({type.isIntOrFloat()
                            ? b.bitcast(pair, type)
                            : b.pure<LLVM::IntToPtrOp>(type, b.bitcast(pair, b.getI64Type()))});
  }
  return elements;
}

/// Each hex digit of `selector` picks one of the eight bytes of `low` and `high`.
static Value permuteBytes(Emitter &b, Value low, Value high, unsigned selector) {
  std::optional<int64_t> lowValue = getConstantIntValue(low), highValue = getConstantIntValue(high);
  if (lowValue && highValue) {
    uint64_t all = uint32_t(*lowValue) | uint64_t(*highValue) << 32, result = 0;
    for (unsigned i = 0; i < 4; ++i)
      result |= (all >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return b.i32(int64_t(result));
  }
  // Two 16-bit values are joined by a move, which ptxas can merge into what computes them.
  auto half = [](Value word) {
    auto wide = word.getDefiningOp<arith::ExtUIOp>();
    return wide && wide.getIn().getType().isInteger(16) ? wide.getIn() : Value();
  };
  if ((selector == 0x5410 || selector == 0x1010) && half(low) && half(high))
    return b.bitcast(b.vectorOf({half(low), half(high)}), b.getI32Type());
  Ptx code{llvm::formatv("prmt.b32 $0, $1, $2, {0:x4};", selector), {b.getI32Type()}, {low, high}};
  code.pure = true;
  return b.ptx(code).front();
}

Value gatherBytes(Emitter &b, ArrayRef<Byte> bytes) {
  SmallVector<Value, 4> words;
  unsigned selector = 0;
  for (unsigned i = 0; i < 4; ++i) {
    unsigned choice = i;
    if (i < bytes.size() && bytes[i].word) {
      if (!llvm::is_contained(words, bytes[i].word))
        words.push_back(bytes[i].word);
      choice = (llvm::find(words, bytes[i].word) - words.begin()) * 4 + bytes[i].index;
    }
    selector |= choice << 4 * i;
  }
  if (words.empty())
    return b.i32(0);
  if (words.size() <= 2)
    return selector == 0x3210 ? words[0] : permuteBytes(b, words.front(), words.back(), selector);

  // Gather pairs first. Each pair brings its neighbours along, which the next word of a 4x4
  // transpose of bytes then finds made.
  SmallVector<Byte, 4> paired(bytes);
  for (unsigned i = 0; i + 1 < bytes.size(); i += 2) {
    Byte first = bytes[i], second = bytes[i + 1];
    if (!first.word || !second.word)
      continue;
    unsigned odd = first.index & 1, pair = (first.index ^ odd) | (4 + (second.index ^ odd)) << 4;
    Value word = permuteBytes(b, first.word, second.word, pair | (pair ^ 0x11) << 8);
    paired[i] = {word, 2 * odd};
    paired[i + 1] = {word, 2 * odd + 1};
  }
  return gatherBytes(b, paired);
}

SmallVector<Value> wordsOf(Emitter &b, ArrayRef<Element> elements, Type type) {
  SmallVector<Byte> bytes = bytesOf(b, elements, type);
  SmallVector<Value> words;
  for (size_t first = 0; first < bytes.size(); first += 4)
    words.push_back(gatherBytes(b, ArrayRef(bytes).drop_front(first).take_front(4)));
  return words;
}

Elements elementsOfWords(Emitter &b, ValueRange words, Type type, size_t count) {
  SmallVector<Byte> bytes;
  for (unsigned i = 0; i < count * tile::elementBytes(type); ++i)
    bytes.push_back({words[i / 4], i % 4});
  return elementsOf(b, bytes, type);
}

} // namespace tilewright::lower
