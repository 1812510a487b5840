// The rules for Triton's reductions, scans and maps.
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
  return b.filled(tile::withElement(like.getType(), b.getI32Type()), number);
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

/// Gives the op that takes the place of `to`, whose combiner may assert.
Operation *withoutAssertions(Importer &b, Operation *to) {
  Region &combiner = to->getRegion(0);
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
  return to;
}

LogicalResult importCombiner(Importer &b, Operation *from, Operation *to) {
  if (failed(b.importRegion(from->getRegion(0), to->getRegion(0))))
    return failure();
  return b.replace(from, withoutAssertions(b, to)->getResults().take_front(from->getNumResults()));
}

/// The types of a map's scalars: `pack` for each of its tiles.
SmallVector<Type> packedTypes(TypeRange tiles, int64_t pack) {
  SmallVector<Type> types;
  for (Type type : tiles)
    types.append(pack, getElementTypeOrSelf(type));
  return types;
}

/// A combiner is our one region on the scalars of each thread, and may branch and loop. So a map is
/// a reduction of two copies of each element, which runs the combiner once. That passes the inputs
/// on, and puts the outputs in the places of some zeros.
LogicalResult importMap(Importer &b, MapOp op) {
  int64_t pack = op.getPackAttr().getInt();
  auto first =
      op->getNumOperands() ? dyn_cast<RankedTensorType>(b.typeOf(op->getOperand(0))) : nullptr;
  auto isAlike = [&](Type type) { return cast<ShapedType>(type).getShape() == first.getShape(); };
  if (!first || pack < 1 || first.getNumElements() % pack ||
      !llvm::all_of(op->getOperandTypes(), isAlike) ||
      op.getBody().getArgumentTypes() != packedTypes(op->getOperandTypes(), pack))
    return op.emitOpError() << "needs tensors of one shape, a pack that divides their size, and a "
                               "region that takes that many elements of each";
  int64_t groups = first.getNumElements() / pack;
  auto tileOf = [&](Type element, int64_t width) {
    return RankedTensorType::get({groups, width}, getElementTypeOrSelf(element));
  };
  SmallVector<Value> sources;
  for (Value source : b.get(op.getSources())) {
    Value rows = b.reshaped(source, {groups, pack});
    for (int64_t column = 0; column < pack; ++column)
      sources.push_back(b.spread(
          b.createOrFold<tile::ExtractOp>(tileOf(rows.getType(), 1), rows, Coordinates{0, column}),
          tileOf(rows.getType(), 2)));
  }
  size_t inputs = sources.size();
  for (Type type : packedTypes(b.typesOf(op->getResults()), pack)) {
    if (!type.isIntOrFloat())
      return op.emitOpError() << "gives pointers; give their addresses as integers";
    sources.push_back(b.filled(tileOf(type, 2), 0));
  }
  SmallVector<Type> scalars = packedTypes(ValueRange(sources).getTypes(), 1);
  Operation *reduce = b.create<tile::ReduceOp>(
      llvm::map_to_vector(scalars,
                          [&](Type type) -> Type { return RankedTensorType::get(groups, type); }),
      sources, 1);
  {
    OpBuilder::InsertionGuard guard(b);
    Block *combiner = b.createBlock(&reduce->getRegion(0));
    for (size_t i = 0; i < 2 * scalars.size(); ++i)
      combiner->addArgument(scalars[i % scalars.size()], op.getLoc());
    SmallVector<Value> yielded(combiner->getArguments().take_front(inputs));
    FailureOr<SmallVector<Value>> outputs =
        b.inlineRegion(op.getBody(), yielded, packedTypes(op->getResultTypes(), pack));
    if (failed(outputs))
      return failure();
    yielded.append(*outputs);
    b.create<tile::YieldOp>(yielded);
  }
  ValueRange outputs = withoutAssertions(b, reduce)->getResults().drop_front(inputs);
  b.setLoc(op.getLoc());
  SmallVector<Value> results;
  for (Type type : b.typesOf(op->getResults())) {
    auto columns = llvm::map_to_vector(outputs.slice(results.size() * pack, pack),
                                       [&](Value each) { return b.reshaped(each, {groups, 1}); });
    Value rows = pack == 1 ? columns[0] : b.create<tile::ConcatOp>(tileOf(type, pack), columns, 1);
    results.push_back(b.create<tile::ReshapeOp>(type, rows));
  }
  return b.replace(op, results);
}

} // namespace

Outcome importCombiningOp(Importer &b, Operation *op) {
  if (isa<ReduceReturnOp, ScanReturnOp>(op))
    return b.replaceWith<tile::YieldOp>(op, b.get(op->getOperands()));
  if (auto map = dyn_cast<MapOp>(op))
    return importMap(b, map);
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
