#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

ArrayRef<int64_t> extentsOf(Type type) {
  if (auto buffer = dyn_cast<SharedType>(type))
    return buffer.getShape();
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? tile.getShape() : ArrayRef<int64_t>();
}

LogicalResult verifyAlike(Operation *op, TypeRange types, StringRef what) {
  auto tiles = llvm::make_filter_range(types, llvm::IsaPred<RankedTensorType>);
  for (Type type : tiles) {
    Type first = *tiles.begin();
    if (maskLike(type) != maskLike(first))
      return op->emitOpError() << "needs one shape and layout for its " << what << ", but has "
                               << first << " and " << type << "; "
                               << (extentsOf(type) == extentsOf(first) ? "convert the layout of"
                                                                       : "broadcast or reshape")
                               << " one of them";
  }
  return success();
}

LogicalResult verifyAxis(Operation *op, int64_t axis, Type type) {
  auto rank = int64_t(extentsOf(type).size());
  if (axis >= 0 && axis < rank)
    return success();
  return op->emitOpError() << "has axis " << axis << ", which a " << shapeText(extentsOf(type))
                           << " tile lacks; choose 0 to " << rank - 1;
}

LogicalResult verifyExtents(Operation *op, Type result, ArrayRef<int64_t> expected) {
  if (extentsOf(result) == expected)
    return success();
  auto describe = [](ArrayRef<int64_t> extents) {
    return extents.empty() ? "a scalar" : "a " + shapeText(extents) + " tile";
  };
  return op->emitOpError() << "gives " << describe(expected) << ", but its result is "
                           << describe(extentsOf(result)) << "; correct the result's type";
}

} // namespace tilewright::tile
