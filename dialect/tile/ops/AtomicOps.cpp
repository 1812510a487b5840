#include "dialect/tile/Ops.h"

using namespace mlir;

namespace tilewright::tile {

LogicalResult AtomicRmwOp::verify() {
  Type element = getElementTypeOrSelf(getType());
  bool takesFloats = llvm::is_contained(
      {AtomicKind::Add, AtomicKind::Min, AtomicKind::Max, AtomicKind::Exchange}, getKind());
  if (element.isInteger(32) || element.isInteger(64) ||
      (takesFloats && isa<FloatType>(element) && elementBytes(element) > 1))
    return success();
  return emitOpError() << "cannot " << stringifyEnum(getKind()) << " elements of " << element
                       << "; use " << (takesFloats ? "f16, bf16, f32, f64, " : "") << "i32 or i64";
}

LogicalResult AtomicCasOp::verify() {
  Type element = getElementTypeOrSelf(getType());
  if (element.isIntOrFloat() && elementBytes(element) > 1)
    return success();
  return emitOpError() << "cannot swap elements of " << element
                       << "; use integers or floats of 16, 32 or 64 bits";
}

} // namespace tilewright::tile
