#include "passes/lower/Floats.h"

#include "passes/lower/Nibbles.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace tilewright::lower {
using tile::Rounding;

bool isFp8(Type type) { return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type)); }

StringRef ptxFloatName(Type type) {
  if (isFp8(type))
    return type.isFloat8E5M2() ? "e5m2" : "e4m3";
  return type.isBF16() ? "bf16" : "f16";
}

static Value instruction(Emitter &b, const Twine &text, Type result, ValueRange operands) {
  Ptx code{text.str(), {result}, operands};
  code.pure = true;
  return b.ptx(code).front();
}

/// Converts `count` elements at a time, for which `convert` gives one word of results. The last
/// element fills up the last group.
static Elements inWords(ArrayRef<Element> elements, int count,
                        function_ref<Value(ArrayRef<Element>)> convert) {
  Elements padded(elements), results;
  padded.resize(llvm::alignTo(elements.size(), count), elements.back());
  for (size_t first = 0; first < padded.size(); first += count) {
    Value word = convert(ArrayRef(padded).slice(first, count));
    for (int i = 0; i < count; ++i)
      results.push_back({word, i * 4 / count});
  }
  results.truncate(elements.size());
  return results;
}

/// To f32 with the last bit set if anything was lost, so that a second rounding is still right.
static Value roundToOdd(Emitter &b, Value wide) {
  Value cut = instruction(b, "cvt.rz.f32.f64 $0, $1;", b.getF32Type(), wide);
  Value lost = b.create<arith::CmpFOp>(arith::CmpFPredicate::ONE,
                                       b.pure<arith::ExtFOp>(wide.getType(), cut), wide);
  return b.bitcast(
      b.binary<arith::OrIOp>(b.bitcast(cut, b.getI32Type()), b.resize(lost, b.getI32Type())),
      b.getF32Type());
}

/// From f32 to a 16-bit type, in the rounding mode that PTX calls `mode`.
static Elements narrowInPairs(Emitter &b, ArrayRef<Element> elements, Type to, StringRef mode) {
  std::string text = llvm::formatv("cvt.{0}.{1}x2.f32 $0, $1, $2;", mode, ptxFloatName(to));
  return inWords(elements, 2, [&](ArrayRef<Element> pair) {
    return instruction(b, text, b.getI32Type(), {pair[1].value, pair[0].value});
  });
}

/// ptxas 12.8 fuses two of these conversions whose results are joined, and then computes whatever
/// stood between them from a register that is not yet written. So they are joined here, at once.
static Elements narrowToFp8(Emitter &b, ArrayRef<Element> elements, Type to) {
  std::string cvt = ("cvt.rn.satfinite." + ptxFloatName(to) + "x2.f32").str();
  std::string text = "{ .reg .b16 low, high; " + cvt + " low, $2, $1; " + cvt +
                     " high, $4, $3; mov.b32 $0, {low, high}; }";
  return inWords(elements, 4, [&](ArrayRef<Element> four) {
    return instruction(b, text, b.getI32Type(),
                       {four[0].value, four[1].value, four[2].value, four[3].value});
  });
}

Elements castFloats(Emitter &b, ArrayRef<Element> elements, Type from, Type to) {
  Type f32 = b.getF32Type(), f16 = b.getF16Type(), i16 = b.getI16Type(), i32 = b.getI32Type();
  auto each = [&](function_ref<Value(Value)> convert) {
    Elements results;
    for (Element element : elements)
      results.push_back({convert(valueOf(b, element, from))});
    return results;
  };
  if (from == to)
    return Elements(elements);
  if (isFp8(from)) {
    Elements halves = inWords(elements, 2, [&](ArrayRef<Element> pair) {
      return instruction(b, "cvt.rn.f16x2." + ptxFloatName(from) + "x2 $0, $1;", i32,
                         b.resize(wordsOf(b, pair, from).front(), i16));
    });
    return castFloats(b, halves, f16, to);
  }
  if (from.isF64())
    return to.isF32() ? each([&](Value x) { return b.pure<arith::TruncFOp>(f32, x); })
                      : castFloats(b, each([&](Value x) { return roundToOdd(b, x); }), f32, to);
  if (!from.isF32())
    return castFloats(b, each([&](Value x) { return b.pure<arith::ExtFOp>(f32, x); }), f32, to);
  if (to.isF64())
    return each([&](Value x) { return b.pure<arith::ExtFOp>(to, x); });
  if (isFp8(to))
    return narrowToFp8(b, elements, to);
  Elements unpacked = narrowNibbles(b, elements, to);
  return unpacked.empty() ? narrowInPairs(b, elements, to, "rn") : unpacked;
}

/// Corrects `nearest`, the value of `type` that is nearest to the f32 `exact`, by at most one step.
/// The hardware has only some pairs of direction and narrow type.
static Element stepToward(Emitter &b, Value exact, Element nearest, Value widened, Type type,
                          Rounding rounding) {
  using Compare = arith::CmpFPredicate;
  Type i32 = b.getI32Type();
  Value wanted = b.create<LLVM::FAbsOp>(exact), got = b.create<LLVM::FAbsOp>(widened);
  Value outward = b.boolean(false);
  if (rounding != Rounding::TowardZero)
    outward = b.create<arith::CmpFOp>(rounding == Rounding::Up ? Compare::OGT : Compare::OLT, exact,
                                      b.zero(exact.getType()));
  Value grows = b.create<arith::CmpFOp>(Compare::OLT, got, wanted);
  if (isFp8(type)) {
    APFloat largest = APFloat::getLargest(cast<FloatType>(type).getFloatSemantics());
    Value limit = b.constant(b.getF32FloatAttr(largest.convertToFloat()));
    grows = b.both(grows, b.create<arith::CmpFOp>(Compare::OLT, got, limit));
  }
  Value shrinks = b.create<arith::CmpFOp>(Compare::OGT, got, wanted);
  Value step = b.select(outward, b.resize(grows, i32), b.resize(shrinks, i32, /*isSigned=*/true));
  return {b.binary<arith::AddIOp>(wordsOf(b, nearest, type).front(), step), 0};
}

Elements roundFloats(Emitter &b, ArrayRef<Element> elements, Type from, Type to,
                     Rounding rounding) {
  Type f32 = b.getF32Type();
  if (rounding == Rounding::NearestEven || from == to ||
      tile::elementBytes(to) > tile::elementBytes(from))
    return castFloats(b, elements, from, to);

  Elements results;
  if (to.isF32()) {
    StringRef mode = rounding == Rounding::TowardZero ? "rz"
                     : rounding == Rounding::Up       ? "rp"
                                                      : "rm";
    for (Element element : elements)
      results.push_back({instruction(b, "cvt." + mode + ".f32.f64 $0, $1;", f32, element.value)});
    return results;
  }
  Elements exact =
      from.isF64() ? llvm::map_to_vector<1>(
                         elements, [&](Element each) { return Element{roundToOdd(b, each.value)}; })
                   : castFloats(b, elements, from, f32);
  if (rounding == Rounding::TowardZero && !isFp8(to))
    return narrowInPairs(b, exact, to, "rz");
  Elements nearest = castFloats(b, exact, f32, to);
  for (auto [x, near, widened] : llvm::zip(exact, nearest, castFloats(b, nearest, to, f32)))
    results.push_back(stepToward(b, x.value, near, widened.value, to, rounding));
  return results;
}

} // namespace tilewright::lower
