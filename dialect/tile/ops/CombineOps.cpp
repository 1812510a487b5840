#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

static SmallVector<Type> elementTypes(TypeRange types) {
  return llvm::map_to_vector(types, [](Type type) { return getElementTypeOrSelf(type); });
}

static LogicalResult verifyCombiner(Operation *op, ArrayRef<Type> elements) {
  Block &body = op->getRegion(0).front();
  SmallVector<Type> arguments(elements);
  llvm::append_range(arguments, elements);
  if (!llvm::equal(body.getArgumentTypes(), arguments))
    return op->emitOpError() << "has a combiner that takes (" << body.getArgumentTypes()
                             << "); it must take one element of each source, twice: (" << arguments
                             << ")";
  auto yield = body.empty() ? nullptr : dyn_cast<YieldOp>(body.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), elements))
    return op->emitOpError() << "needs a combiner that ends in a tile.yield of (" << elements
                             << "), one element of each source";

  // The combiner runs a number of times that the layout decides, on values that differ by thread.
  WalkResult result = body.walk([&](Operation *inner) {
    bool hasTile = llvm::any_of(inner->getOperandTypes(), llvm::IsaPred<TensorType>) ||
                   llvm::any_of(inner->getResultTypes(), llvm::IsaPred<TensorType>);
    if (!hasTile && isMemoryEffectFree(inner))
      return WalkResult::advance();
    inner->emitOpError() << (hasTile ? "works on tiles" : "has effects")
                         << ", but a combiner may only compute with scalars; move it out of the "
                         << op->getName();
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

/// Checks an op whose operands and results come in groups of one value for each combined tile.
static LogicalResult verifyGroups(Operation *op, int64_t axis, size_t operandGroups,
                                  size_t resultGroups) {
  size_t count = op->getNumOperands() / operandGroups;
  if (!count || op->getNumOperands() != count * operandGroups ||
      op->getNumResults() != count * resultGroups)
    return op->emitOpError() << "has " << op->getNumOperands() << " sources, but the number of its "
                             << "results is " << op->getNumResults() << "; make it "
                             << std::max<size_t>(count, 1) * resultGroups;
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  SmallVector<Type> elements = elementTypes(ArrayRef(types).take_front(count));
  for (size_t group = 0; group < operandGroups + resultGroups; ++group) {
    ArrayRef<Type> members = ArrayRef(types).slice(group * count, count);
    if (failed(verifyAlike(op, members, group < operandGroups ? "sources" : "results")))
      return failure();
    if (elementTypes(members) != elements)
      return op->emitOpError() << "cannot turn elements of (" << elements << ") into ("
                               << elementTypes(members) << "); cast the sources first";
  }
  return failure(failed(verifyAxis(op, axis, types.front())) ||
                 failed(verifyCombiner(op, elements)));
}

/// Checks that each of `shorter` is like the first source, with an axis that divides its own.
static LogicalResult verifyShortened(Operation *op, size_t axis, TypeRange shorter) {
  ArrayRef<int64_t> whole = extentsOf(op->getOperand(0).getType());
  for (Type type : shorter) {
    Coordinates extents(extentsOf(type));
    if (extents.size() == whole.size() && whole[axis] % extents[axis] == 0)
      extents[axis] = whole[axis];
    if (ArrayRef(extents) != whole)
      return op->emitOpError() << "cannot cut a " << shapeText(whole) << " tile along axis " << axis
                               << " into the parts that " << type << " counts";
  }
  return success();
}

static LogicalResult verifyKeepsTypes(Operation *op, size_t count) {
  for (size_t i = 0; i < count; ++i)
    if (op->getResult(i).getType() != op->getOperand(i).getType())
      return op->emitOpError() << "keeps the type " << op->getOperand(i).getType()
                               << ", but its result is " << op->getResult(i).getType()
                               << "; correct the result's type";
  return success();
}

LogicalResult ReduceOp::verifyRegions() {
  if (failed(verifyGroups(*this, int64_t(getAxis()), 1, 1)))
    return failure();
  Coordinates extents(extentsOf(getSources().front().getType()));
  extents.erase(extents.begin() + getAxis());
  return success(llvm::all_of(
      getResultTypes(), [&](Type type) { return succeeded(verifyExtents(*this, type, extents)); }));
}

LogicalResult ScanOp::verifyRegions() {
  return failure(failed(verifyGroups(*this, int64_t(getAxis()), 1, 1)) ||
                 failed(verifyKeepsTypes(*this, getNumResults())));
}

LogicalResult PartialReduceOp::verifyRegions() {
  return failure(failed(verifyGroups(*this, int64_t(getAxis()), 1, 1)) ||
                 failed(verifyShortened(*this, getAxis(), getResultTypes())));
}

LogicalResult PartialScanOp::verifyRegions() {
  return failure(failed(verifyGroups(*this, int64_t(getAxis()), 1, 2)) ||
                 failed(verifyKeepsTypes(*this, getNumOperands())) ||
                 failed(verifyShortened(*this, getAxis(), getResultTypes())));
}

LogicalResult FinishScanOp::verifyRegions() {
  return failure(failed(verifyGroups(*this, int64_t(getAxis()), 2, 1)) ||
                 failed(verifyKeepsTypes(*this, getNumResults())) ||
                 failed(verifyShortened(*this, getAxis(), getOperandTypes())));
}

} // namespace tilewright::tile
