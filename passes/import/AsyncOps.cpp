// The rules for Triton's cp.async, mbarrier and TMA ops.
#include "dialect/hopper/Ops.h"
#include "passes/import/Importer.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

Type Importer::importDescriptor(TensorDescType type, Location loc) {
  RankedTensorType block = type.getBlock();
  auto integer = dyn_cast<IntegerType>(block.getElementType());
  // The buffers may lack the block's leading dimensions of extent 1.
  MemDescType buffer = descriptorBuffers.lookup(type);
  if (!buffer && !block.getEncoding()) {
    mlir::emitError(loc) << "the descriptor has no shared layout; give Tilewright the kernel's "
                            "asm[\"ttgir\"], in which Triton has chosen one";
    return {};
  }
  if (!buffer)
    buffer = MemDescType::get(getContext(), block.getShape(),
                              integer ? getIntegerType(integer.getWidth()) : block.getElementType(),
                              block.getEncoding(), /*isMutable=*/true, block.getShape());
  auto tile = cast_if_present<tile::SharedType>(importType(buffer, loc));
  if (!tile)
    return {};
  auto emitProblem = [&] { return mlir::emitError(loc); };
  return hopper::DescriptorType::getChecked(tile::ErrorEmitter(emitProblem), getContext(), tile,
                                            block.getRank(), integer && !integer.isUnsigned(),
                                            /*fillsNan=*/false);
}

namespace {

/// Builds ops that run only if Triton's `condition`, which may be null, is true.
LogicalResult buildIf(Importer &b, Value condition, function_ref<void()> build) {
  OpBuilder::InsertionGuard guard(b);
  if (condition && !matchPattern(condition, m_One()))
    b.setInsertionPointToStart(
        b.create<scf::IfOp>(b.get(condition), /*withElseRegion=*/false).thenBlock());
  build();
  return success();
}

// cp.async

/// Triton's pipeliner records how wide the copies may be, since its loops hide that from analysis.
std::pair<Value, Value> withContiguity(Importer &b, AsyncCopyOp op, Type element) {
  Value pointers = b.get(op.getPointers()), mask = b.get(op.getMask());
  auto type = dyn_cast<RankedTensorType>(pointers.getType());
  auto blocked = type ? dyn_cast_if_present<tile::BlockedAttr>(type.getEncoding()) : nullptr;
  int64_t width = op.getContiguity().value_or(1);
  if (!blocked || width <= 1)
    return {pointers, mask};
  int64_t dim = blocked.getOrder().front();
  Coordinates run(type.getRank(), 1), alignment = run;
  run[dim] = std::min<int64_t>(bit(trailingZeros(width)), blocked.getSizePerThread()[dim]);
  alignment[dim] = run[dim] * tile::elementBytes(element);
  pointers = b.create<tile::AssumeOp>(pointers, b.getDenseI64ArrayAttr(alignment),
                                      b.getDenseI64ArrayAttr(run), nullptr, TypeAttr::get(element));
  if (mask)
    mask = b.create<tile::AssumeOp>(mask, nullptr, nullptr, b.getDenseI64ArrayAttr(run), nullptr);
  return {pointers, mask};
}

LogicalResult translate(Importer &b, AsyncCopyOp op) {
  Value buffer = b.get(op.getBuffer()), other = op.getOther();
  Type element = cast<tile::SharedType>(buffer.getType()).getElementType();
  auto [pointers, mask] = withContiguity(b, op, element);
  tile::CacheModeAttr cache = importCache(b.getContext(), op.getCache());
  tile::EvictionAttr evict = importEviction(b.getContext(), op.getEvict());
  // cp.async can only fill with zeros. A copy that lands at once is as good as a late one.
  if (mask && other && !matchPattern(other, m_Zero()) && !matchPattern(other, m_PosZeroFloat()))
    b.create<tile::SharedStoreOp>(b.create<tile::LoadOp>(b.typeOf(other), pointers, mask,
                                                         b.get(other), cache, evict, nullptr),
                                  buffer);
  else // Triton's copies bypass L1 wherever they can.
    b.create<hopper::AsyncCopyOp>(
        pointers, buffer, mask, nullptr, nullptr,
        cache ? cache : tile::CacheModeAttr::get(b.getContext(), tile::CacheMode::L2Only), evict);
  return b.replace(op, b.constant(0));
}

LogicalResult translate(Importer &b, AsyncCommitOp op) {
  b.create<hopper::AsyncCommitOp>();
  return b.replace(op, b.constant(0));
}

LogicalResult translate(Importer &b, AsyncWaitOp op) {
  b.create<hopper::AsyncWaitOp>(op.getNumAttr().getInt());
  return b.replace(op, b.constant(0));
}

// mbarriers. Each of Triton's is a buffer of one element.

LogicalResult translate(Importer &b, InitBarrierOp op) {
  return b.replaceWith<hopper::BarrierInitOp>(op, b.get(op.getBarrier()),
                                              op.getCountAttr().getInt());
}

LogicalResult translate(Importer &b, InvalBarrierOp op) {
  return b.replaceWith<hopper::BarrierInvalOp>(op, b.get(op.getBarrier()));
}

void arrive(Importer &b, Value barrier, int64_t count, Value bytes) {
  b.create<hopper::BarrierArriveOp>(b.get(barrier), b.constant(0), hopper::Party::Scope, count,
                                    bytes, /*block=*/Value());
}

LogicalResult translate(Importer &b, BarrierExpectOp op) {
  return buildIf(b, op.getCondition(),
                 [&] { arrive(b, op.getBarrier(), 1, b.constant(op.getSizeAttr().getInt())); });
}

LogicalResult translate(Importer &b, ArriveBarrierOp op) {
  return buildIf(b, op.getCondition(),
                 [&] { arrive(b, op.getBarrier(), op.getCountAttr().getInt(), Value()); });
}

LogicalResult translate(Importer &b, CopyArriveOp op) {
  return b.replaceWith<hopper::AsyncArriveOp>(op, b.get(op.getBarrier()), b.constant(0),
                                              op.getNoIncrement());
}

LogicalResult translate(Importer &b, WaitBarrierOp op) {
  return buildIf(b, op.getCondition(), [&] {
    b.create<hopper::BarrierWaitOp>(b.get(op.getBarrier()), b.constant(0), b.get(op.getPhase()),
                                    /*leader=*/false, ValueRange());
  });
}

/// The compiler puts proxy fences where its own buffers and barriers need them.
LogicalResult translate(Importer &, FenceOp) { return success(); }

// TMA

LogicalResult translate(Importer &b, TmaLoadOp op) {
  return buildIf(b, op.getCondition(), [&] {
    b.create<hopper::TmaLoadOp>(b.get(op.getDescriptor()), b.get(op.getCoordinates()),
                                b.get(op.getBuffer()), b.get(op.getBarrier()), b.constant(0),
                                /*multicast=*/Value(), /*policy=*/Value(),
                                importEviction(b.getContext(), op.getEvict()), nullptr);
  });
}

/// Each of Triton's stores is a group of its own.
template <typename Op>
LogicalResult importTmaStore(Importer &b, Op op, hopper::ReductionAttr reduction) {
  b.create<hopper::TmaStoreOp>(b.get(op.getBuffer()), b.get(op.getDescriptor()),
                               b.get(op.getCoordinates()), /*policy=*/Value(), /*edge=*/Value(),
                               ValueRange(), ValueRange(), reduction, nullptr);
  return b.replaceWith<hopper::StoreCommitOp>(op);
}

LogicalResult translate(Importer &b, TmaStoreOp op) { return importTmaStore(b, op, nullptr); }

LogicalResult translate(Importer &b, TmaReduceOp op) {
  auto kind = hopper::Reduction(int(op.getKind()) - int(Reduction::Add));
  return importTmaStore(b, op, hopper::ReductionAttr::get(b.getContext(), kind));
}

LogicalResult translate(Importer &b, TmaStoreWaitOp op) {
  return b.replaceWith<hopper::StoreWaitOp>(op, op.getPendingsAttr().getInt());
}

} // namespace

Outcome importAsyncOp(Importer &importer, Operation *op) {
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<AsyncCopyOp, AsyncCommitOp, AsyncWaitOp, InitBarrierOp, InvalBarrierOp, BarrierExpectOp,
            ArriveBarrierOp, CopyArriveOp, WaitBarrierOp, FenceOp, TmaLoadOp, TmaStoreOp,
            TmaReduceOp, TmaStoreWaitOp>([&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
