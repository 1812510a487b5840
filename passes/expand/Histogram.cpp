// A histogram is a buffer of zeros, to which each element adds 1 atomically.
#include "passes/expand/Expander.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace tilewright::expand {

/// The i32 tile of `type` that holds each element's coordinate along `dim`.
static Value coordinatesAlong(RankedTensorType type, int64_t dim, Expander &b) {
  // From the tile's type down to one dimension. The last goes first, so the others keep their axis.
  Coordinates extents(type.getRank(), 1), axes;
  extents[dim] = type.getDimSize(dim);
  SmallVector<RankedTensorType> types{type.clone(extents)};
  for (int64_t axis = type.getRank() - 1; axis >= 0; --axis) {
    if (axis == dim)
      continue;
    extents.erase(extents.begin() + axis);
    axes.push_back(axis);
    auto slice = tile::SliceAttr::get(b.getContext(), axis, types.back().getEncoding());
    types.push_back(RankedTensorType::get(extents, type.getElementType(), slice));
  }
  Value line = b.create<tile::RangeOp>(types.pop_back_val(), 0);
  while (!axes.empty())
    line = b.create<tile::ExpandDimsOp>(types.pop_back_val(), line, axes.pop_back_val());
  return b.createOrFold<tile::BroadcastOp>(type, line);
}

void rewrite(tile::HistogramOp op, Expander &b) {
  RankedTensorType source = op.getSource().getType(), result = op.getType();
  auto filled = [&](RankedTensorType type, int32_t value) -> Value {
    return b.create<arith::ConstantOp>(DenseElementsAttr::get(type, value));
  };
  SmallVector<Value> positions;
  for (int64_t dim = 0; dim < result.getRank(); ++dim)
    positions.push_back(uint64_t(dim) == op.getAxis().value_or(0)
                            ? Value(op.getSource())
                            : coordinatesAlong(source, dim, b));
  Value bins = b.staged(filled(result, 0));
  b.create<tile::SharedAtomicOp>(source, tile::AtomicKind::Add, bins, positions, filled(source, 1),
                                 op.getMask());
  b.finish(b.create<tile::SharedLoadOp>(result, bins).getResult());
}

} // namespace tilewright::expand
