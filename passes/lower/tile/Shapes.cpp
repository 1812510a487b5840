// Ops that make tiles or rename their registers. They emit next to no code.
#include "passes/lower/Lowering.h"

using namespace mlir;

namespace tilewright::lower {

static LogicalResult lowerRange(tile::RangeOp op, Lowering &b) {
  Elements elements = b.coordinates(tile::layoutOf(op.getType()), 0);
  for (Element &element : elements)
    element.offset += int32_t(op.getStart());
  b.define(op, std::move(elements));
  return success();
}

static LogicalResult lowerSplat(tile::SplatOp op, Lowering &b) {
  b.define(op,
           Elements(tile::layoutOf(op.getType()).numRegisters(), b.elements(op.getSource())[0]));
  return success();
}

template <typename Op>
static LogicalResult lowerRelabel(Op op, Lowering &b) {
  return relabel(op, b, [&](Coordinates at) { return op.sourceCoordinates(std::move(at)); });
}

template <typename Op>
static LogicalResult lowerIdentity(Op op, Lowering &b) {
  b.define(op, b.elements(op.getSource()));
  return success();
}

static LogicalResult lowerRegisters(tile::RegistersOp op, Lowering &b) {
  RankedTensorType type = op.getSource().getType();
  RegisterLayout written =
      llvm::cantFail(tile::resolveRegisterLayout(type.getEncoding(), type.getShape()));
  RegisterLayout held = written.distinct(), result = tile::layoutOf(op.getType());
  Elements elements;
  for (unsigned reg = 0; reg < result.numRegisters(); ++reg) {
    Coordinates at = written.coordinatesOf(result.coordinatesOf(reg)[1]);
    elements.push_back(b.elements(op.getSource())[held.registerOf(at).value_or(0)]);
  }
  b.define(op, std::move(elements));
  return success();
}

void addShapeRules(Rules &rules) {
  rules.add(lowerRange);
  rules.add(lowerSplat);
  rules.add(lowerRelabel<tile::ExpandDimsOp>);
  rules.add(lowerRelabel<tile::BroadcastOp>);
  rules.add(lowerRelabel<tile::TransposeOp>);
  rules.add(lowerIdentity<tile::PinOp>);
  rules.add(lowerIdentity<tile::AssumeOp>);
  rules.add(lowerRegisters);
}

} // namespace tilewright::lower
