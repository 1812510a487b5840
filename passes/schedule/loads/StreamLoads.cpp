// Rewrites the loads that Streams.h plans as the ops of rings.
#include "passes/schedule/Passes.h"
#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"
#include "passes/schedule/loads/Streams.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_STREAMLOADS
#include "passes/schedule/Passes.h.inc"

namespace schedule {
namespace {

Value declareRing(tile::KernelOp kernel, const Ring &ring) {
  const Group &first = ring.groups.front();
  OpBuilder b(kernel.getBody());
  SmallVector<Value> holds;
  for (Stream stream : first)
    holds.push_back(b.create<tile::SharedAllocOp>(
        stream.load.getLoc(),
        tile::SharedType::get(stream.buffer.getShape(), stream.buffer.getElementType(),
                              stream.buffer.getLayout(), ring.stages)));
  Location loc = holds.front().getLoc();
  Value barriers = b.create<tile::SharedAllocOp>(
      loc, tile::SharedType::get({2 * ring.stages}, b.getI64Type(),
                                 tile::SwizzledAttr::get(b.getContext(), 1, 1, 1, {0})));
  b.create<hopper::RingInitOp>(loc, barriers, holds, IntegerAttr(), false);
  return barriers;
}

void explainStream(Stream stream, int64_t stages) {
  std::string text = stream.whyNoTma.empty() ? "TMA" : "cp.async";
  text += Access(stream.load).source();
  text += llvm::formatv(", into {0} stage{1}", stages, stages == 1 ? "" : "s");
  text += stream.lead == Lead::Kernel               ? ", by the producer role"
          : stream.lead == Lead::Loop && stages > 1 ? ", some iterations ahead"
                                                    : ", in place";
  if (!stream.whyNoTma.empty())
    text += "\nno TMA, because " + stream.whyNoTma;
  if (stream.lead != Lead::Kernel && !stream.whyNotFurther.empty())
    text += "\nnot further ahead, because " + stream.whyNotFurther;
  remark(stream.load, "load", text);
}

void startCopy(Stream stream, Value barriers, Value stage, Value slot, OpBuilder &builder) {
  tile::LoadOp load = stream.load;
  ImplicitLocOpBuilder b(load.getLoc(), builder);
  Access access(load);
  if (!stream.whyNoTma.empty()) {
    tile::CacheModeAttr cache = load.getCacheAttr();
    b.create<hopper::AsyncCopyOp>(
        access.pointers, slot, access.mask, access.mask && access.isRectangle(), IntegerAttr(),
        cache ? cache : tile::CacheModeAttr::get(b.getContext(), tile::CacheMode::L2Only),
        load.getEvictAttr());
    return;
  }
  Value bytes = b.create<arith::ConstantIntOp>(bytesOf(load.getType()), 32);
  b.create<hopper::BarrierExpectOp>(barriers, stage, bytes);
  Located source = access.locate(b, stream.buffer, access.coordinates(b));
  b.create<hopper::TmaLoadOp>(source.descriptor, source.coordinates, slot, barriers, stage, Value(),
                              Value(), load.getEvictAttr(), IntegerAttr());
}

/// Moves what `load` needs in front of `first`, an earlier op of its block.
void hoistInputs(Operation *load, Operation *first) {
  for (Value operand : load->getOperands())
    if (Operation *op = operand.getDefiningOp();
        op && op->getBlock() == first->getBlock() && first->isBeforeInBlock(op)) {
      hoistInputs(op, first);
      op->moveBefore(first);
    }
}

/// Gives each use of `tile` its own read of `slot` if it is a product's operand, and so needs a
/// layout of its own. The other uses share one.
void readSlot(Value tile, Value slot, Operation *consume) {
  Value shared;
  Block *block = consume->getBlock();
  for (OpOperand &use : llvm::make_early_inc_range(tile.getUses())) {
    Operation *user = use.getOwner();
    if (auto transpose = dyn_cast<tile::TransposeOp>(user);
        transpose && transpose.getOrder().front() == 1) {
      OpBuilder b(consume->getNextNode());
      Value view = transposeBuffer(b, user->getLoc(), slot);
      readSlot(transpose, view, view.getDefiningOp());
      user->erase();
      continue;
    }
    Operation *place = block->findAncestorOpInBlock(*user);
    if (isProduct(user) || !shared) {
      Value read = OpBuilder(place).create<tile::SharedLoadOp>(tile.getLoc(), tile.getType(), slot);
      shared = isProduct(user) ? shared : read;
      use.set(read);
      continue;
    }
    if (place->isBeforeInBlock(shared.getDefiningOp()))
      shared.getDefiningOp()->moveBefore(place);
    use.set(shared);
  }
}

/// The last op of the block of `last` that uses `buffer`, or that waits for a product that does.
Operation *lastReader(Value buffer, Operation *last) {
  for (Operation *user : buffer.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      last = lastReader(user->getResult(0), last);
    if (isa<hopper::WgmmaOp>(user))
      user = *user->user_begin();
    if (Operation *op = last->getBlock()->findAncestorOpInBlock(*user); last->isBeforeInBlock(op))
      last = op;
  }
  return last;
}

void streamGroup(Group &group, Value barriers, int64_t stages) {
  Operation *first = group.front().load;
  Lead lead = group.front().lead;
  ImplicitLocOpBuilder b(first->getLoc(), first);
  for (Stream &stream : llvm::drop_begin(group))
    hoistInputs(stream.load, first);
  if (llvm::any_of(group, [](Stream &each) { return each.followsWrites && each.whyNoTma.empty(); }))
    OpBuilder(loopAround(first)).create<hopper::FenceOp>(first->getLoc(), hopper::Fence::Global);

  auto produce = b.create<hopper::ProduceOp>(barriers, lead == Lead::Loop, lead == Lead::Kernel);
  Block &body = produce.getRegion().emplaceBlock();
  auto inside = OpBuilder::atBlockBegin(&body);
  Value stage = body.addArgument(b.getI32Type(), b.getLoc());
  for (Stream &stream : group) {
    explainStream(stream, stages);
    startCopy(stream, barriers, stage, body.addArgument(stream.buffer, b.getLoc()), inside);
  }

  auto consume = b.create<hopper::ConsumeOp>(TypeRange(body.getArguments()).drop_front(), barriers);
  Operation *last = consume;
  for (auto [stream, slot] : llvm::zip(group, consume.getSlots())) {
    if (stream.filling) {
      Value buffer = stream.filling.getBuffer();
      stream.filling.erase();
      buffer.replaceAllUsesWith(slot);
      buffer.getDefiningOp()->erase();
    }
    readSlot(stream.load, slot, consume);
    stream.load.erase();
  }
  for (Value slot : consume.getSlots())
    last = lastReader(slot, last);
  b.setInsertionPointAfter(last);
  b.create<hopper::RetireOp>(barriers, IntegerAttr());
}

/// Whether there is more of the hopper dialect than tile-choose-products makes.
bool hasOwnSchedule(tile::KernelOp kernel) {
  bool found = false;
  kernel.walk([&](Operation *op) {
    auto product = dyn_cast<hopper::WgmmaOp>(op);
    found |= product ? !product->hasOneUse() || !isa<hopper::WgmmaWaitOp>(product->getNextNode())
                     : isa_and_present<hopper::HopperDialect>(op->getDialect()) &&
                           !isa<hopper::WgmmaWaitOp>(op);
  });
  return found;
}

} // namespace
} // namespace schedule

namespace {
struct StreamLoads : impl::StreamLoadsBase<StreamLoads> {
  using StreamLoadsBase::StreamLoadsBase;

  void runOnOperation() override {
    tile::KernelOp kernel = getOperation();
    if (schedule::hasOwnSchedule(kernel))
      return;
    std::deque<schedule::Ring> rings = schedule::planStreams(kernel);
    schedule::chooseStages(kernel, rings, mostStages);
    // The rings are set up side by side, and so share one fence.
    auto declared = llvm::map_to_vector(
        rings, [&](const schedule::Ring &ring) { return schedule::declareRing(kernel, ring); });
    for (auto [ring, barriers] : llvm::zip(rings, declared))
      for (schedule::Group &group : ring.groups)
        schedule::streamGroup(group, barriers, ring.stages);
    if (!rings.empty())
      schedule::removeDeadCode(kernel);
  }
};
} // namespace

} // namespace tilewright
