#include "dialect/tile/Ops.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace tilewright::tile {

/// Tiles beyond this many registers a thread are refused before lowering, so checking their
/// elements one by one would only delay that message.
constexpr int64_t kMaxCheckedRegisters = 1 << 14;

LogicalResult verifyStaysInThread(Operation *op, ElementMap map, StringRef which,
                                  function_ref<Attribute()> natural) {
  Type source = op->getOperand(0).getType(), result = op->getResult(0).getType();
  if (hasLayout(source) != hasLayout(result))
    return op->emitOpError() << "has a layout on only one of its tiles; give both one, or neither";
  if (!hasLayout(source) || layoutOf(result).numRegisters() > kMaxCheckedRegisters ||
      matchRegisters(layoutOf(source), layoutOf(result), map))
    return success();
  return op->emitOpError() << "cannot move data between threads, as going from " << source << " to "
                           << result << " would; give the " << which << " the layout " << natural()
                           << ", and convert the layout in an op of its own";
}

static LogicalResult verifyShape(Operation *op, ArrayRef<int64_t> expected) {
  ArrayRef<int64_t> shape = cast<RankedTensorType>(op->getResult(0).getType()).getShape();
  if (shape == expected)
    return success();
  return op->emitOpError() << "gives a " << shapeText(expected) << " tile, but its result is "
                           << shapeText(shape) << "; correct the result's shape";
}

/// Rearranging changes nothing if the type stays, and a constant splat stays one.
template <typename Op>
static OpFoldResult foldRearrangement(Op op, Attribute source, bool keepsCoordinates) {
  if (keepsCoordinates && op.getSource().getType() == op.getType())
    return op.getSource();
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(source))
    return SplatElementsAttr::get(op.getType(), splat.template getSplatValue<Attribute>());
  return {};
}

static LogicalResult resplat(Operation *op, PatternRewriter &rewriter) {
  auto splat = op->getOperand(0).getDefiningOp<SplatOp>();
  if (!splat)
    return failure();
  rewriter.replaceOpWithNewOp<SplatOp>(op, op->getResult(0).getType(), splat.getSource());
  return success();
}

LogicalResult RangeOp::verify() {
  if (getType().getRank() != 1 || !getType().getElementType().isInteger(32))
    return emitOpError() << "gives a tile of i32 with one dimension, not " << getType()
                         << "; expand or extend it afterwards";
  if (int32_t(getStart()) + getType().getDimSize(0) - 1 > INT32_MAX)
    return emitOpError() << "runs past the largest i32 from " << int32_t(getStart())
                         << "; start lower, and add the rest as an i64";
  return success();
}

OpFoldResult SplatOp::fold(FoldAdaptor adaptor) {
  if (!isa_and_present<IntegerAttr, FloatAttr>(adaptor.getSource()))
    return {};
  return SplatElementsAttr::get(getType(), adaptor.getSource());
}

Coordinates ExpandDimsOp::sourceCoordinates(Coordinates at) {
  at.erase(at.begin() + getAxis());
  return at;
}

LogicalResult ExpandDimsOp::verify() {
  Coordinates shape(getSource().getType().getShape());
  if (getAxis() > shape.size())
    return emitOpError() << "cannot insert axis " << int64_t(getAxis()) << " into a tile of rank "
                         << shape.size() << "; choose 0 to " << shape.size();
  shape.insert(shape.begin() + getAxis(), 1);
  if (failed(verifyShape(*this, shape)))
    return failure();
  return verifyStaysInThread(
      *this, [&](Coordinates at) { return sourceCoordinates(std::move(at)); }, "source",
      [&] { return SliceAttr::get(getContext(), int64_t(getAxis()), getType().getEncoding()); });
}

OpFoldResult ExpandDimsOp::fold(FoldAdaptor adaptor) {
  return foldRearrangement(*this, adaptor.getSource(), false);
}

LogicalResult ExpandDimsOp::canonicalize(ExpandDimsOp op, PatternRewriter &rewriter) {
  return resplat(op, rewriter);
}

Coordinates BroadcastOp::sourceCoordinates(Coordinates at) {
  for (auto [coordinate, extent] : llvm::zip(at, getSource().getType().getShape()))
    coordinate %= extent;
  return at;
}

LogicalResult BroadcastOp::verify() {
  ArrayRef<int64_t> from = getSource().getType().getShape(), to = getType().getShape();
  if (!llvm::all_of_zip(from, to, [](int64_t a, int64_t b) { return a == 1 || a == b; }))
    return emitOpError() << "cannot stretch " << shapeText(from) << " to " << shapeText(to)
                         << "; keep the rank, and stretch only extents of 1";
  return verifyStaysInThread(
      *this, [&](Coordinates at) { return sourceCoordinates(std::move(at)); }, "source",
      [&] { return getType().getEncoding(); });
}

OpFoldResult BroadcastOp::fold(FoldAdaptor adaptor) {
  return foldRearrangement(*this, adaptor.getSource(), true);
}

LogicalResult BroadcastOp::canonicalize(BroadcastOp op, PatternRewriter &rewriter) {
  return resplat(op, rewriter);
}

Coordinates TransposeOp::sourceCoordinates(Coordinates at) {
  return permute(at, invertOrder(getOrder()));
}

LogicalResult TransposeOp::verify() {
  RankedTensorType source = getSource().getType();
  if (failed(report(checkOrder(getOrder(), source.getRank()), [&] { return emitOpError(); })) ||
      failed(verifyShape(*this, permute(source.getShape(), getOrder()))))
    return failure();
  return verifyStaysInThread(
      *this, [&](Coordinates at) { return sourceCoordinates(std::move(at)); }, "result",
      [&] { return transposeLayout(source.getEncoding(), source.getShape(), getOrder()); });
}

OpFoldResult TransposeOp::fold(FoldAdaptor adaptor) {
  if (auto inner = getSource().getDefiningOp<TransposeOp>())
    if (llvm::is_sorted(permute(inner.getOrder(), getOrder())) &&
        inner.getSource().getType() == getType())
      return inner.getSource();
  return foldRearrangement(*this, adaptor.getSource(), llvm::is_sorted(getOrder()));
}

LogicalResult TransposeOp::canonicalize(TransposeOp op, PatternRewriter &rewriter) {
  return resplat(op, rewriter);
}

LogicalResult ConvertLayoutOp::verify() {
  Type source = getSource().getType();
  if (failed(verifyShape(*this, getSource().getType().getShape())))
    return failure();
  if (!hasLayout(source) || !hasLayout(getType()))
    return success();
  unsigned from = layoutOf(source).numWarps(), to = layoutOf(getType()).numWarps();
  if (from != to)
    return emitOpError() << "goes from a layout of " << from << " warps to one of " << to
                         << " warps; give both the same product of warpsPerCTA";
  return success();
}

OpFoldResult ConvertLayoutOp::fold(FoldAdaptor adaptor) {
  // Before inference, the op is what lets its two sides get different layouts.
  if (!hasLayout(getType()))
    return {};
  return foldRearrangement(*this, adaptor.getSource(), true);
}

LogicalResult ConvertLayoutOp::canonicalize(ConvertLayoutOp op, PatternRewriter &rewriter) {
  return hasLayout(op.getType()) ? resplat(op, rewriter) : failure();
}

LogicalResult PinOp::verify() {
  if (failed(report(resolveRegisterLayout(getLayout(), getType().getShape()).takeError(),
                    [&] { return emitOpError(); })))
    return failure();
  if (hasLayout(getType()) && getType().getEncoding() != getLayout())
    return emitOpError() << "demands " << getLayout() << " of a tile that has "
                         << getType().getEncoding() << "; convert the layout first";
  return success();
}

OpFoldResult PinOp::fold(FoldAdaptor) { return hasLayout(getType()) ? getSource() : Value(); }

LogicalResult RegistersOp::verify() {
  RankedTensorType source = getSource().getType();
  if (!hasLayout(source) || !hasLayout(getType()))
    return emitOpError() << "needs a layout on both of its tiles; write them out";
  RegisterLayout from =
      llvm::cantFail(resolveRegisterLayout(source.getEncoding(), source.getShape()));
  if (failed(verifyShape(*this, {int64_t(from.numWarps() * kWarpSize), from.numRegisters()})))
    return failure();
  auto byThread =
      BlockedAttr::get(getContext(), {1, 1}, {kWarpSize, 1}, {from.numWarps(), 1}, {0, 1});
  if (layoutOf(getType()).threads() != layoutOf(withLayout(getType(), byThread)).threads() ||
      layoutOf(getType()).numRegisters() != from.numRegisters() ||
      reach(layoutOf(getType()).registers) & Shape(getType().getShape()).mask(0))
    return emitOpError() << "gives row t to thread t; give the result the layout " << byThread;
  return success();
}

} // namespace tilewright::tile
