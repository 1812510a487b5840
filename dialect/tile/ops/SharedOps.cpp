#include "dialect/tile/Ops.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::tile {

static LogicalResult verifyResult(Operation *op, SharedType expected) {
  auto result = cast<SharedType>(op->getResult(0).getType());
  if (result.getShape() == expected.getShape() &&
      result.getElementType() == expected.getElementType() &&
      result.getWholeLayout() == expected.getWholeLayout())
    return success();
  return op->emitOpError() << "moves no data, so it cannot give " << result
                           << "; make the result's type " << expected;
}

static LogicalResult verifyWhole(Operation *op, SharedType type) {
  if (!type.isSlice())
    return success();
  return op->emitOpError() << "works on whole buffers, but " << type
                           << " is a slice; take the slice afterwards";
}

LogicalResult SharedAllocOp::verify() { return verifyWhole(*this, getType()); }

LogicalResult SharedIndexOp::verify() {
  SharedType array = getSource().getType();
  if (!array.getSlots())
    return emitOpError() << "needs an array of buffers, not " << array << "; add 'slots = N'";
  return verifyResult(*this,
                      SharedType::get(array.getShape(), array.getElementType(), array.getLayout()));
}

LogicalResult SharedSliceOp::verify() {
  SharedType source = getSource().getType();
  ArrayRef<int64_t> shape = getType().getShape();
  if (!llvm::all_of_zip(shape, source.getShape(), std::less_equal<>()) ||
      getOffsets().size() != shape.size())
    return emitOpError() << "takes " << shapeText(shape) << " out of "
                         << shapeText(source.getShape()) << " with " << getOffsets().size()
                         << " offsets; keep the rank, stay inside, and give an offset a dimension";
  if (getType().getWholeShape() != source.getWholeShape())
    return emitOpError() << "slices a " << shapeText(source.getWholeShape())
                         << " buffer; end the result's type with 'within = "
                         << shapeText(source.getWholeShape()) << "'";
  if (getType().getElementType() != source.getElementType() ||
      !(getType().getWholeLayout() == source.getWholeLayout()))
    return emitOpError() << "moves no data; give the result the element type and layout of "
                         << source;
  for (auto [dim, extent] : llvm::enumerate(shape)) {
    int64_t whole = source.getWholeShape()[dim], step = bit(trailingZeros(extent | whole));
    if (source.getShape()[dim] % step)
      return emitOpError() << "takes " << extent << " out of a slice of " << source.getShape()[dim]
                           << ", which may start off a multiple of " << step
                           << "; slice the whole buffer instead";
    std::optional<int64_t> offset = getConstantIntValue(getOffsets()[dim]);
    if (offset && (*offset < 0 || *offset + extent > source.getShape()[dim] || *offset % step))
      return emitOpError() << "takes " << extent << " of " << source.getShape()[dim]
                           << " elements at offset " << *offset << " along dimension " << dim
                           << "; choose a multiple of " << step << " from 0 to "
                           << source.getShape()[dim] - extent;
  }
  return success();
}

LogicalResult SharedTransposeOp::verify() {
  SharedType source = getSource().getType();
  if (failed(
          report(checkOrder(getOrder(), source.getShape().size()), [&] { return emitOpError(); })))
    return failure();
  Attribute layout = transposeLayout(source.getLayout(), source.getWholeShape(), getOrder());
  return verifyResult(*this, SharedType::get(getContext(), permute(source.getShape(), getOrder()),
                                             source.getElementType(), layout, 0,
                                             permute(source.getWholeShape(), getOrder())));
}

LogicalResult SharedReshapeOp::verify() {
  SharedType source = getSource().getType();
  if (failed(verifyWhole(*this, source)) || failed(verifyWhole(*this, getType())))
    return failure();
  Shape from(source.getShape()), to(getType().getShape());
  if (from.elements() != to.elements())
    return emitOpError() << "turns " << from.elements() << " elements into " << to.elements()
                         << "; keep their number";
  Expected<SharedLayout> layout = source.getWholeLayout().reshaped(to);
  if (!layout) {
    // An odd factor may still move among digits that the swizzle leaves alone.
    if (!source.getWholeLayout().placesAlike(getType().getWholeLayout()))
      return report(layout.takeError(), [&] { return emitOpError(); });
    llvm::consumeError(layout.takeError());
    return verifyResult(
        *this, SharedType::get(to.extents(), source.getElementType(), getType().getLayout()));
  }
  return verifyResult(*this, SharedType::get(to.extents(), source.getElementType(),
                                             toAttribute(getContext(), *layout)));
}

LogicalResult SharedReinterpretOp::verify() {
  SharedType source = getSource().getType();
  if (failed(verifyWhole(*this, source)) || failed(verifyWhole(*this, getType())))
    return failure();
  if (getType().getBytes() > source.getBytes())
    return emitOpError() << "needs " << getType().getBytes() << " bytes, but the source has "
                         << source.getBytes() << "; allocate a larger buffer";
  // The allocation is aligned for all its views, but a slot within it is only so by its stride.
  if (auto slot = getSource().getDefiningOp<SharedIndexOp>();
      slot && source.getSlotBytes() % getType().getAlignment())
    return emitOpError() << "needs an address that is a multiple of " << getType().getAlignment()
                         << ", but the slots lie " << source.getSlotBytes()
                         << " bytes apart; make the slots larger";
  return success();
}

static LogicalResult verifyTransfer(Operation *op, SharedType buffer, RankedTensorType tile) {
  if (buffer.getShape() == tile.getShape() && buffer.getElementType() == tile.getElementType())
    return success();
  return op->emitOpError() << "has a " << shapeText(tile.getShape()) << " tile of "
                           << tile.getElementType() << " and a " << shapeText(buffer.getShape())
                           << " buffer of " << buffer.getElementType()
                           << "; make them agree, with a view of the buffer if need be";
}

LogicalResult SharedLoadOp::verify() {
  return verifyTransfer(*this, getBuffer().getType(), getType());
}

LogicalResult SharedStoreOp::verify() {
  return verifyTransfer(*this, getBuffer().getType(), getValue().getType());
}

} // namespace tilewright::tile
