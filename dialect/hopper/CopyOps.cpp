#include "dialect/hopper/Ops.h"
#include "dialect/layout/Boxes.h"
#include "dialect/tile/ops/Verifiers.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tilewright::hopper {

LogicalResult AsyncCopyOp::verify() {
  ArrayRef<int64_t> from = tile::extentsOf(getPointers().getType()),
                    to = getBuffer().getType().getShape();
  if (from != to)
    return emitOpError() << "copies " << (from.empty() ? "one element" : shapeText(from))
                         << " into a " << shapeText(to)
                         << " buffer; give it a pointer for each element of the buffer";
  auto bits = int64_t(getBits().value_or(128));
  if (!llvm::is_contained({32, 64, 128}, bits))
    return emitOpError() << "has " << bits << " bits a copy; choose 32, 64 or 128";
  if (bits < 8 * int64_t(tile::elementBytes(getBuffer().getType().getElementType())))
    return emitOpError() << "has " << bits << " bits a copy, which is less than one "
                         << getBuffer().getType().getElementType() << "; choose 64 or 128";
  if (getCache() == tile::CacheMode::L2Only && bits != 128)
    return emitOpError() << "bypasses L1, which only copies of 128 bits can, but has " << bits
                         << "; use 128 bits, or the cache mode 'always'";
  return success();
}

static LogicalResult verifyPending(Operation *op, uint64_t pending) {
  constexpr uint64_t kMostPending = 63;
  if (pending <= kMostPending)
    return success();
  return op->emitOpError() << "leaves " << int64_t(pending) << " groups pending; choose 0 to "
                           << kMostPending;
}

LogicalResult AsyncWaitOp::verify() { return verifyPending(*this, getPending()); }

LogicalResult StoreWaitOp::verify() { return verifyPending(*this, getPending()); }

LogicalResult AsyncArriveOp::verify() { return verifyIndex(*this, getBarriers(), getIndex()); }

template <typename Op>
static LogicalResult verifyPolicy(Op op) {
  if (op.getPolicy() && op.getEvict())
    return op.emitOpError() << "has both a named cache policy and one by value; keep one";
  return success();
}

/// The barrier that a load signals, and the blocks that it reaches.
template <typename Op>
static LogicalResult verifyDelivery(Op op) {
  int64_t blocks = clusterSizeAt(op);
  std::optional<int64_t> mask =
      op.getMulticast() ? getConstantIntValue(op.getMulticast()) : std::nullopt;
  if (mask && (*mask == 0 || uint16_t(*mask) >> blocks))
    return op.emitOpError() << "has the multicast mask " << unsigned(uint16_t(*mask))
                            << ", but the cluster has " << blocks << " blocks; choose 1 to "
                            << lowBits(blocks) << ", or raise the kernel's cluster_size";
  return verifyIndex(op, op.getBarriers(), op.getIndex());
}

/// The same boxes for a buffer that has leading dimensions of extent 1, up to `rank` in all.
static Boxes withRank(Boxes boxes, int64_t rank) {
  while (int64_t(boxes.order.size()) < rank) {
    for (int64_t &dim : boxes.order)
      ++dim;
    boxes.order.push_back(0);
    boxes.extents.insert(boxes.extents.begin(), 1);
  }
  return boxes;
}

template <typename Op>
static LogicalResult verifyTensorCopy(Op op) {
  DescriptorType descriptor = op.getDescriptor().getType();
  tile::SharedType buffer = op.getBuffer().getType(), described = descriptor.getTile();
  if (int64_t(op.getCoordinates().size()) != descriptor.getRank())
    return op.emitOpError() << "has " << op.getCoordinates().size()
                            << " coordinates for a tensor of rank " << descriptor.getRank()
                            << "; give one for each dimension";
  unsigned size = tile::elementBytes(buffer.getElementType());
  Expected<Boxes> boxes = planBoxes(buffer.getWholeLayout(), buffer.getShape(), size);
  if (!boxes)
    return tile::report(boxes.takeError(), [&] { return op.emitOpError(); });
  auto fits = [&] {
    Boxes made = llvm::cantFail(planBoxes(described.getWholeLayout(), described.getShape(), size));
    return withRank(*boxes, descriptor.getRank())
        .sharesDescriptorWith(withRank(made, descriptor.getRank()));
  };
  if (buffer.getElementType() != described.getElementType() || !fits())
    return op.emitOpError() << "moves " << buffer << " with a descriptor made for " << described
                            << "; make the two agree";
  Value inner = op.getCoordinates().take_back(buffer.getShape().size())[boxes->order.front()];
  if (std::optional<int64_t> at = getConstantIntValue(inner); at && *at * size % 16)
    return op.emitOpError() << "starts at element " << *at << " of a row, which is byte "
                            << *at * size << ", but TMA needs a multiple of 16 bytes; start at a "
                            << "multiple of " << 16 / size << " elements, or copy with cp.async";
  return verifyPolicy(op);
}

LogicalResult TmaLoadOp::verify() {
  auto group = int64_t(getCtaGroup().value_or(1));
  if (group != 1 && group != 2)
    return emitOpError() << "has cta_group " << group << "; choose 1 or 2";
  return failure(failed(verifyTensorCopy(*this)) || failed(verifyDelivery(*this)));
}

/// The types that the hardware reduces, as PTX spells them.
static StringRef reducibleTypes(Reduction kind) {
  switch (kind) {
  case Reduction::Add:
    return "u32, s32, u64, f16, bf16, f32";
  case Reduction::Min:
  case Reduction::Max:
    return "u32, s32, u64, s64, f16, bf16";
  case Reduction::Inc:
  case Reduction::Dec:
    return "u32";
  default: // On s64, a bitwise reduction is an illegal instruction.
    return "u32, s32, u64";
  }
}

static LogicalResult verifyReduction(Operation *op, std::optional<Reduction> kind, Type element,
                                     bool isSigned) {
  if (!kind)
    return success();
  std::string name = llvm::formatv("{0}", element);
  if (isa<IntegerType>(element))
    name[0] = isSigned ? 's' : 'u';
  StringRef allowed = reducibleTypes(*kind);
  if (llvm::is_contained(llvm::split(allowed, ", "), name))
    return success();
  return op->emitOpError() << "cannot reduce " << name << " with '" << stringifyReduction(*kind)
                           << "', which TMA allows on " << allowed
                           << "; use one of those types, or atomics";
}

LogicalResult TmaStoreOp::verify() {
  if (failed(verifyTensorCopy(*this)))
    return failure();
  for (Value coordinate : getCoordinates())
    if (int64_t at = getConstantIntValue(coordinate).value_or(0); at < 0)
      return emitOpError()
             << "stores at the coordinate " << at
             << ", but TMA stores cannot start before the tensor; start at 0 or later";
  size_t count = getEdge() ? getCoordinates().size() : 0;
  if (getExtents().size() != count || getStrides().size() != count)
    return emitOpError() << "has an edge with " << getExtents().size() << " extents and "
                         << getStrides().size() << " strides; give " << count << " of each";
  return verifyReduction(*this, getReduce(), getBuffer().getType().getElementType(),
                         getDescriptor().getType().getIsSigned());
}

LogicalResult StorePartOp::verify() {
  tile::SharedType buffer = getBuffer().getType();
  size_t rank = buffer.getShape().size();
  if (getBegins().size() != rank || getEnds().size() != rank || getStrides().size() != rank)
    return emitOpError() << "stores a buffer of rank " << rank
                         << "; give a begin, an end and a stride for each dimension";
  if (getIsSigned() && !isa<IntegerType>(buffer.getElementType()))
    return emitOpError() << "is signed, but stores " << buffer.getElementType()
                         << "; remove 'signed'";
  return verifyReduction(*this, getReduce(), buffer.getElementType(), getIsSigned());
}

template <typename Op>
static LogicalResult verifyDescribed(Op op) {
  int64_t rank = op.getType().getRank();
  if (int64_t(op.getShape().size()) != rank || int64_t(op.getStrides().size()) != rank)
    return op.emitOpError() << "describes a tensor of rank " << rank
                            << "; give an extent and a stride for each dimension";
  return success();
}

LogicalResult MakeDescriptorOp::verify() { return verifyDescribed(*this); }

LogicalResult WriteDescriptorOp::verify() {
  tile::SharedType staging = getStaging().getType();
  if (staging.isSlice() || staging.getBytes() != kBytes)
    return emitOpError() << "puts a descriptor together in " << staging
                         << "; give it a whole buffer of " << kBytes << " bytes";
  auto scope = (*this)->getParentOfType<tile::WarpScope>();
  uint64_t owned = (getKept().size() + 1) * (scope ? copiesOf(scope) : 1);
  if (getSlots() > INT32_MAX / kBytes || getSlot() > getSlots() || owned > getSlots() - getSlot())
    return emitOpError() << "needs " << owned << " slots from " << int64_t(getSlot())
                         << " on, but a block has " << int64_t(getSlots())
                         << "; let hopper-place-descriptors number them";
  return verifyDescribed(*this);
}

LogicalResult verifyConsecutive(Operation *op, tile::SharedType buffer, Value given) {
  ArrayRef<int64_t> shape = buffer.getShape(), whole = buffer.getWholeShape();
  size_t cut = llvm::find_if(shape, [](int64_t extent) { return extent > 1; }) - shape.begin();
  if (!(buffer.getWholeLayout() == plainSharedLayout(Shape(whole), rowMajorOrder(whole.size()))) ||
      (cut < shape.size() && shape.drop_front(cut + 1) != whole.drop_front(cut + 1)))
    return op->emitOpError() << "copies consecutive bytes, but " << buffer
                             << " is not row-major; give it an unswizzled layout, and slice only "
                                "whole rows";
  int64_t size = tile::elementBytes(buffer.getElementType()), room = Shape(shape).elements() * size;
  if (int64_t step = buffer.getAddresses().granule * size; step % 16)
    return op->emitOpError() << "needs a buffer that starts at a multiple of 16 bytes, but this "
                             << "slice may start at any multiple of " << step
                             << "; take a larger one";
  int64_t bytes = given ? getConstantIntValue(given).value_or(0) : room;
  if (bytes % 16 || bytes < 0 || bytes > room)
    return op->emitOpError() << "copies " << bytes << " bytes; choose a multiple of 16, up to the "
                             << room << " of the buffer";
  return success();
}

template <typename Op>
static LogicalResult verifyBulkCopy(Op op) {
  return failure(failed(verifyConsecutive(op, op.getBuffer().getType(), op.getBytes())) ||
                 failed(verifyPolicy(op)));
}

LogicalResult BulkLoadOp::verify() {
  return failure(failed(verifyBulkCopy(*this)) || failed(verifyDelivery(*this)));
}

LogicalResult BulkStoreOp::verify() { return verifyBulkCopy(*this); }

} // namespace tilewright::hopper
