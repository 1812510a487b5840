#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

LogicalResult verifyAtomicKind(Operation *op, AtomicKind kind) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  bool takesFloats = llvm::is_contained(
      {AtomicKind::Add, AtomicKind::Min, AtomicKind::Max, AtomicKind::Exchange}, kind);
  if (element.isInteger(32) || element.isInteger(64) ||
      (takesFloats && isa<FloatType>(element) && elementBytes(element) > 1))
    return success();
  return op->emitOpError() << "cannot " << stringifyEnum(kind) << " elements of " << element
                           << "; use " << (takesFloats ? "f16, bf16, f32, f64, " : "")
                           << "i32 or i64";
}

LogicalResult verifySwappable(Operation *op) {
  Type element = getElementTypeOrSelf(op->getResult(0));
  if (element.isIntOrFloat() && elementBytes(element) > 1)
    return success();
  return op->emitOpError() << "cannot swap elements of " << element
                           << "; use integers or floats of 16, 32 or 64 bits";
}

LogicalResult AtomicRmwOp::verify() { return verifyAtomicKind(*this, getKind()); }

LogicalResult AtomicCasOp::verify() { return verifySwappable(*this); }

} // namespace tilewright::tile
