#include "dialect/hopper/Ops.h"
#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::hopper {

static Type elementOfOperand(Value operand) {
  if (auto buffer = dyn_cast<tile::SharedType>(operand.getType()))
    return buffer.getElementType();
  return getElementTypeOrSelf(operand);
}

static LogicalResult verifyWarpgroups(Operation *op) {
  auto scope = op->getParentOfType<tile::WarpScope>();
  if (!scope || scope.getScopeWarps() % kWarpgroupWarps == 0)
    return success();
  InFlightDiagnostic error = op->emitOpError() << "needs whole warpgroups of 4 warps, but "
                                               << scope.getScopeWarps() << " warps run here";
  error.attachNote(scope.getLoc()) << "use 4, 8 or 16 warps here";
  return error;
}

static LogicalResult verifyWgmmaElements(WgmmaOp op) {
  Type a = elementOfOperand(op.getA()), b = elementOfOperand(op.getB());
  Type result = op.getType().getElementType();
  auto isFp8 = [](Type type) { return isa<Float8E4M3FNType, Float8E5M2Type>(type); };
  if (!(isFp8(a) && isFp8(b)) &&
      (a != b || !(a.isF16() || a.isBF16() || a.isF32() || a.isInteger(8))))
    return op.emitOpError() << "cannot multiply " << a << " by " << b
                            << "; both must be f16, bf16, f32, fp8 or i8";
  bool allowsHalf = a.isF16() || isFp8(a);
  if (a.isInteger(8) ? !result.isInteger(32) : !(result.isF32() || (allowsHalf && result.isF16())))
    return op.emitOpError() << "cannot sum products of " << a << " in " << result << "; use "
                            << (a.isInteger(8) ? "i32"
                                : allowsHalf   ? "f32 or f16"
                                               : "f32");
  if ((op.getAUnsigned() || op.getBUnsigned()) && !a.isInteger(8))
    return op.emitOpError() << "marks an operand of " << a << " unsigned; only i8 can be";
  return success();
}

static LogicalResult verifyWgmmaShapes(WgmmaOp op) {
  ArrayRef<int64_t> a = tile::extentsOf(op.getA().getType()), b = op.getB().getType().getShape();
  if (a.size() != 2 || b.size() != 2 || a[1] != b[0])
    return op.emitOpError() << "cannot multiply " << shapeText(a) << " by " << shapeText(b)
                            << "; the operands must be MxK and KxN";
  int64_t depth = 32 / tile::elementBytes(elementOfOperand(op.getB()));
  if (a[0] % 64 || b[1] % 8 || a[1] % depth)
    return op.emitOpError() << "has M = " << a[0] << ", N = " << b[1] << " and K = " << a[1]
                            << "; pad them to multiples of 64, 8 and " << depth;
  return tile::verifyExtents(op, op.getType(), {a[0], b[1]});
}

LogicalResult WgmmaOp::verify() {
  if (failed(verifyWarpgroups(*this)) || failed(verifyWgmmaElements(*this)) ||
      failed(verifyWgmmaShapes(*this)))
    return failure();
  if (getAccumulate() && !getAcc())
    return emitOpError() << "has a flag but no accumulator; pass both, or neither";
  Type a = getA().getType();
  if (!tile::hasLayout(getType()) || (isa<TensorType>(a) && !tile::hasLayout(a)))
    return success();
  return tile::report(plan().takeError(), [&] { return emitOpError(); });
}

Expected<WgmmaPlan> WgmmaOp::plan() {
  Type element = elementOfOperand(getB());
  WgmmaOperands operands{tile::layoutOf(getType()),
                         std::nullopt,
                         std::nullopt,
                         getB().getType().getAddresses(),
                         tile::elementBytes(element),
                         element.isInteger()};
  if (operands.accumulator.numWarps() < kWarpgroupWarps)
    return formatError("has an accumulator on {0} warps; use a layout on whole warpgroups of 4",
                       operands.accumulator.numWarps());
  if (auto buffer = dyn_cast<tile::SharedType>(getA().getType()))
    operands.aBuffer = buffer.getAddresses();
  else
    operands.aTile = tile::layoutOf(getA().getType());
  return planWgmma(operands);
}

void WgmmaOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands())
    if (isa<tile::SharedType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand, tile::SharedMemory::get());
  // Waits count groups, so none may be merged or removed.
  effects.emplace_back(MemoryEffects::Write::get(), Signals::get());
}

Attribute WgmmaOp::accumulatorLayout(MLIRContext *context, ArrayRef<int64_t> shape, int64_t warps) {
  // Warpgroups go down the rows while there are rows, and then across the columns.
  int64_t down = std::clamp<int64_t>(bit(trailingZeros(shape[0])) / 16, kWarpgroupWarps,
                                     std::max<int64_t>(warps, kWarpgroupWarps));
  int64_t across = std::max<int64_t>(warps / down, 1);
  int64_t columns = std::clamp<int64_t>(bit(trailingZeros(shape[1])) / across, 8, 256);
  return tile::MmaAttr::get(context, 3, {down, across}, {16, columns, 16});
}

Attribute WgmmaOp::operandLayout(RankedTensorType a, RankedTensorType accumulator) {
  unsigned size = tile::elementBytes(a.getElementType());
  if (isa<tile::MmaAttr>(accumulator.getEncoding()))
    return tile::DotOperandAttr::get(a.getContext(), 0, accumulator.getEncoding(), 4 / size);
  return tile::toAttribute(
      a.getContext(), wgmmaOperandLayout(Shape(a.getShape()), tile::layoutOf(accumulator), size));
}

LogicalResult WgmmaWaitOp::verify() {
  if (getPending() > 7)
    return emitOpError() << "leaves " << int64_t(getPending())
                         << " products pending; choose 0 to 7";
  return verifyWarpgroups(*this);
}

} // namespace tilewright::hopper
