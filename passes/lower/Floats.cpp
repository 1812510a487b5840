#include "passes/lower/Floats.h"

using namespace mlir;

namespace tilewright::lower {

bool isFp8(Type type) { return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type)); }

static StringRef ptxName(Type type) {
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
      return instruction(b, "cvt.rn.f16x2." + ptxName(from) + "x2 $0, $1;", i32,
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
  return inPairs(elements, int(tile::elementBytes(to)), [&](Element low, Element high) {
    return b.resize(instruction(b,
                                Twine("cvt.rn.") + (isFp8(to) ? "satfinite." : "") + ptxName(to) +
                                    "x2.f32 $0, $1, $2;",
                                isFp8(to) ? i16 : i32, {high.value, low.value}),
                    i32);
  });
}

} // namespace tilewright::lower
