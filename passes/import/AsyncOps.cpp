// The rules for Triton's cp.async, mbarrier and TMA ops.
#include "dialect/hopper/Ops.h"
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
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
  if (!buffer && !block.getEncoding())
    return importType(
               block.clone(integer ? getIntegerType(integer.getWidth()) : block.getElementType()),
               loc)
               ? viewType(type)
               : Type();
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
                                            madeWithNan.lookup(type));
}

TensormapCreateOp writerOf(DescriptorAtOp op) {
  for (Operation *earlier = op; earlier; earlier = earlier->getPrevNode())
    if (auto writer = dyn_cast<TensormapCreateOp>(earlier);
        writer && writer.getAddress() == op.getAddress())
      return writer;
  return {};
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
  tile::CacheModeAttr cache = importCache(op);
  tile::EvictionAttr evict = importEviction(op);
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
    // Triton widens a flag with its sign, and counts on the hardware to read one bit.
    Value parity = b.create<arith::AndIOp>(b.get(op.getPhase()), b.constant(1));
    b.create<hopper::BarrierWaitOp>(b.get(op.getBarrier()), b.constant(0), parity,
                                    /*leader=*/false, ValueRange());
  });
}

/// The compiler puts proxy fences where its own buffers and barriers need them.
LogicalResult translate(Importer &, FenceOp) { return success(); }
LogicalResult translate(Importer &, InitFenceOp) { return success(); }

// Descriptors that the kernel makes. Triton allocates memory for one, writes it, fences it and
// takes it from there. We find the memory and fence ourselves, so only the last op counts.

LogicalResult translate(Importer &b, ScratchAllocOp op) {
  SmallVector<Operation *> users(op->getUsers());
  while (!users.empty()) {
    Operation *user = users.pop_back_val();
    auto at = dyn_cast<DescriptorAtOp>(user);
    if (isa<AddPtrOp>(user))
      llvm::append_range(users, user->getUsers());
    else if (at ? !writerOf(at) : !isa<TensormapCreateOp, TensormapFenceOp>(user))
      return op.emitOpError() << "is imported only as the memory of a tensor descriptor; pass "
                                 "other scratch memory to the kernel as an argument";
  }
  return b.replaceWith<tile::IntToPtrOp>(op, b.typeOf(op), b.constant(0, 64));
}

LogicalResult translate(Importer &, TensormapCreateOp op) {
  Value memory = op.getAddress();
  while (auto step = memory.getDefiningOp<AddPtrOp>())
    memory = step.getBase();
  if (memory.getDefiningOp<ScratchAllocOp>())
    return success();
  return op.emitOpError() << "writes a descriptor to memory of the program's own; make it with "
                             "make_tensor_descriptor";
}

LogicalResult translate(Importer &, TensormapFenceOp) { return success(); }

LogicalResult translate(Importer &b, DescriptorAtOp op) {
  auto type = dyn_cast<hopper::DescriptorType>(b.typeOf(op));
  if (!type)
    return op.emitOpError() << "gives a descriptor with no shared layout; add one to its type";
  TensormapCreateOp writer = writerOf(op);
  if (!writer)
    return b.replaceWith<hopper::DescriptorAtOp>(op, type, b.get(op.getAddress()));
  if (writer.getInterleaveLayout() ||
      !llvm::all_of(writer.getSteps(), [](Value step) { return matchPattern(step, m_One()); }))
    return writer.emitOpError() << "interleaves or skips elements, which Tilewright's descriptors "
                                   "do not; describe a dense block";
  Value size = b.constant(tile::elementBytes(type.getTile().getElementType()), 64);
  SmallVector<Value> shape = b.get(writer.getShape()), strides{b.constant(1, 64)};
  for (Value bytes : writer.getStrides())
    strides.push_back(b.create<arith::DivSIOp>(b.get(bytes), size));
  std::reverse(shape.begin(), shape.end());
  std::reverse(strides.begin(), strides.end());
  auto emitProblem = [&] { return op.emitOpError(); };
  type = hopper::DescriptorType::getChecked(tile::ErrorEmitter(emitProblem), b.getContext(),
                                            type.getTile(), type.getRank(), type.getIsSigned(),
                                            writer.getFillMode() != 0);
  if (!type || shape.size() != strides.size())
    return type ? writer.emitOpError() << "needs one stride fewer than extents" : failure();
  b.map(op, b.create<hopper::MakeDescriptorOp>(type, b.get(writer.getBase()), shape, strides));
  return success();
}

// TMA

LogicalResult translate(Importer &b, TmaLoadOp op) {
  return buildIf(b, op.getCondition(), [&] {
    b.create<hopper::TmaLoadOp>(b.get(op.getDescriptor()), b.get(op.getCoordinates()),
                                b.get(op.getBuffer()), b.get(op.getBarrier()), b.constant(0),
                                /*multicast=*/Value(), /*policy=*/Value(), importEviction(op),
                                nullptr);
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
  return b.replaceWith<hopper::StoreWaitOp>(op, op.getPendingsAttr().getInt(),
                                            b.settings.awaitsWrites && !op.getReadOnly());
}

} // namespace

Outcome importAsyncOp(Importer &importer, Operation *op) {
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<AsyncCopyOp, AsyncCommitOp, AsyncWaitOp, InitBarrierOp, InvalBarrierOp, BarrierExpectOp,
            ArriveBarrierOp, CopyArriveOp, WaitBarrierOp, FenceOp, TmaLoadOp, TmaStoreOp,
            TmaReduceOp, TmaStoreWaitOp, InitFenceOp, ScratchAllocOp, TensormapCreateOp,
            TensormapFenceOp, DescriptorAtOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
