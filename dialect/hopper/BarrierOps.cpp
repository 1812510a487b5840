#include "dialect/hopper/Ops.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::hopper {

/// Whether element `i` of a one-dimensional buffer lies `i` elements from its start.
static bool isPlainLine(tile::SharedType type) {
  return type.getShape().size() == 1 && !type.getSlots() && !type.isSlice() &&
         type.getWholeLayout() == plainSharedLayout(Shape(type.getShape()), {0});
}

bool isBarriersType(Type type) {
  auto buffer = dyn_cast<tile::SharedType>(type);
  return buffer && buffer.getElementType().isInteger(64) && isPlainLine(buffer);
}

int64_t clusterSizeAt(Operation *op) {
  auto kernel = op->getParentOfType<tile::KernelOp>();
  return kernel ? int64_t(kernel.getClusterSize()) : 1;
}

static LogicalResult verifyRange(Operation *op, StringRef what, std::optional<int64_t> value,
                                 int64_t least, int64_t most) {
  if (!value || (*value >= least && *value <= most))
    return success();
  return op->emitOpError() << "has " << what << " " << *value << "; choose " << least << " to "
                           << most;
}

static std::optional<int64_t> constantOrNone(Value value) {
  return value ? getConstantIntValue(value) : std::nullopt;
}

LogicalResult verifyIndex(Operation *op, Value buffer, Value index) {
  return verifyRange(op, "the index", getConstantIntValue(index), 0,
                     cast<tile::SharedType>(buffer.getType()).getShape()[0] - 1);
}

static LogicalResult verifyReachedByAll(Operation *op, StringRef what) {
  auto scope = op->getParentOfType<tile::WarpScope>();
  if (!scope || isa<tile::KernelOp>(*scope))
    return success();
  return op->emitOpError() << what << ", which needs all the block's threads, but only a warp "
                           << "role runs here; move it outside the roles";
}

static LogicalResult verifyClusterSetup(Operation *op) {
  if (isa<tile::KernelOp>(op->getParentOp()))
    return success();
  return op->emitOpError() << "sets up barriers for the whole cluster, which happens once; move it "
                              "outside all loops, branches and warp roles";
}

LogicalResult BarrierInitOp::verify() {
  if (getCluster() && failed(verifyClusterSetup(*this)))
    return failure();
  for (uint64_t count : {getCount(), getUpperCount().value_or(1)})
    if (failed(verifyRange(*this, "the count", int64_t(count), 1, kMaxBarrierCount)))
      return failure();
  return success();
}

LogicalResult BarrierArriveOp::verify() {
  if (failed(verifyIndex(*this, getBarriers(), getIndex())) ||
      failed(verifyRange(*this, "the count", int64_t(getCount()), 1, kMaxBarrierCount)) ||
      failed(
          verifyRange(*this, "the byte count", constantOrNone(getExpect()), 0, kMaxBarrierCount)) ||
      failed(
          verifyRange(*this, "the block", constantOrNone(getBlock()), 0, clusterSizeAt(*this) - 1)))
    return failure();
  if (getBlock() && getEverywhere())
    return emitOpError() << "arrives in one block and everywhere; choose one of them";
  if (getExpect() && getCount() != 1)
    return emitOpError() << "expects bytes, which goes with one arrival, but has the count "
                         << getCount() << "; expect them separately";
  return success();
}

LogicalResult BarrierExpectOp::verify() {
  if (failed(verifyIndex(*this, getBarriers(), getIndex())))
    return failure();
  return verifyRange(*this, "the byte count", getConstantIntValue(getBytes()), 0, kMaxBarrierCount);
}

LogicalResult BarrierWaitOp::verify() {
  if (failed(verifyIndex(*this, getBarriers(), getIndex())))
    return failure();
  return verifyRange(*this, "the parity", getConstantIntValue(getParity()), 0, 1);
}

LogicalResult ClusterArriveOp::verify() { return verifyReachedByAll(*this, "joins the cluster"); }

LogicalResult ClusterWaitOp::verify() { return verifyReachedByAll(*this, "joins the cluster"); }

LogicalResult RingInitOp::verify() {
  int64_t count = getBarriers().getType().getShape()[0];
  if (count % 2)
    return emitOpError() << "has " << count << " barriers; give it two for each stage";
  if (getMulticast() && failed(verifyClusterSetup(*this)))
    return failure();
  return verifyRange(*this, "a number of consumers of", int64_t(getConsumers().value_or(1)), 1,
                     kMaxWarps);
}

RingInitOp ringOf(Value barriers) {
  auto users = barriers.getUsers();
  auto found = llvm::find_if(users, llvm::IsaPred<RingInitOp>);
  return found == users.end() ? RingInitOp() : cast<RingInitOp>(*found);
}

int64_t stagesOf(Value barriers) {
  return cast<tile::SharedType>(barriers.getType()).getShape()[0] / 2;
}

static LogicalResult verifyIsRing(Operation *op) {
  if (ringOf(op->getOperand(0)))
    return success();
  return op->emitOpError() << "uses barriers that are no ring; set them up with hopper.ring_init";
}

static LogicalResult verifySlots(Operation *op, TypeRange slots) {
  if (failed(verifyIsRing(op)))
    return failure();
  auto isSlotOf = [&](Type slot, Type held) {
    auto all = dyn_cast<tile::SharedType>(held);
    return all && all.getSlots() == stagesOf(op->getOperand(0)) &&
           slot == tile::SharedType::get(all.getShape(), all.getElementType(), all.getLayout());
  };
  if (llvm::all_of_zip(slots, ringOf(op->getOperand(0)).getHolds().getTypes(), isSlotOf))
    return success();
  return op->emitOpError() << "needs one slot of each buffer that its ring holds, in order; give "
                              "each of those buffers a slot for each stage";
}

LogicalResult ProduceOp::verify() {
  TypeRange arguments = getRegion().getArgumentTypes();
  if (arguments.empty() || !arguments.front().isInteger(32))
    return emitOpError() << "needs the i32 number of the stage as its region's first argument";
  return verifySlots(*this, arguments.drop_front());
}

LogicalResult ConsumeOp::verify() { return verifySlots(*this, getResultTypes()); }

LogicalResult RetireOp::verify() {
  if (failed(verifyIsRing(*this)))
    return failure();
  return verifyRange(*this, "a number of stages to keep of", int64_t(getKeep().value_or(0)), 0,
                     stagesOf(getBarriers()) - 1);
}

static LogicalResult verifyScalar(Operation *op, Type scalar, TypedValue<tile::SharedType> buffer,
                                  Value index) {
  if (!isPlainLine(buffer.getType()) || buffer.getType().getElementType() != scalar)
    return op->emitOpError() << "needs a whole, unswizzled, one-dimensional buffer of " << scalar
                             << ", but has " << buffer.getType();
  return verifyIndex(op, buffer, index);
}

LogicalResult ScalarStoreOp::verify() {
  return verifyScalar(*this, getValue().getType(), getBuffer(), getIndex());
}

LogicalResult ScalarLoadOp::verify() {
  return verifyScalar(*this, getType(), getBuffer(), getIndex());
}

} // namespace tilewright::hopper
