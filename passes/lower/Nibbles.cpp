#include "passes/lower/Nibbles.h"

#include "passes/lower/Opaque.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright::lower {
using tile::PackedFormat;

static Value wordInstruction(Emitter &b, StringRef text, ValueRange operands) {
  Ptx code{text.str(), {b.getI32Type()}, operands};
  code.pure = true;
  return b.ptx(code).front();
}

/// `(x & mask) ^ other`. Of two instructions with a constant each, ptxas would not make one.
static Value maskAndFlip(Emitter &b, Value x, uint32_t mask, Value other) {
  return wordInstruction(b, "lop3.b32 $0, $1, $2, $3, 0x6a;", {x, b.i32(mask), other});
}

static uint32_t halfBits(Type type, double number) {
  return FloatAttr::get(type, number).getValue().bitcastToAPInt().getZExtValue();
}

/// Two integers, each plus `offset`. Placed in the mantissa of a power of two where that counts
/// ones, an integer adds itself to it; a subtraction then takes that bias away.
static Value integerPair(Emitter &b, ArrayRef<Nibble> pair, bool isSigned, int64_t offset,
                         Type type) {
  std::array<Byte, 3> bytes;
  uint32_t mask = 0, flips = 0, biases = 0;
  for (auto [half, nibble] : llvm::enumerate(pair)) {
    // Only f16 has room for the high half of a byte where it lies.
    unsigned shift = nibble.index % 2 * 4, place = type.isF16() ? shift : 0;
    bytes[2 * half] = {b.binary<arith::ShRUIOp>(nibble.word, shift - place), nibble.index / 2};
    int64_t power = (type.isF16() ? 1024 : 128) >> place, sign = isSigned ? 8 : 0;
    mask |= 15U << place << 16 * half;
    flips |= halfBits(type, double(power + sign)) << 16 * half;
    biases |= halfBits(type, double(power + sign - offset)) << 16 * half;
  }
  Type halves = VectorType::get(2, type);
  Value biased = maskAndFlip(b, gatherBytes(b, bytes), mask, b.i32(flips));
  return b.bitcast(
      b.binary<arith::SubFOp>(b.bitcast(biased, halves), b.bitcast(b.i32(biases), halves)),
      b.getI32Type());
}

/// The low and the high byte of an fp4 number's float. One `prmt` looks up a byte for each of the
/// four numbers in half a word.
static std::array<Byte, 2> lookUpFp4(Emitter &b, Nibble nibble, Type type) {
  constexpr std::array kMagnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  unsigned half = nibble.index / 4;
  Value word = nibble.word;
  Value selector = b.binary<arith::ShRUIOp>(b.binary<arith::AndIOp>(word, 0x77777777), 16 * half);
  auto lookUp = [&](unsigned byte) {
    uint64_t table = 0;
    for (auto [i, magnitude] : llvm::enumerate(kMagnitudes))
      table |= uint64_t(halfBits(type, magnitude) >> 8 * byte & 0xff) << 8 * i;
    if (!table)
      return b.i32(0);
    // Only one half can be an immediate. ptxas would load a constant other half for every lookup.
    return wordInstruction(
        b, "prmt.b32 $0, $1, $2, $3;",
        {opaque(b, b.i32(uint32_t(table))), b.i32(uint32_t(table >> 32)), selector});
  };
  Value raised = b.binary<arith::ShLIOp>(word, 4);
  Value signs = gatherBytes(
      b, {{raised, 2 * half}, {word, 2 * half}, {raised, 2 * half + 1}, {word, 2 * half + 1}});
  return {Byte{lookUp(0), nibble.index % 4},
          Byte{maskAndFlip(b, signs, 0x80808080, lookUp(1)), nibble.index % 4}};
}

/// The same numbers in full words, with each pair in one half of a word. Few lookups then serve
/// all.
static SmallVector<Nibble> packForLookups(Emitter &b, ArrayRef<Nibble> nibbles) {
  DenseSet<std::pair<Value, unsigned>> halves;
  bool splitsPairs = false;
  for (auto [i, nibble] : llvm::enumerate(nibbles)) {
    halves.insert({nibble.word, nibble.index / 4});
    Nibble partner = nibbles[i ^ 1];
    splitsPairs |= partner.word != nibble.word || partner.index / 4 != nibble.index / 4;
  }
  if (!splitsPairs && halves.size() <= llvm::divideCeil(nibbles.size(), 4))
    return SmallVector<Nibble>(nibbles);

  DenseMap<std::pair<Value, unsigned>, unsigned> places;
  SmallVector<Byte> bytes;
  for (Nibble nibble : nibbles)
    if (places.try_emplace({nibble.word, nibble.index / 2}, bytes.size()).second)
      bytes.push_back({nibble.word, nibble.index / 2});
  return llvm::map_to_vector(nibbles, [&](Nibble nibble) {
    unsigned place = places.lookup({nibble.word, nibble.index / 2});
    return Nibble{gatherBytes(b, ArrayRef(bytes).drop_front(place & ~3U).take_front(4)),
                  place % 4 * 2 + nibble.index % 2};
  });
}

Elements unpackNibbles(Emitter &b, ArrayRef<Nibble> nibbles, PackedFormat format, Type type) {
  TILEWRIGHT_EXPECTS(nibbles.size() % 2 == 0);
  SmallVector<Value> words;
  if (format != PackedFormat::Fp4) {
    for (size_t i = 0; i < nibbles.size(); i += 2)
      words.push_back(integerPair(b, nibbles.slice(i, 2), format == PackedFormat::Int4, 0, type));
    return elementsOfWords(b, words, type, nibbles.size());
  }
  SmallVector<Byte> bytes;
  for (Nibble nibble : packForLookups(b, nibbles))
    llvm::append_range(bytes, lookUpFp4(b, nibble, type));
  for (size_t i = 0; i < bytes.size(); i += 4)
    words.push_back(gatherBytes(b, ArrayRef(bytes).slice(i, 4)));
  return elementsOfWords(b, words, type, nibbles.size());
}

/// If one of `Ops` with a constant on its right defines `value`: that constant.
template <typename... Ops>
static std::optional<int64_t> constantOperand(Value value) {
  Operation *op = value.getDefiningOp();
  APInt constant;
  if (isa_and_present<Ops...>(op) && matchPattern(op->getOperand(1), m_ConstantInt(&constant)))
    return constant.getSExtValue();
  return std::nullopt;
}

/// The nibble that a float was made from, and the constant that was added to it.
static std::optional<std::pair<Nibble, int64_t>> nibbleBehind(Value value) {
  constexpr int64_t kMaxOffset = 128;
  Operation *conversion = value.getDefiningOp();
  if (!isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(conversion) ||
      !conversion->getOperand(0).getType().isInteger(32))
    return std::nullopt;
  value = conversion->getOperand(0);
  int64_t offset = 0;
  if (std::optional<int64_t> added = constantOperand<arith::AddIOp>(value)) {
    offset = *added;
    value = value.getDefiningOp()->getOperand(0);
  }
  if (offset > kMaxOffset || offset < (isa<arith::SIToFPOp>(conversion) ? -kMaxOffset : 0) ||
      constantOperand<arith::AndIOp>(value) != 15)
    return std::nullopt;
  Nibble nibble{value.getDefiningOp()->getOperand(0)};
  while (std::optional<int64_t> shift =
             constantOperand<arith::ShRUIOp, arith::ShRSIOp>(nibble.word)) {
    if (*shift < 0 || *shift % 4 || nibble.index + *shift / 4 >= 8)
      break;
    nibble = {nibble.word.getDefiningOp()->getOperand(0), unsigned(nibble.index + *shift / 4)};
  }
  return std::pair(nibble, offset);
}

Elements narrowNibbles(Emitter &b, ArrayRef<Element> elements, Type type) {
  SmallVector<Nibble> nibbles;
  int64_t offset = 0;
  for (Element element : elements) {
    std::optional<std::pair<Nibble, int64_t>> found = nibbleBehind(element.value);
    if (!found || (!nibbles.empty() && found->second != offset))
      return {};
    nibbles.push_back(found->first);
    offset = found->second;
  }
  SmallVector<Value> words;
  for (size_t i = 0; i + 1 < nibbles.size(); i += 2)
    words.push_back(integerPair(b, ArrayRef(nibbles).slice(i, 2), false, offset, type));
  return nibbles.size() % 2 ? Elements() : elementsOfWords(b, words, type, nibbles.size());
}

/// The op that computed the elements of `value`, before they were rearranged. Null for an argument.
static Operation *makerOf(Value value) {
  Operation *op = value.getDefiningOp();
  while (isa_and_present<tile::SplatOp, tile::ExpandDimsOp, tile::BroadcastOp, tile::TransposeOp,
                         tile::ReshapeOp, tile::ExtractOp, tile::ConvertLayoutOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return op;
}

/// Whether the floats of `value` are known to be integers from -128 to `most`, which is at
/// least 15.
static bool holdsIntegersUpTo(Value value, int64_t most) {
  Operation *op = makerOf(value);
  if (auto unpack = dyn_cast_if_present<tile::UnpackOp>(op))
    return unpack.getFormat() != PackedFormat::Fp4;
  // Rounding an integer gives an integer, and `most` bounds those that either half rounds to.
  if (isa_and_present<tile::CastOp, arith::TruncFOp>(op))
    return tile::elementBytes(op->getResult(0).getType()) > 1 &&
           holdsIntegersUpTo(op->getOperand(0), most);
  if (isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    Value integers = op->getOperand(0);
    if (std::optional<int64_t> mask = constantOperand<arith::AndIOp>(integers);
        mask && *mask >= 0 && *mask <= most)
      return true;
    return getElementTypeOrSelf(integers).isInteger(8) &&
           (isa<arith::SIToFPOp>(op) ? INT8_MAX : UINT8_MAX) <= most;
  }
  APFloat constant(0.0);
  return op && matchPattern(op, m_ConstantFloat(&constant)) && constant.isInteger() &&
         constant.convertToDouble() >= -128 && constant.convertToDouble() <= double(most);
}

bool subtractsZeroPoint(Operation *op) {
  auto unpack = isa<arith::SubFOp>(op)
                    ? dyn_cast_if_present<tile::UnpackOp>(makerOf(op->getOperand(0)))
                    : nullptr;
  if (!unpack || unpack.getFormat() == PackedFormat::Fp4)
    return false;
  // The bias and the zero point must have an exact sum.
  int64_t room = unpack.getType().getElementType().isF16() ? 1024 : 128;
  return holdsIntegersUpTo(op->getOperand(1),
                           room - (unpack.getFormat() == PackedFormat::Int4 ? 8 : 0));
}

Value addPairs(Emitter &b, Value x, Value y) {
  std::optional<int64_t> left = getConstantIntValue(b.bitcast(x, b.getI32Type()));
  std::optional<int64_t> right = getConstantIntValue(b.bitcast(y, b.getI32Type()));
  if (!left || !right)
    return b.binary<arith::AddFOp>(x, y);
  auto type = cast<FloatType>(getElementTypeOrSelf(x));
  uint32_t sums = 0;
  for (unsigned shift : {0, 16}) {
    auto half = [&](int64_t word) {
      return APFloat(type.getFloatSemantics(), APInt(16, uint16_t(word >> shift)));
    };
    sums |= (half(*left) + half(*right)).bitcastToAPInt().getZExtValue() << shift;
  }
  return b.bitcast(b.i32(sums), x.getType());
}

} // namespace tilewright::lower
