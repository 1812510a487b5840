#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

/// The fold of an op that keeps the order of the elements.
static OpFoldResult foldPiece(Value source, Attribute constant, RankedTensorType result) {
  if (source.getType() == result)
    return source;
  if (auto splat = dyn_cast_if_present<SplatElementsAttr>(constant))
    return SplatElementsAttr::get(result, splat.getSplatValue<Attribute>());
  return {};
}

LogicalResult ReshapeOp::verify() {
  RankedTensorType source = getSource().getType();
  if (source.getNumElements() == getType().getNumElements())
    return success();
  return emitOpError() << "cannot make " << shapeText(getType().getShape()) << " ("
                       << getType().getNumElements() << " elements) of "
                       << shapeText(source.getShape()) << " (" << source.getNumElements()
                       << "); keep the number of elements";
}

OpFoldResult ReshapeOp::fold(FoldAdaptor adaptor) {
  return foldPiece(getSource(), adaptor.getSource(), getType());
}

static LogicalResult verifyInside(Operation *op, ArrayRef<int64_t> part, ArrayRef<int64_t> offsets,
                                  ArrayRef<int64_t> whole) {
  if (part.size() != whole.size() || offsets.size() != whole.size())
    return op->emitOpError() << "cannot place a " << shapeText(part) << " rectangle at "
                             << listText(offsets) << " in " << shapeText(whole)
                             << "; give all three the same number of dimensions";
  for (auto [extent, offset, limit] : llvm::zip(part, offsets, whole))
    if (offset < 0 || offset > limit - extent)
      return op->emitOpError() << "has a " << shapeText(part) << " rectangle at "
                               << listText(offsets) << " that does not lie inside "
                               << shapeText(whole) << "; move it or make it smaller";
  return success();
}

LogicalResult ExtractOp::verify() {
  return verifyInside(*this, getType().getShape(), getOffsets(), getSource().getType().getShape());
}

OpFoldResult ExtractOp::fold(FoldAdaptor adaptor) {
  return foldPiece(getSource(), adaptor.getSource(), getType());
}

static LogicalResult verifyOtherExtents(Operation *op, size_t axis, Type first, Type second) {
  Coordinates extents(extentsOf(second));
  if (axis < extents.size())
    extents[axis] = extentsOf(first)[axis];
  if (ArrayRef(extents) == extentsOf(first))
    return success();
  return op->emitOpError() << "has the shapes " << shapeText(extentsOf(first)) << " and "
                           << shapeText(extentsOf(second)) << ", which may differ only along axis "
                           << axis << "; broadcast or slice one of them";
}

LogicalResult ConcatOp::verify() {
  Type first = getSources().front().getType();
  if (failed(verifyAxis(*this, int64_t(getAxis()), first)))
    return failure();
  Coordinates extents(extentsOf(first));
  for (Value source : getSources().drop_front()) {
    if (failed(verifyOtherExtents(*this, getAxis(), first, source.getType())))
      return failure();
    extents[getAxis()] += extentsOf(source.getType())[getAxis()];
  }
  return verifyExtents(*this, getType(), extents);
}

void GatherOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (isa<SharedType>(getSource().getType()))
    effects.emplace_back(MemoryEffects::Read::get(), &getSourceMutable(), SharedMemory::get());
}

LogicalResult GatherOp::verify() {
  Type source = getSource().getType();
  RankedTensorType indices = getIndices().getType();
  if (!indices.getElementType().isSignlessInteger() || indices.getElementType().isInteger(1))
    return emitOpError() << "takes signed integers as indices, not " << indices.getElementType()
                         << "; convert them first";
  if (failed(verifyAxis(*this, int64_t(getAxis()), source)) ||
      failed(verifyOtherExtents(*this, getAxis(), source, indices)))
    return failure();
  auto buffer = dyn_cast<SharedType>(source);
  Type expected =
      withElement(indices, buffer ? buffer.getElementType() : getElementTypeOrSelf(source));
  if (getType() != expected)
    return emitOpError() << "gives " << expected << ", not " << getType()
                         << "; correct the result's type";
  return success();
}

static LogicalResult verifyWindow(Operation *op, Type value, SharedType buffer,
                                  ArrayRef<int64_t> offsets) {
  if (getElementTypeOrSelf(value) != buffer.getElementType())
    return op->emitOpError() << "moves " << getElementTypeOrSelf(value) << ", but the buffer holds "
                             << buffer.getElementType() << "; give both one element type";
  Coordinates single(buffer.getShape().size(), 1);
  return verifyInside(op, isa<TensorType>(value) ? extentsOf(value) : ArrayRef(single), offsets,
                      buffer.getShape());
}

LogicalResult WindowStoreOp::verify() {
  return verifyWindow(*this, getValue().getType(), getBuffer().getType(), getOffsets());
}

LogicalResult WindowLoadOp::verify() {
  return verifyWindow(*this, getType(), getBuffer().getType(), getOffsets());
}

} // namespace tilewright::tile
