// The rules for Triton's atomics.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

tile::AtomicKind importUpdate(Update update) {
  using Kind = tile::AtomicKind;
  constexpr Kind kinds[] = {Kind::And, Kind::Or,  Kind::Xor,  Kind::Add,  Kind::Add,
                            Kind::Max, Kind::Min, Kind::UMax, Kind::UMin, Kind::Exchange};
  return kinds[int(update) - int(Update::And)];
}

namespace {

tile::MemoryOrder importOrder(std::optional<Order> order) {
  return tile::MemoryOrder(int(order.value_or(Order::AcqRel)) - int(Order::Relaxed));
}

tile::MemoryScope importScope(std::optional<Scope> scope) {
  if (scope == Scope::Cta)
    return tile::MemoryScope::Block;
  return scope == Scope::System ? tile::MemoryScope::System : tile::MemoryScope::Gpu;
}

LogicalResult translate(Importer &b, AtomicRmwOp op) {
  // Every atomic of Triton's acquires by default, but a sum of floats that nobody looks at learns
  // nothing by that. Without it, neighbours share an instruction that need not wait.
  tile::MemoryOrder order = importOrder(op.getSem());
  if (order == tile::MemoryOrder::AcqRel && op.getAtomicRmwOp() == Update::FAdd &&
      isa<TensorType>(op.getType()) && op->use_empty())
    order = tile::MemoryOrder::Release;
  Value value = b.get(op.getValue());
  if (auto floats = dyn_cast<FloatType>(getElementTypeOrSelf(value));
      floats && llvm::is_contained({Update::And, Update::Or, Update::Xor}, op.getAtomicRmwOp()))
    value = b.create<arith::BitcastOp>(
        tile::withElement(value.getType(), b.getIntegerType(floats.getWidth())), value);
  Value old = b.create<tile::AtomicRmwOp>(value.getType(), importUpdate(op.getAtomicRmwOp()),
                                          b.get(op.getPointers()), value, b.get(op.getMask()),
                                          order, importScope(op.getScope()));
  if (value != b.get(op.getValue()))
    old = b.create<arith::BitcastOp>(b.get(op.getValue()).getType(), old);
  return b.replace(op, old);
}

LogicalResult translate(Importer &b, AtomicCasOp op) {
  return b.replaceWith<tile::AtomicCasOp>(op, b.typeOf(op), b.get(op.getPointers()),
                                          b.get(op.getExpected()), b.get(op.getValue()), Value(),
                                          importOrder(op.getSem()), importScope(op.getScope()));
}

// An ordered load or store of ours is an update, since only those act once for all threads.

/// Whether an update can stand for an access to values of `type`.
LogicalResult checkUpdatable(Operation *op, Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isIntOrFloat() && tile::elementBytes(element) > 1)
    return success();
  return op->emitOpError() << "cannot order accesses to " << element
                           << "; use integers or floats of 16, 32 or 64 bits";
}

template <typename Op>
Value loadInOrder(Importer &b, Op op, Type type, Value mask) {
  unsigned bytes = tile::elementBytes(type);
  Type bits = tile::withElement(type, b.getIntegerType(8 * bytes));
  Value zero = b.filled(bits, 0), pointers = b.get(op.getPointers());
  tile::MemoryOrder order = importOrder(op.getSem());
  tile::MemoryScope scope = importScope(op.getScope());
  Value old =
      bytes == 2
          ? Value(b.create<tile::AtomicCasOp>(bits, pointers, zero, zero, mask, order, scope))
          : b.create<tile::AtomicRmwOp>(bits, tile::AtomicKind::Or, pointers, zero, mask, order,
                                        scope);
  return b.createOrFold<arith::BitcastOp>(type, old);
}

LogicalResult translate(Importer &b, AtomicLoadOp op) {
  if (failed(checkUpdatable(op, b.typeOf(op))))
    return failure();
  return b.replace(op, loadInOrder(b, op, b.typeOf(op), b.get(op.getMask())));
}

LogicalResult translate(Importer &b, AtomicStoreOp op) {
  Value value = b.get(op.getValue());
  if (failed(checkUpdatable(op, value.getType())))
    return failure();
  if (getElementTypeOrSelf(value).isInteger(16)) // Only floats of that width can be exchanged.
    value = b.create<arith::BitcastOp>(tile::withElement(value.getType(), b.getF16Type()), value);
  b.create<tile::AtomicRmwOp>(value.getType(), tile::AtomicKind::Exchange, b.get(op.getPointers()),
                              value, b.get(op.getMask()), importOrder(op.getSem()),
                              importScope(op.getScope()));
  return success();
}

/// The largest of a tile's unsigned elements, on which all threads then agree.
Value largestIn(Importer &b, Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return value;
  Type element = type.getElementType();
  auto reduce = b.create<tile::ReduceOp>(element, b.reshaped(value, type.getNumElements()), 0);
  OpBuilder::InsertionGuard guard(b);
  Block *combiner =
      b.createBlock(&reduce.getCombiner(), {}, {element, element}, {b.getLoc(), b.getLoc()});
  Value larger = b.create<arith::MaxUIOp>(combiner->getArgument(0), combiner->getArgument(1));
  b.create<tile::YieldOp>(larger);
  return reduce.getResult(0);
}

Value nanosecondsNow(Importer &b) {
  Type everyThread = RankedTensorType::get({kMaxWarps * kWarpSize}, b.getI64Type());
  auto times = b.create<tile::InlinePtxOp>(everyThread, "mov.u64 $0, %globaltimer;", ValueRange(),
                                           1, /*pure=*/false, StringAttr());
  return largestIn(b, times.getResult(0));
}

LogicalResult translate(Importer &b, AtomicPollOp op) {
  Value expected = b.get(op.getExpected()), timeout = b.get(op.getTimeout());
  if (failed(checkUpdatable(op, expected.getType())))
    return failure();
  Type flags = tile::maskLike(expected.getType());
  Value all = b.filled(flags, 1), start = timeout ? nanosecondsNow(b) : Value();
  auto loop = b.create<scf::WhileOp>(flags, all);
  {
    OpBuilder::InsertionGuard guard(b);
    Value waiting = b.createBlock(&loop.getBefore(), {}, flags, b.getLoc())->getArgument(0);
    Value seen = loadInOrder(b, op, expected.getType(), waiting);
    waiting = b.create<arith::AndIOp>(
        waiting, b.create<arith::CmpIOp>(arith::CmpIPredicate::ne, seen, expected));
    Value goesOn = largestIn(b, waiting);
    if (timeout) {
      Value spent = b.create<arith::SubIOp>(nanosecondsNow(b), start);
      goesOn = b.create<arith::AndIOp>(
          goesOn, b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, spent, timeout));
    }
    b.create<scf::ConditionOp>(goesOn, waiting);
    Block *after = b.createBlock(&loop.getAfter(), {}, flags, b.getLoc());
    b.create<scf::YieldOp>(after->getArguments());
  }
  return b.replaceWith<arith::XOrIOp>(op, loop.getResult(0), all);
}

} // namespace

Outcome importAtomicOp(Importer &importer, Operation *op) {
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<AtomicRmwOp, AtomicCasOp, AtomicLoadOp, AtomicStoreOp, AtomicPollOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
