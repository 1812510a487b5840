// The rules for Triton's matrix products, with their precisions and scales.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

Value castTo(Importer &b, Value floats, Type element) {
  return b.createOrFold<tile::CastOp>(tile::withElement(floats.getType(), element), floats,
                                      tile::Rounding::NearestEven);
}

/// `count` tiles of tf32 or bf16, largest first, whose sum is nearly the f32 `whole`.
SmallVector<Value> splitFloats(Importer &b, Value whole, unsigned count, bool tf32) {
  SmallVector<Value> terms;
  while (true) {
    // The tensor cores cut the last term of tf32 off themselves.
    bool isLast = terms.size() + 1 == count;
    Value term = !tf32 ? castTo(b, whole, b.getBF16Type())
                 : isLast
                     ? whole
                     : b.create<tile::InlinePtxOp>(whole.getType(), "cvt.rna.tf32.f32 $0, $1;",
                                                   whole, 1, /*pure=*/true, b.getStringAttr("=r,f"))
                           .getResult(0);
    terms.push_back(term);
    if (isLast)
      return terms;
    whole = b.create<arith::SubFOp>(whole, castTo(b, term, b.getF32Type()));
  }
}

/// A product of f32 as the sum of the products of its operands' terms, but for the smallest.
Value multiplyInTerms(Importer &b, Value left, Value right, Value start, Precision precision) {
  bool tf32 = precision == Precision::TF32x3;
  unsigned count = precision == Precision::BF16x6 ? 3 : 2;
  SmallVector<Value> x = splitFloats(b, left, count, tf32), y = splitFloats(b, right, count, tf32);
  Type type = start.getType();
  Value zero = b.filled(type, 0), sum = zero;
  for (unsigned order = count - 1; order > 0; --order)
    for (unsigned i = 0; i <= order; ++i)
      sum = b.create<tile::DotOp>(type, x[order - i], y[i], sum, tf32);
  // The later terms of an infinity are NaN.
  sum = b.create<arith::SelectOp>(b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, sum, sum),
                                  zero, sum);
  return b.create<arith::AddFOp>(b.create<tile::DotOp>(type, x[0], y[0], sum, tf32), start);
}

LogicalResult translate(Importer &b, DotOp op) {
  if (op.getTransA() == true || op.getTransB() == true)
    return op.emitOpError() << "transposes an operand itself; use tt.trans before it";
  Value left = b.get(op.getA()), right = b.get(op.getB()), sum = b.get(op.getC());
  Type element = op.getA().getType().getElementType(), result = op.getType().getElementType();
  Precision precision = op.getInputPrecision().value_or(Precision::IEEE);
  bool isSingle = element.isF32() && op.getB().getType().getElementType().isF32() && result.isF32();
  // Where Triton has chosen the layouts, such a product stands for an exact one.
  if (isSingle && precision != Precision::TF32 && precision != Precision::IEEE &&
      !tile::hasLayout(op.getType()))
    return b.replace(op, multiplyInTerms(b, left, right, sum, precision));

  bool isFp8 = isa<FloatType>(element) && tile::elementBytes(element) == 1;
  if (isFp8)
    b.longestFp8Sum = std::min<int64_t>(b.longestFp8Sum.value_or(INT32_MAX),
                                        op.getMaxNumImpreciseAcc().value_or(0));
  bool widens = isFp8 && result.isF16();
  if (widens)
    sum = castTo(b, sum, b.getF32Type());
  bool tf32 = element.isF32() && (precision == Precision::TF32 || op.getAllowTF32() == true);
  sum = b.create<tile::DotOp>(sum.getType(), left, right, sum, tf32);
  return b.replace(op, widens ? castTo(b, sum, result) : sum);
}

/// Scales as floats of `type`. A byte is a biased exponent, and 255 stands for NaN.
Value decodeScales(Importer &b, Value scales, Type type, bool keepsNan) {
  constexpr int64_t kShift = 7, kSmallest = 0x40, kNan = 0x7fc0;
  if (isa<FloatType>(getElementTypeOrSelf(scales)))
    return castTo(b, scales, type);
  Type words = tile::withElement(scales.getType(), b.getI16Type());
  Value exponents = b.create<arith::ExtUIOp>(words, scales);
  Value bits = b.create<arith::MaxUIOp>(b.create<arith::ShLIOp>(exponents, b.filled(words, kShift)),
                                        b.filled(words, kSmallest));
  if (keepsNan)
    bits = b.create<arith::SelectOp>(
        b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, exponents, b.filled(words, UINT8_MAX)),
        b.filled(words, kNan), bits);
  return castTo(b, b.create<arith::BitcastOp>(tile::withElement(words, b.getBF16Type()), bits),
                type);
}

Value swapLastTwo(Importer &b, Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  Coordinates order(llvm::reverse(rowMajorOrder(type.getRank())));
  std::swap(order[order.size() - 2], order.back());
  return b.create<tile::TransposeOp>(type.clone(permute(type.getShape(), order)), tile, order);
}

/// One operand of a scaled product, as floats of `type`. Null after an error.
Value scaledOperand(Importer &b, DotScaledOp op, bool isLeft, Type type) {
  Value values = b.get(isLeft ? op.getA() : op.getB());
  Value scales = b.get(isLeft ? op.getAScale() : op.getBScale());
  Format format = isLeft ? op.getAElemType() : op.getBElemType();
  Coordinates shape(cast<RankedTensorType>(values.getType()).getShape());
  auto last = int64_t(shape.size()) - 1;
  if (format == Format::E2M1) {
    int64_t axis = isLeft == (isLeft ? op.getLhsKPack() : op.getRhsKPack()) ? last : last - 1;
    shape[axis] *= 2;
    if (failed(tile::report(Shape::check(shape), [&] { return op.emitOpError(); })))
      return {};
    values = unpackFp4(b, values, RankedTensorType::get(shape, type), axis);
  } else if (isa<FloatType>(getElementTypeOrSelf(values))) {
    values = castTo(b, values, type);
  } else {
    op.emitOpError() << "has an operand of " << stringifyFormat(format)
                     << " in integers; use e2m1, or floats of 8 or 16 bits";
    return {};
  }
  if (!scales)
    return values;

  // Both operands' scales have K last.
  if (!isLeft)
    std::swap(shape[last - 1], shape[last]);
  Coordinates groups(cast<RankedTensorType>(scales.getType()).getShape());
  if (ArrayRef(groups).drop_back() != ArrayRef(shape).drop_back() || shape[last] % groups.back()) {
    op.emitOpError() << "has " << shapeText(groups) << " scales for " << shapeText(shape)
                     << " values, with K last; give one scale to each group along K";
    return {};
  }
  groups.push_back(1);
  scales = b.create<tile::ExpandDimsOp>(RankedTensorType::get(groups, type),
                                        decodeScales(b, scales, type, !op.getFastMath()), last + 1);
  groups.back() = shape[last] / groups[last];
  scales = b.reshaped(b.spread(scales, RankedTensorType::get(groups, type)), shape);
  return b.create<arith::MulFOp>(values, isLeft ? scales : swapLastTwo(b, scales));
}

/// Hopper has no such instruction, so the operands are scaled as 16-bit floats, as Triton does it.
LogicalResult translate(Importer &b, DotScaledOp op) {
  for (Type type : op->getOperandTypes())
    if (tile::hasLayout(type) || cast<ShapedType>(type).getRank() < 2)
      return op.emitOpError() << "is imported only on matrices with no layouts; give Tilewright "
                                 "the kernel's TTIR, or its TTGIR for cuda:90";
  bool isHalf = op.getAElemType() == Format::FP16 || op.getBElemType() == Format::FP16;
  Type type = isHalf ? b.getF16Type() : b.getBF16Type();
  Value left = scaledOperand(b, op, /*isLeft=*/true, type);
  Value right = left ? scaledOperand(b, op, /*isLeft=*/false, type) : Value();
  if (!right)
    return failure();
  Value sum = castTo(b, b.get(op.getC()), b.getF32Type());
  sum = b.create<tile::DotOp>(sum.getType(), left, right, sum);
  return b.replace(op, castTo(b, sum, op.getType().getElementType()));
}

} // namespace

Outcome importDotOp(Importer &importer, Operation *op) {
  if (auto dot = dyn_cast<DotOp>(op))
    return translate(importer, dot);
  if (auto scaled = dyn_cast<DotScaledOp>(op))
    return translate(importer, scaled);
  return std::nullopt;
}

} // namespace tilewright::triton
