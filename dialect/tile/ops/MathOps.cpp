#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

LogicalResult CastOp::verify() {
  return verifyAlike(*this, {getSource().getType(), getType()}, "source and result");
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  return getSource().getType() == getType() ? getSource() : Value();
}

LogicalResult ApproxOp::verify() {
  Type element = getElementTypeOrSelf(getType());
  if (element.isF32() || element.isF16() || element.isBF16())
    return success();
  return emitOpError() << "takes f16, bf16 or f32, not " << element
                       << "; cast to f32, or use the exact function";
}

LogicalResult LibdeviceOp::verify() {
  StringRef name = getCallee();
  if (!name.consume_front("__nv_") || name.empty() ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return emitOpError() << "calls " << getCalleeAttr()
                         << ", which is no name of libdevice; write one such as \"__nv_erff\"";
  SmallVector<Type> types(getOperandTypes());
  types.push_back(getType());
  return verifyAlike(*this, types, "inputs and result");
}

static LogicalResult verifyDotShapes(DotOp op) {
  ArrayRef<int64_t> a = op.getA().getType().getShape(), b = op.getB().getType().getShape();
  auto refuse = [&] {
    return op.emitOpError() << "cannot multiply " << shapeText(a) << " by " << shapeText(b) << "; ";
  };
  if (a.size() != b.size() || a.size() < 2 || a.size() > 3)
    return refuse() << "give both two dimensions, or three for a batch";
  if (a.back() != b[b.size() - 2])
    return refuse() << "the first has " << a.back() << " columns, so the second needs as many rows";
  if (a.drop_back(2) != b.drop_back(2))
    return refuse() << "give both the same batch extent";
  Coordinates product(a);
  product.back() = b.back();
  return verifyExtents(op, op.getType(), product);
}

LogicalResult DotOp::verify() {
  if (failed(verifyDotShapes(*this)))
    return failure();
  Type a = getA().getType().getElementType(), b = getB().getType().getElementType();
  auto isFp8 = [](Type type) { return isa<FloatType>(type) && elementBytes(type) == 1; };
  if (a != b && !(isFp8(a) && isFp8(b)))
    return emitOpError() << "cannot multiply " << a << " by " << b << "; cast both to one type";
  if (!isa<FloatType>(a) && !a.isInteger(8))
    return emitOpError() << "cannot multiply elements of " << a << "; use floats or i8";
  if (getTf32() && !a.isF32())
    return emitOpError() << "has tf32, which needs operands of f32, not " << a << "; remove it";
  if ((getAUnsigned() || getBUnsigned()) && !a.isInteger(8))
    return emitOpError() << "marks an operand of " << a << " as unsigned; remove the mark";

  Builder types(getContext());
  Type sum = getType().getElementType();
  Type expected = a.isInteger(8) ? types.getI32Type() : a.isF64() ? a : Type(types.getF32Type());
  if (sum != expected && !(a.isF16() && sum.isF16()))
    return emitOpError() << "cannot sum products of " << a << " in " << sum
                         << "; use an accumulator of " << expected << " and convert the result";
  return success();
}

} // namespace tilewright::tile
