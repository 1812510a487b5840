#include "dialect/tile/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_REMATERIALIZE
#include "passes/rematerialize/Passes.h.inc"

namespace {

class Recomputer {
public:
  /// Notes whether the result of `op` is index arithmetic. Ops must come in program order.
  void classify(Operation *op) {
    if (op->getNumResults() != 1 || !tile::hasLayout(op->getResult(0).getType()) ||
        isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
      return;
    auto constant = dyn_cast<arith::ConstantOp>(op);
    bool isCheap = constant
                       ? isa<SplatElementsAttr>(constant.getValue())
                       : isa<tile::RangeOp, tile::SplatOp, tile::ExpandDimsOp, tile::BroadcastOp,
                             tile::TransposeOp, tile::ConvertLayoutOp, tile::AssumeOp>(op) ||
                             (op->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(op));
    unsigned depth = 1;
    for (Value operand : op->getOperands())
      if (isa<TensorType>(operand.getType()))
        depth =
            std::max(depth, 1 + (depths.contains(operand) ? depths.lookup(operand) : kMaxDepth));
    if (isCheap && depth <= kMaxDepth)
      depths[op->getResult(0)] = depth;
  }

  bool isIndexArithmetic(Value value) const { return depths.contains(value); }

  /// `value`, computed in `layout` right after the original.
  Value in(Value value, Attribute layout) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type || type.getEncoding() == layout)
      return value;
    if (Value known = made.lookup({value, layout}))
      return known;
    Operation *op = value.getDefiningOp();
    if (auto convert = dyn_cast<tile::ConvertLayoutOp>(op))
      return in(convert.getSource(), layout);

    Attribute operandLayout = layout;
    if (auto expand = dyn_cast<tile::ExpandDimsOp>(op))
      operandLayout = tile::SliceAttr::get(op->getContext(), int64_t(expand.getAxis()), layout);
    if (auto transpose = dyn_cast<tile::TransposeOp>(op))
      operandLayout =
          tile::transposeLayout(layout, type.getShape(), invertOrder(transpose.getOrder()));
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, in(operand, operandLayout));
    OpBuilder builder(op->getContext());
    builder.setInsertionPointAfter(op);
    Operation *copy = builder.clone(*op, operands);
    type = tile::withLayout(type, layout);
    copy->getResult(0).setType(type);
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      constant.setValueAttr(cast<SplatElementsAttr>(constant.getValue()).resizeSplat(type));
    depths[copy->getResult(0)] = depths.lookup(value);
    return made[{value, layout}] = copy->getResult(0);
  }

private:
  /// A longer chain costs more to repeat than to move.
  static constexpr unsigned kMaxDepth = 64;

  DenseMap<Value, unsigned> depths;
  DenseMap<std::pair<Value, Attribute>, Value> made;
};

struct Rematerialize : impl::RematerializeBase<Rematerialize> {
  void runOnOperation() override {
    Recomputer recomputer;
    SmallVector<tile::ConvertLayoutOp> conversions;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      recomputer.classify(op);
      if (auto convert = dyn_cast<tile::ConvertLayoutOp>(op);
          convert && recomputer.isIndexArithmetic(convert))
        conversions.push_back(convert);
    });
    for (tile::ConvertLayoutOp convert : conversions)
      convert.replaceAllUsesWith(
          recomputer.in(convert.getSource(), convert.getType().getEncoding()));
    for (tile::ConvertLayoutOp convert : conversions)
      convert.erase();
  }
};

} // namespace
} // namespace tilewright
