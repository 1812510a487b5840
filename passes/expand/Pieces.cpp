// Reshaping, cutting and joining: in registers if some layout allows it, else in shared memory.
#include "dialect/layout/compute/Pieces.h"
#include "dialect/layout/compute/AxisLayouts.h"
#include "dialect/tile/ops/Verifiers.h"
#include "passes/expand/Expander.h"

using namespace mlir;

namespace tilewright::expand {

void rewrite(tile::ReshapeOp op, Expander &b) {
  RegisterLayout source = tile::layoutOf(op.getSource().getType());
  RegisterLayout result = tile::layoutOf(op.getType());
  if (reshapeRegisters(source, result))
    return;
  if (reshapeKeepsDigits(source.shape, result.shape)) {
    source.shape = result.shape;
    Value reshaped = b.create<tile::ReshapeOp>(b.tileType(op.getType(), source), op.getSource());
    return b.finish(reshaped);
  }
  ArrayRef<int64_t> extents = op.getType().getShape();
  auto rows = tile::SwizzledAttr::get(b.getContext(), 1, 1, 1, rowMajorOrder(extents.size()));
  Value view = b.create<tile::SharedReshapeOp>(
      tile::SharedType::get(extents, op.getType().getElementType(), rows),
      b.staged(op.getSource()));
  b.finish(b.create<tile::SharedLoadOp>(op.getType(), view).getResult());
}

/// Whether it is reasonable for a thread to hold `roomy` for a moment in place of `usual`.
static bool isAffordable(const RegisterLayout &roomy, const RegisterLayout &usual) {
  return roomy.numRegisters() <= std::clamp<int64_t>(2 * usual.numRegisters(), 16, 128);
}

void rewrite(tile::ExtractOp op, Expander &b) {
  RegisterLayout source = tile::layoutOf(op.getSource().getType());
  RegisterLayout result = tile::layoutOf(op.getType());
  ArrayRef<int64_t> offsets = op.getOffsets();
  if (pieceRegisters(source, result, offsets))
    return;
  if (RegisterLayout picked = resized(source, result.shape);
      pieceRegisters(source, picked, offsets))
    return b.finish(
        b.create<tile::ExtractOp>(b.tileType(op.getType(), picked), op.getSource(), offsets)
            .getResult());
  if (RegisterLayout whole = resized(result, source.shape);
      isAffordable(whole, source) && pieceRegisters(whole, result, offsets))
    return op.getSourceMutable().assign(b.moved(op.getSource(), whole));
  b.finish(
      b.create<tile::WindowLoadOp>(op.getType(), b.staged(op.getSource()), offsets).getResult());
}

void rewrite(tile::ConcatOp op, Expander &b) {
  unsigned axis = op.getAxis();
  RegisterLayout result = tile::layoutOf(op.getType());
  SmallVector<RegisterLayout> given, fitting;
  for (Type type : op.getSources().getTypes()) {
    given.push_back(tile::layoutOf(type));
    fitting.push_back(resized(result, given.back().shape));
  }
  if (concatRegisters(given, result, axis))
    return;
  if (concatRegisters(fitting, result, axis)) {
    for (auto [source, layout] : llvm::zip(op->getOpOperands(), fitting))
      source.set(b.moved(source.get(), layout));
    return;
  }
  if (RegisterLayout joined = resized(given.front(), result.shape);
      isAffordable(joined, result) && concatRegisters(given, joined, axis))
    return b.finish(
        b.create<tile::ConcatOp>(b.tileType(op.getType(), joined), op.getSources(), axis)
            .getResult());

  Value buffer = b.scratch(op.getType(), result.shape.extents());
  Coordinates offsets(result.shape.rank());
  for (Value source : op.getSources()) {
    b.create<tile::WindowStoreOp>(source, buffer, offsets);
    offsets[axis] += tile::extentsOf(source.getType())[axis];
  }
  b.finish(b.create<tile::SharedLoadOp>(op.getType(), buffer).getResult());
}

void rewrite(tile::GatherOp op, Expander &b) {
  if (isa<TensorType>(op.getSource().getType()))
    op.getSourceMutable().assign(b.staged(op.getSource()));
}

} // namespace tilewright::expand
