#include "passes/import/AffineTiles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

std::optional<Slope> scaledSlope(Slope slope, int64_t factor) {
  int64_t product = 0;
  if (llvm::MulOverflow(slope.factor, factor, product))
    return std::nullopt;
  return Slope{product, product ? slope.symbol : Value()};
}

std::optional<Slope> scaledSlope(Slope slope, Value scalar) {
  if (std::optional<int64_t> constant = getConstantIntValue(scalar))
    return scaledSlope(slope, *constant);
  if (slope.symbol)
    return std::nullopt;
  return Slope{slope.factor, slope.factor ? scalar : Value()};
}

std::optional<Slope> sumOfSlopes(Slope a, std::optional<Slope> b) {
  if (!b || !a.factor || !b->factor)
    return b && !b->factor ? a : b;
  int64_t sum = 0;
  if (a.symbol != b->symbol || llvm::AddOverflow(a.factor, b->factor, sum))
    return std::nullopt;
  return Slope{sum, sum ? a.symbol : Value()};
}

/// The slope along `dim` of an elementwise op whose operands are not all uniform.
std::optional<Slope> slopeOf(Operation *op, ArrayRef<AffineTile> in, unsigned dim) {
  const AffineTile &x = in.front(), &y = in.back();
  if (isa<arith::SelectOp>(op))
    return std::nullopt;
  Slope a = x.slopes[dim], b = y.slopes.empty() ? Slope() : y.slopes[dim];
  if (auto advance = dyn_cast<tile::AddPtrOp>(op))
    return sumOfSlopes(a, scaledSlope(b, tile::elementBytes(advance.getElement())));
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return sumOfSlopes(a, scaledSlope(b, isa<arith::AddIOp>(op) ? 1 : -1));
  if (isa<arith::MulIOp>(op) && (x.isUniform() || y.isUniform()))
    return x.isUniform() ? scaledSlope(b, x.first) : scaledSlope(a, y.first);
  if (int64_t shift = getConstantIntValue(y.first).value_or(-1);
      isa<arith::ShLIOp>(op) && y.isUniform() && shift >= 0 && shift < 31)
    return scaledSlope(a, int64_t(1) << shift);
  if (isa<arith::ExtSIOp>(op) || (isa<arith::ExtUIOp, arith::TruncIOp>(op) && !a.symbol))
    return a;
  return std::nullopt;
}

} // namespace

AffineTiles::AffineTiles(tile::KernelOp kernel) {
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto type =
        op->getNumResults() == 1 ? dyn_cast<RankedTensorType>(op->getResultTypes()[0]) : nullptr;
    if (!type || type.getRank() > 2 || isa<FloatType>(type.getElementType()))
      return;
    std::optional<AffineTile> found = compute(op);
    // Narrower integers wrap within an ordinary tile.
    if (found && (found->isUniform() || tile::elementBytes(type) >= 4))
      known[op->getResult(0)] = std::move(*found);
  });
}

std::optional<AffineTile> AffineTiles::of(Value value) const {
  if (!isa<TensorType>(value.getType()))
    return AffineTile{value, {}};
  auto found = known.find(value);
  return found == known.end() ? std::nullopt : std::optional(found->second);
}

std::optional<AffineTile> AffineTiles::compute(Operation *op) const {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  ImplicitLocOpBuilder b(op->getLoc(), op);
  AffineTile result{{}, SmallVector<Slope, 2>(type.getRank())};
  if (APInt number; matchPattern(op, m_ConstantInt(&number)))
    return AffineTile{b.create<arith::ConstantOp>(b.getIntegerAttr(type.getElementType(), number)),
                      result.slopes};
  if (auto range = dyn_cast<tile::RangeOp>(op))
    return AffineTile{b.create<arith::ConstantOp>(range.getStartAttr()),
                      {Slope{type.getNumElements() > 1}}};
  std::optional<AffineTile> source = op->getNumOperands() ? of(op->getOperand(0)) : std::nullopt;
  if (!source)
    return std::nullopt;
  if (isa<tile::SplatOp>(op))
    return AffineTile{source->first, result.slopes};
  if (auto expand = dyn_cast<tile::ExpandDimsOp>(op))
    source->slopes.insert(source->slopes.begin() + expand.getAxis(), Slope());
  if (auto transpose = dyn_cast<tile::TransposeOp>(op); transpose && transpose.getOrder().front())
    std::reverse(source->slopes.begin(), source->slopes.end());
  if (isa<tile::ExpandDimsOp, tile::TransposeOp, tile::BroadcastOp, tile::AssumeOp,
          tile::InArrayOp>(op))
    return source;
  if (!op->hasTrait<OpTrait::Elementwise>() || !isMemoryEffectFree(op))
    return std::nullopt;

  SmallVector<AffineTile> in;
  IRMapping firsts;
  for (Value operand : op->getOperands()) {
    std::optional<AffineTile> each = of(operand);
    if (!each)
      return std::nullopt;
    firsts.map(operand, in.emplace_back(*each).first);
  }
  if (!llvm::all_of(in, [](const AffineTile &each) { return each.isUniform(); }))
    for (auto [dim, slope] : llvm::enumerate(result.slopes)) {
      std::optional<Slope> found = in.front().slopes.empty() ? std::nullopt : slopeOf(op, in, dim);
      if (!found)
        return std::nullopt;
      slope = *found;
    }
  result.first = b.clone(*op, firsts)->getResult(0);
  result.first.setType(type.getElementType());
  return result;
}

} // namespace tilewright::triton
