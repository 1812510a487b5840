#include "passes/import/Wraps.h"

#include "passes/analysis/Alignment.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

Value unwidened(Value value) {
  auto wider = value.getDefiningOp<arith::ExtSIOp>();
  return wider ? wider.getIn() : value;
}

/// Whether `positions` is `block * SIZE + range`, with one dimension.
bool isBlockOfRange(Value positions, const AlignmentAnalysis &alignment) {
  auto type = dyn_cast<RankedTensorType>(positions.getType());
  auto sum = positions.getDefiningOp<arith::AddIOp>();
  if (!type || type.getRank() != 1 || !sum || !llvm::any_of(sum->getOperands(), [](Value term) {
        auto start = term.getDefiningOp<tile::SplatOp>();
        return start && start.getSource().getDefiningOp<arith::MulIOp>();
      }))
    return false;
  Variation variation = alignment.of(positions);
  return llvm::all_of(llvm::seq(trailingZeros(type.getNumElements())), [&](unsigned digit) {
    return variation.steps[digit].exact == int64_t(bit(digit));
  });
}

/// The scalar or the constant that fills `tile`; else null.
OpFoldResult fillingOf(Value tile) {
  if (auto splat = tile.getDefiningOp<tile::SplatOp>())
    return unwidened(splat.getSource());
  if (auto constant = tile.getDefiningOp<arith::ConstantOp>())
    if (auto splat = dyn_cast<SplatElementsAttr>(constant.getValue()))
      return splat.getSplatValue<Attribute>();
  return {};
}

/// An op that gives `positions` as they are wherever they lie below `limits`. All else is its
/// overhang, which this follows through the kernel.
class Wrap {
public:
  Wrap(Operation *op, Value positions, Value limits)
      : op(op), positions(positions), limits(limits) {}

  /// Whether the overhang stays in its own rows or columns, and no store keeps those.
  bool isUnseen() {
    if (!fillingOf(limits) || !reach(op->getResult(0), 0))
      return false;
    while (!pending.empty()) {
      Value value = pending.pop_back_val();
      if (!llvm::all_of(value.getUses(), [&](OpOperand &use) { return follow(use, dims[value]); }))
        return false;
    }
    return true;
  }

  void replaceByMasks() {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Value isInside = b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, positions, limits);
    for (auto [value, dim] : dims) {
      auto load = value.getDefiningOp<tile::LoadOp>();
      if (!load)
        continue;
      b.setInsertionPoint(load);
      auto type = cast<RankedTensorType>(value.getType()).clone(b.getI1Type());
      Value mask = isInside;
      if (type.getRank() == 2) {
        Coordinates line{1, 1};
        line[dim] = type.getDimSize(dim);
        mask = b.create<tile::ExpandDimsOp>(type.clone(line), mask, 1 - dim);
        mask = b.createOrFold<tile::BroadcastOp>(type, mask);
      }
      if (load.getMask())
        mask = b.create<arith::AndIOp>(load.getMask(), mask);
      load.getMaskMutable().assign(mask);
    }
    op->replaceAllUsesWith(ValueRange(positions));
    op->erase();
  }

private:
  /// Notes that the overhang lies along `dim` of `value`. False if that cannot be all.
  bool reach(Value value, int64_t dim) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type || type.getRank() > 2 || type.getEncoding() ||
        type.getDimSize(dim) != cast<ShapedType>(positions.getType()).getNumElements())
      return false;
    auto [known, isNew] = dims.insert({value, dim});
    if (isNew)
      pending.push_back(value);
    return known->second == dim;
  }

  /// In a loop around the wrap, the next iteration has another overhang.
  bool carry(scf::ForOp loop, unsigned index, int64_t dim) {
    return !loop->isAncestor(op) && reach(loop.getRegionIterArg(index), dim) &&
           reach(loop.getResult(index), dim);
  }

  bool follow(OpOperand &use, int64_t dim) {
    Operation *user = use.getOwner();
    unsigned index = use.getOperandNumber();
    if (auto store = dyn_cast<tile::StoreOp>(user))
      return store.getMask() && drops(store.getMask(), dim, /*depth=*/8);
    if (auto loop = dyn_cast<scf::ForOp>(user))
      return carry(loop, index - loop.getNumControlOperands(), dim);
    if (auto loop = dyn_cast<scf::ForOp>(user->getParentOp()); loop && isa<scf::YieldOp>(user))
      return carry(loop, index, dim);
    if (user->getNumResults() != 1)
      return false;
    Value result = user->getResult(0);
    if (auto load = dyn_cast<tile::LoadOp>(user))
      return !load.getIsVolatile() && reach(result, dim);
    if (auto expand = dyn_cast<tile::ExpandDimsOp>(user))
      return reach(result, dim + (int64_t(expand.getAxis()) <= dim));
    if (auto transpose = dyn_cast<tile::TransposeOp>(user))
      return reach(result, transpose.getOrder()[dim]);
    if (isa<tile::DotOp>(user)) // The rows of A and the columns of B are not summed over.
      return (index == 2 || index == dim) && reach(result, dim);
    bool isElementwise = user->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(user) &&
                         !isa<tile::InlinePtxOp>(user);
    return (isElementwise || isa<tile::BroadcastOp, tile::AssumeOp>(user)) && reach(result, dim);
  }

  /// Whether `mask` implies `positions < limits` along `dim`.
  bool drops(Value mask, int64_t dim, unsigned depth) const {
    Operation *maker = mask.getDefiningOp();
    if (!maker || !depth)
      return false;
    if (auto compare = dyn_cast<arith::CmpIOp>(maker))
      return compare.getPredicate() == arith::CmpIPredicate::slt &&
             fillingOf(compare.getRhs()) == fillingOf(limits) && liesAlong(compare.getLhs(), dim);
    if (auto expand = dyn_cast<tile::ExpandDimsOp>(maker))
      return int64_t(expand.getAxis()) != dim && drops(expand.getSource(), 0, depth - 1);
    return isa<arith::AndIOp, tile::BroadcastOp>(maker) &&
           llvm::any_of(maker->getOperands(),
                        [&](Value part) { return drops(part, dim, depth - 1); });
  }

  bool liesAlong(Value tile, int64_t dim) const {
    tile = unwidened(tile);
    if (auto expand = tile.getDefiningOp<tile::ExpandDimsOp>())
      return int64_t(expand.getAxis()) != dim && liesAlong(expand.getSource(), 0);
    return tile == unwidened(positions);
  }

  Operation *op;
  Value positions, limits;
  llvm::MapVector<Value, int64_t> dims;
  SmallVector<Value> pending;
};

} // namespace

void maskInsteadOfWrapping(tile::KernelOp kernel) {
  AlignmentAnalysis alignment(kernel);
  kernel.walk([&](Operation *op) {
    Operation *bounded = isa<arith::RemSIOp>(op) ? op : nullptr;
    if (auto select = dyn_cast<arith::SelectOp>(op))
      if (auto compare = select.getCondition().getDefiningOp<arith::CmpIOp>();
          compare && compare.getPredicate() == arith::CmpIPredicate::slt &&
          compare.getLhs() == select.getTrueValue())
        bounded = compare;
    if (!bounded || !isBlockOfRange(unwidened(bounded->getOperand(0)), alignment))
      return;
    if (Wrap wrap(op, bounded->getOperand(0), bounded->getOperand(1)); wrap.isUnseen())
      wrap.replaceByMasks();
  });
}

void promiseWrappedRuns(tile::KernelOp kernel) {
  AlignmentAnalysis alignment(kernel);
  kernel.walk([&](arith::RemSIOp rest) {
    if (!isBlockOfRange(rest.getLhs(), alignment))
      return;
    Variation positions = alignment.of(rest.getLhs()), limit = alignment.of(rest.getRhs());
    unsigned bits = std::min({positions.firstTrailingZeros, limit.firstTrailingZeros,
                              trailingZeros(cast<ShapedType>(rest.getType()).getNumElements())});
    if (positions.nonNegative || !bits || !llvm::all_of(limit.steps, std::mem_fn(&Step::isZero)))
      return;
    OpBuilder b(rest->getNextNode());
    DenseI64ArrayAttr run = b.getDenseI64ArrayAttr(int64_t(bit(bits)));
    auto promise = b.create<tile::AssumeOp>(rest.getLoc(), rest, run, run, nullptr, nullptr);
    rest.getResult().replaceAllUsesExcept(promise, promise);
  });
}

} // namespace tilewright::triton
