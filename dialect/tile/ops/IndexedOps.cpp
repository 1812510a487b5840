#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

template <typename Op>
static LogicalResult verifyIndexed(Op op, Type data) {
  SharedType buffer = op.getBuffer().getType();
  if (op.getPositions().size() != buffer.getShape().size())
    return op.emitOpError() << "has " << op.getPositions().size() << " positions for a "
                            << shapeText(buffer.getShape())
                            << " buffer; give one for each dimension";
  if (getElementTypeOrSelf(data) != buffer.getElementType())
    return op.emitOpError() << "moves " << getElementTypeOrSelf(data) << ", but the buffer holds "
                            << buffer.getElementType() << "; give both one element type";
  return success();
}

LogicalResult SharedGatherOp::verify() { return verifyIndexed(*this, getType()); }

LogicalResult SharedScatterOp::verify() { return verifyIndexed(*this, getValue().getType()); }

LogicalResult SharedAtomicOp::verify() {
  return failure(failed(verifyIndexed(*this, getType())) ||
                 failed(verifyAtomicKind(*this, getKind())));
}

LogicalResult SharedAtomicCasOp::verify() {
  return failure(failed(verifyIndexed(*this, getType())) || failed(verifySwappable(*this)));
}

LogicalResult SharedAtomicOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                               ValueRange operands, DictionaryAttr attributes,
                                               OpaqueProperties properties, RegionRange,
                                               SmallVectorImpl<Type> &inferredReturnTypes) {
  inferredReturnTypes.push_back(Adaptor(operands, attributes, properties).getValue().getType());
  return success();
}

LogicalResult SharedAtomicCasOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                                  ValueRange operands, DictionaryAttr attributes,
                                                  OpaqueProperties properties, RegionRange,
                                                  SmallVectorImpl<Type> &inferredReturnTypes) {
  inferredReturnTypes.push_back(Adaptor(operands, attributes, properties).getValue().getType());
  return success();
}

LogicalResult HistogramOp::verify() {
  RankedTensorType source = getSource().getType(), result = getType();
  if (!source.getElementType().isInteger(32) || !result.getElementType().isInteger(32))
    return emitOpError() << "counts " << source.getElementType() << " into "
                         << result.getElementType() << "; make both i32";
  if (!getAxis())
    return verifyExtents(*this, result, result.getShape().take_back());
  auto axis = int64_t(*getAxis());
  if (failed(verifyAxis(*this, axis, source)) || failed(verifyAxis(*this, axis, result)))
    return failure();
  Coordinates extents(source.getShape());
  extents[axis] = result.getDimSize(axis);
  return verifyExtents(*this, result, extents);
}

} // namespace tilewright::tile
