#include "passes/lower/Floats.h"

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

/// Converts two elements at a time. `convert` gives a word whose low bytes are the two results.
static Elements inPairs(ArrayRef<Element> elements, int resultBytes,
                        function_ref<Value(Element, Element)> convert) {
  Elements results;
  for (size_t i = 0; i < elements.size(); i += 2) {
    Value word = convert(elements[i], elements[std::min(i + 1, elements.size() - 1)]);
    results.append({{word, 0}, {word, resultBytes}});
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

/// From f32 to a narrower type, in the rounding mode that PTX calls `mode`.
static Elements narrowInPairs(Emitter &b, ArrayRef<Element> elements, Type to, StringRef mode) {
  std::string text = llvm::formatv("cvt.{0}.{1}{2}x2.f32 $0, $1, $2;", mode,
                                   isFp8(to) ? "satfinite." : "", ptxFloatName(to));
  Type pair = b.getIntegerType(16 * tile::elementBytes(to));
  return inPairs(elements, int(tile::elementBytes(to)), [&](Element low, Element high) {
    return b.resize(instruction(b, text, pair, {high.value, low.value}), b.getI32Type());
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
    Elements halves = inPairs(elements, 2, [&](Element low, Element high) {
      return instruction(b, "cvt.rn.f16x2." + ptxFloatName(from) + "x2 $0, $1;", i32,
                         b.resize(wordsOf(b, {low, high}, from).front(), i16));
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
  return narrowInPairs(b, elements, to, "rn");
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
