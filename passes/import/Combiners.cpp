// The rules for Triton's reductions and scans.
//
// Triton's combiners may assert, as its checks for overflow do. Ours have no effects, because they
// also run on values that are then dropped. So a failure travels as one more combined value, the
// number of the assertion, and is reported where it reaches a result.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

/// `number` as an i32, or as a tile of i32 in the shape and layout of `like`.
Value numberLike(Importer &b, Value like, int32_t number) {
  auto type = dyn_cast<ShapedType>(tile::withElement(like.getType(), b.getI32Type()));
  return type ? b.create<arith::ConstantOp>(DenseElementsAttr::get(type, number))
              : b.constant(number);
}

/// Replaces `op` by one without the assertions `checks`, whose first results are those of `op`.
Operation *assertAfterwards(Importer &b, Operation *op, ArrayRef<tile::AssertOp> checks) {
  Type i32 = b.getI32Type();
  OperationState state(op->getLoc(), op->getName(), op->getOperands(), op->getResultTypes(),
                       op->getAttrDictionary().getValue());
  state.addOperands(numberLike(b, op->getOperand(0), 0));
  state.addTypes(tile::withElement(op->getResult(0).getType(), i32));
  state.addRegion()->takeBody(op->getRegion(0));
  Operation *wider = b.insert(Operation::create(state));
  Block &body = wider->getRegion(0).front();
  Value left = body.insertArgument(op->getNumOperands(), i32, b.getLoc());
  Value right = body.addArgument(i32, b.getLoc());
  op->erase();

  // What has failed once stays, since later failures may only follow from it.
  b.setInsertionPoint(&body.back());
  Value none = b.constant(0), failed = b.create<arith::MaxUIOp>(left, right);
  int32_t number = 0;
  for (tile::AssertOp check : checks) {
    Value own = b.create<arith::SelectOp>(check.getCondition(), none, b.constant(++number));
    Value isFirst = b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, failed, none);
    failed = b.create<arith::SelectOp>(isFirst, own, failed);
  }
  body.back().insertOperands(body.back().getNumOperands(), failed);

  b.setInsertionPointAfter(wider);
  failed = wider->getResults().back();
  number = 0;
  for (tile::AssertOp check : checks) {
    b.setLoc(check.getLoc());
    Value holds =
        b.create<arith::CmpIOp>(arith::CmpIPredicate::ne, failed, numberLike(b, failed, ++number));
    b.create<tile::AssertOp>(holds, check.getMessageAttr());
    check.erase();
  }
  return wider;
}

LogicalResult importCombiner(Importer &b, Operation *from, Operation *to) {
  Region &combiner = to->getRegion(0);
  if (failed(b.importRegion(from->getRegion(0), combiner)))
    return failure();
  SmallVector<tile::AssertOp> checks(combiner.getOps<tile::AssertOp>());
  if (!checks.empty()) {
    // Whatever else is wrong with the op is for its verifier to say.
    size_t sources = to->getNumOperands();
    bool isWellFormed = sources && to->getNumResults() == sources &&
                        combiner.getNumArguments() == 2 * sources &&
                        isa<tile::YieldOp>(combiner.front().back()) &&
                        llvm::all_of(checks, [](tile::AssertOp check) {
                          return check.getCondition().getType().isInteger(1);
                        });
    if (isWellFormed)
      to = assertAfterwards(b, to, checks);
  }
  return b.replace(from, to->getResults().take_front(from->getNumResults()));
}

} // namespace

Outcome importCombiningOp(Importer &b, Operation *op) {
  if (isa<ReduceReturnOp, ScanReturnOp>(op))
    return b.replaceWith<tile::YieldOp>(op, b.get(op->getOperands()));
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return importCombiner(b, op,
                          b.create<tile::ReduceOp>(b.typesOf(op->getResults()),
                                                   b.get(reduce.getSources()),
                                                   reduce.getAxisAttr().getInt()));
  if (auto scan = dyn_cast<ScanOp>(op))
    return importCombiner(b, op,
                          b.create<tile::ScanOp>(b.typesOf(op->getResults()),
                                                 b.get(scan.getSources()),
                                                 scan.getAxisAttr().getInt(), scan.getReverse()));
  return std::nullopt;
}

} // namespace tilewright::triton
