#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

LogicalResult BitcastOp::verify() {
  RankedTensorType source = getSource().getType();
  for (Type element : {source.getElementType(), getType().getElementType()})
    if (!element.isIntOrFloat() || element.isInteger(1))
      return emitOpError() << "takes integers and floats of at least 8 bits, not " << element
                           << "; convert to an integer type";
  int64_t from = elementBytes(source), to = elementBytes(getType());
  if (from == to)
    return emitOpError() << "must change the width, but " << source.getElementType() << " and "
                         << getType().getElementType() << " have the same; use arith.bitcast";
  Coordinates extents(source.getShape());
  if (extents.back() * from % to)
    return emitOpError() << "cannot make whole elements of " << getType().getElementType()
                         << " from rows of " << extents.back() * from
                         << " bytes; make the last extent a multiple of " << to / from;
  extents.back() = extents.back() * from / to;
  return verifyExtents(*this, getType(), extents);
}

OpFoldResult BitcastOp::fold(FoldAdaptor) {
  auto inner = getSource().getDefiningOp<BitcastOp>();
  return inner && inner.getSource().getType() == getType() ? inner.getSource() : Value();
}

LogicalResult UnpackOp::verify() {
  RankedTensorType source = getSource().getType();
  if (!source.getElementType().isInteger(8))
    return emitOpError() << "takes i8, not " << source.getElementType()
                         << "; make bytes of it with tile.bitcast";
  if (!isa<Float16Type, BFloat16Type>(getType().getElementType()))
    return emitOpError() << "gives f16 or bf16, not " << getType().getElementType()
                         << "; cast the result afterwards";
  Coordinates extents(source.getShape());
  extents.back() *= 2;
  return verifyExtents(*this, getType(), extents);
}

} // namespace tilewright::tile
