#include "dialect/layout/compute/DotLayouts.h"
#include "dialect/tile/ops/Verifiers.h"
#include "passes/expand/Expander.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_TILEEXPAND
#include "passes/expand/Passes.h.inc"
} // namespace tilewright

namespace tilewright::expand {

RankedTensorType Expander::tileType(Type like, const RegisterLayout &layout) {
  return RankedTensorType::get(layout.shape.extents(), getElementTypeOrSelf(like),
                               tile::toAttribute(getContext(), layout));
}

SmallVector<Type> Expander::tileTypes(ValueRange like, const RegisterLayout &layout) {
  return llvm::map_to_vector(
      like, [&](Value value) -> Type { return tileType(value.getType(), layout); });
}

Value Expander::moved(Value value, const RegisterLayout &layout) {
  if (sameThreads(tile::layoutOf(value.getType()), layout))
    return value;
  return converted(value, tileType(value.getType(), layout));
}

Value Expander::converted(Value value, Type type) {
  if (value.getType() == type)
    return value;
  std::string cause = "needed by " + op->getName().getStringRef().str();
  return create<tile::ConvertLayoutOp>(type, ValueRange(value),
                                       getNamedAttr(tile::kCause, getStringAttr(cause)));
}

SmallVector<Value> Expander::moved(ValueRange values, const RegisterLayout &layout) {
  return llvm::map_to_vector(values, [&](Value value) { return moved(value, layout); });
}

Value Expander::scratch(Type like, ArrayRef<int64_t> extents, Attribute layout) {
  if (!layout)
    layout = tile::SwizzledAttr::get(getContext(), 1, 1, 1, rowMajorOrder(extents.size()));
  return create<tile::SharedAllocOp>(
      tile::SharedType::get(extents, getElementTypeOrSelf(like), layout));
}

Value Expander::staged(Value value, Attribute layout) {
  Value buffer = scratch(value.getType(), tile::extentsOf(value.getType()), layout);
  create<tile::SharedStoreOp>(value, buffer);
  return buffer;
}

void Expander::finish(ValueRange results) {
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
    old.replaceAllUsesWith(converted(result, old.getType()));
  op->erase();
}

/// An atomic runs in the threads that hold the first copy. Barriers extend its order to the other
/// threads, and shared memory brings them the old values.
static void surroundAtomic(Operation *op, tile::MemoryOrder order, Expander &b) {
  using tile::MemoryOrder;
  if (order == MemoryOrder::Release || order == MemoryOrder::AcqRel)
    b.create<tile::BarrierOp>();
  b.setInsertionPointAfter(op);

  Value old = op->getResult(0);
  Type type = old.getType();
  bool hasCopies = !isa<TensorType>(type) || tile::layoutOf(type).copyBits();
  tile::WindowStoreOp store;
  if (hasCopies && !llvm::all_of(op->getUsers(), llvm::IsaPred<tile::WindowStoreOp>)) {
    Coordinates extents(tile::extentsOf(type));
    extents.resize(std::max<size_t>(extents.size(), 1), 1);
    store = b.create<tile::WindowStoreOp>(old, b.scratch(type, extents),
                                          Coordinates(extents.size(), 0));
  }
  if (order == MemoryOrder::Acquire || order == MemoryOrder::AcqRel)
    b.create<tile::BarrierOp>();
  if (store)
    old.replaceAllUsesExcept(
        b.create<tile::WindowLoadOp>(type, store.getBuffer(), store.getOffsets()), store);
}

namespace {

struct ExpandPass : impl::TileExpandBase<ExpandPass> {
  void runOnOperation() override {
    auto lacksLayout = [](Type type) { return isa<TensorType>(type) && !tile::hasLayout(type); };
    SmallVector<Operation *> ops;
    // Tiles without a layout are left for lowering to report.
    getOperation()->walk([&](Operation *op) {
      if (llvm::none_of(op->getOperandTypes(), lacksLayout) &&
          llvm::none_of(op->getResultTypes(), lacksLayout) &&
          isa_and_present<tile::TileDialect>(op->getDialect()) && !isa<tile::YieldOp>(op))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      Expander b(op);
      llvm::TypeSwitch<Operation *>(op)
          .Case<tile::ReduceOp, tile::ScanOp, tile::SortOp, tile::ReshapeOp, tile::ExtractOp,
                tile::ConcatOp, tile::GatherOp, tile::HistogramOp, tile::DotOp>(
              [&](auto known) { rewrite(known, b); })
          .Case<tile::SharedAtomicOp, tile::SharedAtomicCasOp>(
              [&](auto atomic) { surroundAtomic(atomic, tile::MemoryOrder::Relaxed, b); })
          .Case<tile::BitcastOp, tile::UnpackOp>([&](auto) { keepPartsTogether(op, b); })
          .Case<tile::AtomicRmwOp, tile::AtomicCasOp>(
              [&](auto atomic) { surroundAtomic(atomic, atomic.getOrder(), b); });
    }
  }
};

} // namespace
} // namespace tilewright::expand
