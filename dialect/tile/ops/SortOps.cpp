#include "dialect/layout/compute/SortingNetwork.h"
#include "dialect/tile/ops/Verifiers.h"

using namespace mlir;

namespace tilewright::tile {

/// A network needs a power of two, and each thread pads its own odd digit.
static LogicalResult verifyRoomForPadding(SortOp op) {
  if (!hasLayout(op.getSource().getType()))
    return success();
  RegisterLayout layout = layoutOf(op.getSource().getType());
  int64_t odd = layout.shape.odd(op.getAxis());
  auto padded = int64_t(layout.numRegisters() / odd * llvm::PowerOf2Ceil(odd));
  if (padded <= kMaxElementsInThread)
    return success();
  return op.emitOpError() << "pads its axis to a power of two, which gives a thread " << padded
                          << " elements, but the most is " << kMaxElementsInThread
                          << "; use more warps, or a smaller tile";
}

LogicalResult SortOp::verify() {
  RankedTensorType source = getSource().getType(), values = getValues().getType();
  Type element = source.getElementType();
  if (failed(verifyAxis(*this, int64_t(getAxis()), source)) ||
      failed(verifyAlike(*this, getResultTypes(), "results")))
    return failure();
  if (!element.isIntOrFloat())
    return emitOpError() << "orders numbers, not " << element << "; use tile.ptr_to_int first";
  if (getIsUnsigned() && !element.isInteger())
    return emitOpError() << "cannot take " << element << " as unsigned; leave the word out";
  if (values.getElementType() != element || !getElementTypeOrSelf(getIndices()).isInteger(32))
    return emitOpError() << "gives values of " << element << " and indices of 'i32', not "
                         << values.getElementType() << " and " << getElementTypeOrSelf(getIndices())
                         << "; correct the results' types";
  Coordinates extents(source.getShape());
  if (values.getRank() == source.getRank())
    extents[getAxis()] = std::min(extents[getAxis()], values.getShape()[getAxis()]);
  return failure(failed(verifyExtents(*this, values, extents)) ||
                 failed(verifyRoomForPadding(*this)));
}

LogicalResult SortStepsOp::verify() {
  if (getKeys().empty() || !llvm::equal(getOperandTypes(), getResultTypes()))
    return emitOpError() << "needs at least one key, and a result of the same type for each";
  Type first = getKeys().front().getType();
  if (failed(verifyAlike(*this, getOperandTypes(), "keys")) ||
      failed(verifyAxis(*this, int64_t(getAxis()), first)))
    return failure();
  for (Value key : getKeys())
    if (Type type = getElementTypeOrSelf(key); !type.isInteger(32) && !type.isInteger(64) &&
                                               !type.isF64() &&
                                               !(type.isInteger(16) && getKeys().size() == 1))
      return emitOpError() << "takes keys of i32, i64 or f64, or one of i16, not " << type
                           << "; use tile.sort";
  int64_t limit = bit(trailingZeros(extentsOf(first)[getAxis()]));
  for (int64_t distance : getDistances())
    if (distance < 1 || distance >= limit)
      return emitOpError() << "has the distance " << distance
                           << "; each must be positive and below " << limit
                           << ", the power of two in the axis's extent";
  return success();
}

Coordinates PermuteDigitsOp::sourceCoordinates(Coordinates at) {
  int64_t position = at[getAxis()];
  at[getAxis()] &= ~int64_t(lowBits(getOrder().size()));
  for (auto [digit, from] : llvm::enumerate(getOrder()))
    at[getAxis()] |= (position >> digit & 1) << from;
  return at;
}

LogicalResult PermuteDigitsOp::verify() {
  RankedTensorType source = getSource().getType();
  if (failed(verifyAxis(*this, int64_t(getAxis()), source)) ||
      failed(verifyExtents(*this, getType(), source.getShape())))
    return failure();
  unsigned digits = trailingZeros(source.getShape()[getAxis()]);
  auto all = llvm::seq<int64_t>(digits);
  if (!std::is_permutation(getOrder().begin(), getOrder().end(), all.begin(), all.end()))
    return emitOpError() << "needs an order that names each of the axis's " << digits
                         << " binary digits once";
  return verifyStaysInThread(
      *this, [&](Coordinates at) { return sourceCoordinates(std::move(at)); }, "result",
      [&] {
        return toAttribute(getContext(), permutedDigits(layoutOf(source), getAxis(), getOrder()));
      });
}

} // namespace tilewright::tile
