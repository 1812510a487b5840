// A reduction or scan across warps becomes a part within warps, a conversion of the few values
// that this leaves, and a second part within warps.
#include "dialect/layout/NamedLayouts.h"
#include "dialect/layout/compute/AxisLayouts.h"
#include "dialect/layout/compute/DotLayouts.h"
#include "passes/expand/Expander.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace tilewright::expand {

/// An op with the attributes and the combiner of `model`.
template <typename Op>
static ValueRange combineLike(Operation *model, TypeRange results, ValueRange sources,
                              Expander &b) {
  auto op = b.create<Op>(results, sources, model->getAttrs());
  IRMapping mapping;
  model->getRegion(0).cloneInto(&op.getCombiner(), mapping);
  return op->getResults();
}

/// The layout of the results of `op`, with the axis put back as an extent of 1.
static RegisterLayout keptDimension(tile::ReduceOp op, size_t warpBits) {
  Type type = op.getResultTypes().front();
  if (!isa<TensorType>(type))
    return {Shape({1}), {}, Basis(kLaneBits, 0), Basis(warpBits, 0)};
  RegisterLayout layout = tile::layoutOf(type);
  Coordinates extents(layout.shape.extents());
  extents.insert(extents.begin() + op.getAxis(), 1);
  layout.shape = Shape(extents);
  return layout;
}

void rewrite(tile::ReduceOp op, Expander &b) {
  unsigned axis = op.getAxis();
  SmallVector<Value> sources(op.getSources());
  WarpReduction inWarp(tile::layoutOf(sources.front().getType()), axis);
  RegisterLayout rest = inWarp.rest;
  RegisterLayout wanted = keptDimension(op, rest.warps.size());
  if (rest.shape.extents()[axis] > 1) {
    RegisterLayout gathered = gatheredPartials(rest.shape, axis, wanted);
    sources = b.moved(
        combineLike<tile::PartialReduceOp>(op, b.tileTypes(sources, inWarp.dealt()), sources, b),
        gathered);
    rest = WarpReduction(gathered, axis).rest;
  }
  if (sameThreads(rest, wanted))
    return op->setOperands(sources);
  b.finish(
      combineLike<tile::ReduceOp>(op, b.tileTypes(sources, sliceLayout(rest, axis)), sources, b));
}

void rewrite(tile::ScanOp op, Expander &b) {
  unsigned axis = op.getAxis();
  RegisterLayout given = tile::layoutOf(op.getResultTypes().front());
  SmallVector<Value> sources = b.moved(op.getSources(), scanLayout(given, axis));
  RegisterLayout layout = tile::layoutOf(sources.front().getType());
  SmallVector<Type> types(ValueRange(sources).getTypes());
  if (digitsInWarp(layout, axis) == layout.shape.bits(axis))
    return b.finish(combineLike<tile::ScanOp>(op, types, sources, b));

  SmallVector<Type> withTotals(types);
  withTotals.append(b.tileTypes(sources, chunkTotals(layout, axis)));
  ValueRange partial = combineLike<tile::PartialScanOp>(op, withTotals, sources, b);
  SmallVector<Value> operands(partial.take_front(types.size()));
  operands.append(b.moved(partial.drop_front(types.size()), gatheredTotals(layout, axis)));
  b.finish(combineLike<tile::FinishScanOp>(op, types, operands, b));
}

} // namespace tilewright::expand
