// The rules of the hopper dialect's ops on tiles.
#include "dialect/hopper/Ops.h"
#include "passes/infer/Rule.h"

using namespace mlir;

namespace tilewright::infer {

static void describeAsyncCopy(hopper::AsyncCopyOp op, Rule &rule) {
  rule.tieAll(op.getPointers().getType());
  GlobalAccess access{op.getPointers(), op.getPrefix() ? Value() : op.getMask(),
                      tile::elementBytes(op.getBuffer().getType().getElementType())};
  access.maxBytes = op.getBits().value_or(128) / 8;
  access.needsWidth = true;
  describeGlobalAccess(rule, access);
}

/// Whether the hardware can run `op` with its result in `layout`.
static bool suitsWgmma(hopper::WgmmaOp op, Attribute layout) {
  if (!isa<tile::MmaAttr, tile::LinearAttr>(layout))
    return false;
  tile::SharedType b = op.getB().getType();
  WgmmaOperands operands{tile::layoutOf(tile::withLayout(op.getType(), layout)),
                         std::nullopt,
                         std::nullopt,
                         b.getAddresses(),
                         tile::elementBytes(b.getElementType()),
                         b.getElementType().isInteger()};
  if (auto a = dyn_cast<RankedTensorType>(op.getA().getType()))
    operands.aTile = tile::layoutOf(tile::withLayout(
        a, hopper::WgmmaOp::operandLayout(a, tile::withLayout(op.getType(), layout))));
  else
    operands.aBuffer = cast<tile::SharedType>(op.getA().getType()).getAddresses();
  return !llvm::errorToBool(planWgmma(operands).takeError());
}

static void describeWgmma(hopper::WgmmaOp op, Rule &rule) {
  rule.tie(op.getResult()).startsFlight = true;
  if (op.getAcc())
    rule.tie(op.getAccMutable()[0]);
  rule.suggest(Anchor::Product, hopper::WgmmaOp::accumulatorLayout(
                                    op.getContext(), rule.key.getShape(), rule.warps));
  rule.accepts = [=](Attribute layout) { return suitsWgmma(op, layout); };
  if (auto a = dyn_cast<RankedTensorType>(op.getA().getType())) {
    auto fromKey = [a, key = rule.key](Attribute layout) {
      return hopper::WgmmaOp::operandLayout(a, tile::withLayout(key, layout));
    };
    rule.derive(op.getAMutable(), fromKey, parentOfOperand).takesAnyName = true;
  }
  // Every layout runs at the same rate, unless warpgroups repeat each other's work.
  tile::SharedType b = op.getB().getType();
  int64_t steps = b.getShape()[0] * tile::elementBytes(b.getElementType()) / 32;
  rule.cycles = [steps, key = rule.key](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    return steps * layout.numRegisters() * layout.numWarps() / 2;
  };
}

bool describeHopperOp(Rule &rule) {
  if (auto copy = dyn_cast<hopper::AsyncCopyOp>(rule.op)) {
    describeAsyncCopy(copy, rule);
  } else if (auto product = dyn_cast<hopper::WgmmaOp>(rule.op)) {
    describeWgmma(product, rule);
  } else if (isa<hopper::WgmmaWaitOp>(rule.op)) {
    rule.parts = rule.op->getNumResults();
    rule.tie(rule.op->getResult(rule.part));
    rule.tie(rule.op->getOpOperand(rule.part));
  } else {
    return false;
  }
  return true;
}

} // namespace tilewright::infer
