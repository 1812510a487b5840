#include "passes/analysis/Scratch.h"

#include "passes/analysis/Placement.h"
#include "passes/target/Target.h"

using namespace mlir;

namespace tilewright {

ConversionPlan planOf(tile::ConvertLayoutOp op) {
  Target target = Target::of(op);
  auto budget =
      int64_t(std::min<uint64_t>(op.getBudget().value_or(UINT64_MAX), target.sharedBytes));
  return planConversion(tile::layoutOf(op.getSource().getType()), tile::layoutOf(op.getType()),
                        tile::elementBytes(op.getType()), {budget, target.capability >= 90});
}

std::optional<Scratch> scratchOf(tile::ConvertLayoutOp op, const ConversionPlan &plan) {
  std::optional<int64_t> offset = placementOf(op);
  if (!plan.sharedRoute() || !offset)
    return std::nullopt;
  if (!plan.sharedRoute()->withinWarps)
    return Scratch{*offset, plan.sharedRoute()->bytes(), 0};
  auto stride = op->getAttrOfType<IntegerAttr>(tile::kWarpStride);
  if (!stride)
    return std::nullopt;
  int64_t bytes = int64_t(stride.getValue().getLimitedValue(INT32_MAX));
  return Scratch{*offset, bytes * tile::layoutOf(op.getType()).numWarps(), bytes};
}

} // namespace tilewright
