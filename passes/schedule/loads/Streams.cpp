#include "passes/schedule/loads/Streams.h"

#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"
#include "passes/schedule/loads/Lookahead.h"
#include "passes/target/Target.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/EquivalenceClasses.h"

using namespace mlir;

namespace tilewright::schedule {

int64_t Ring::stageBytes() const {
  int64_t bytes = 0;
  for (const Stream &stream : groups.front())
    bytes += int64_t(llvm::alignTo(stream.buffer.getBytes(), stream.buffer.getAlignment()));
  return bytes;
}

namespace {

/// A smaller tile costs less in registers than in a stage.
constexpr int64_t kLeastStreamedBytes = 1024;

/// The products that take `value` as an operand, directly or through transposes and buffers.
void findProducts(Value value, SmallVectorImpl<Operation *> &products) {
  for (Operation *user : value.getUsers()) {
    auto store = dyn_cast<tile::SharedStoreOp>(user);
    if (isProduct(user) && llvm::is_contained(user->getOperands().take_front(2), value))
      products.push_back(user);
    else if (isa<tile::TransposeOp, ViewLikeOpInterface>(user))
      findProducts(user->getResult(0), products);
    else if (store && store.getValue() == value)
      findProducts(store.getBuffer(), products);
  }
}

/// Whether only products read `buffer`, and only what `filling` has just put there.
bool isOnlyMultiplied(Value buffer, Operation *filling) {
  return llvm::all_of(buffer.getUsers(), [&](Operation *user) {
    Operation *place = filling->getBlock()->findAncestorOpInBlock(*user);
    if (!place || !filling->isBeforeInBlock(place))
      return user == filling;
    return isa<hopper::WgmmaOp>(user) ||
           (isa<ViewLikeOpInterface>(user) && isOnlyMultiplied(user->getResult(0), filling));
  });
}

tile::SharedStoreOp findFilling(tile::LoadOp load) {
  for (Operation *user : load->getUsers())
    if (auto store = dyn_cast<tile::SharedStoreOp>(user);
        store && store->getBlock() == load->getBlock() &&
        store.getBuffer().getDefiningOp<tile::SharedAllocOp>() &&
        isOnlyMultiplied(store.getBuffer(), store))
      return store;
  return {};
}

/// The ops that use `tile` or a transpose of it. Each of those reads the tile's slot.
void findReaders(Value tile, SmallVectorImpl<Operation *> &readers) {
  for (Operation *user : tile.getUsers()) {
    readers.push_back(user);
    if (isa<tile::TransposeOp>(user))
      findReaders(user->getResult(0), readers);
  }
}

bool hasZeroBits(Value tile) {
  if (auto splat = tile.getDefiningOp<tile::SplatOp>())
    tile = splat.getSource();
  return matchPattern(tile, m_PosZeroFloat()) || matchPattern(tile, m_Zero());
}

class StreamPlanner {
public:
  explicit StreamPlanner(tile::KernelOp kernel)
      : kernel(kernel), alignment(kernel), lookahead(kernel), pinned(findPinned(kernel)) {}

  std::deque<Ring> run() {
    DenseSet<Operation *> loops;
    DenseSet<ArrayRef<int64_t>> results;
    kernel.walk([&](hopper::WgmmaOp product) { results.insert(product.getType().getShape()); });
    kernel.walk([&](Operation *op) {
      if (isProduct(op) && !pinned.contains(op->getResult(0)) && loopAround(op))
        loops.insert(loopAround(op));
    });
    SmallVector<tile::LoadOp> loads;
    kernel.walk([&](tile::LoadOp load) {
      auto type = dyn_cast<RankedTensorType>(load.getType());
      if (!type || type.getRank() != 2 || pinned.contains(load) ||
          type.getElementType().isInteger(1) || !type.getElementType().isIntOrFloat())
        return;
      bool isNeeded = findFilling(load) ||
                      (loops.contains(loopAround(load)) && bytesOf(type) >= kLeastStreamedBytes);
      if (!isNeeded && results.contains(type.getShape()))
        optional.insert(load);
      if (isNeeded || optional.contains(load))
        loads.push_back(load);
    });
    Slice positions(kernel);
    for (tile::LoadOp load : loads)
      positions.addInputsOf(load);
    for (tile::LoadOp load : loads)
      if (std::string reason = positions.contains(load.getResult())
                                   ? "other loads depend on what it reads"
                                   : consider(load);
          !reason.empty())
        remark(load, "load",
               "plain loads" + Access(load).source() + ", in place, because " + reason);
    chooseLeads();
    disjoint.record(kernel);
    dropOptional([](const Stream &each) { return each.lead != Lead::Kernel; });
    std::deque<Ring> rings = formRings();
    if (optional.empty() || hasEnoughStages(kernel, rings))
      return rings;
    dropOptional([](const Stream &each) {
      remark(each.load, "load",
             "plain loads" + Access(each.load).source() +
                 ", in place, because shared memory has no room for it; use smaller tiles");
      return true;
    });
    return formRings();
  }

private:
  void dropOptional(function_ref<bool(const Stream &)> drops) {
    llvm::erase_if(streams,
                   [&](const Stream &each) { return optional.contains(each.load) && drops(each); });
  }

  /// Adds a stream for `load`, or says why not.
  std::string consider(tile::LoadOp load) {
    Access access(load);
    Stream stream{load, {}, findFilling(load)};
    if (load.getIsVolatile())
      return "it is volatile";
    if (load.getOther() && !hasZeroBits(load.getOther()))
      return "asynchronous copies fill in only zeros; leave `other` out, and use tw.where";
    stream.buffer = stream.filling ? stream.filling.getBuffer().getType()
                                   : bufferFor(load.getType(), access.contiguousDim(alignment));
    stream.whyNoTma = Target::of(kernel).capability < 90
                          ? "TMA needs sm_90a"
                          : access.whyNoTma(stream.buffer, alignment, /*stores=*/false);
    if (optional.contains(load) && !stream.whyNoTma.empty())
      return stream.whyNoTma;
    unsigned size = tile::elementBytes(load.getType());
    Value mask = access.isRectangle() ? Value() : access.mask;
    if (!stream.whyNoTma.empty() &&
        size << alignment.vectorBits(access.pointers, mask, size).size() < 4)
      return "cp.async needs 4 contiguous, aligned bytes; pad the tensor's rows to 16 bytes";
    Operation *loop = loopAround(load);
    Disjoint tried;
    if (std::string reason = lookahead.whyNotPastWrites(load, loop ? loop : kernel, tried);
        !reason.empty())
      return reason;
    disjoint.append(tried);
    streams.push_back(stream);
    return {};
  }

  /// Why no warps can be added for a producer; empty if they can.
  std::string whyNoProducer() {
    constexpr int64_t kMostRegistersOfSixteen = 112;
    int64_t warps = kernel.getScopeWarps();
    bool hasPtx = false;
    kernel.walk([&](tile::InlinePtxOp ptx) {
      hasPtx |= !ptx.getPure() || ptx.getText().contains("%ntid");
    });
    if (Target::of(kernel).capability < 90)
      return "a producer role needs sm_90a";
    if (!llvm::is_contained({4, 8, 16}, warps))
      return "a producer role needs 4, 8 or 16 warps beside it";
    if (!hasRoomForProducer(kernel))
      return "a producer role would take the room of other blocks";
    if (kernel.getMaxRegisters())
      return "max_registers leaves no registers to share with a producer role";
    if (warps == 16 && (registersNeeded(kernel) > kMostRegistersOfSixteen ||
                        registersOfInstruction(kernel) > registersAtEntry(warps + kWarpgroupWarps)))
      return "16 warps leave too few registers for a producer role";
    return hasPtx ? "inline PTX may count on the block's warps, so no producer role is added" : "";
  }

  /// There is a producer role only if it can take every load that could run ahead without one.
  void chooseLeads() {
    std::string noProducer = whyNoProducer();
    Disjoint withProducer, without;
    SmallVector<bool> isFree;
    for (Stream &stream : streams) {
      Disjoint inKernel, inLoop;
      std::string reason = lookahead.whyNot(stream.load, kernel, inKernel);
      isFree.push_back(reason.empty());
      if (reason.empty())
        withProducer.append(inKernel);
      Operation *loop = loopAround(stream.load);
      if (!loop || optional.contains(stream.load))
        continue;
      stream.whyNotFurther = lookahead.whyNot(stream.load, loop, inLoop);
      if (!stream.whyNotFurther.empty())
        continue;
      stream.lead = Lead::Loop;
      without.append(inLoop);
      noProducer = noProducer.empty() ? reason : noProducer;
    }
    SmallVector<Operation *> products;
    kernel.walk([&](hopper::WgmmaOp product) { products.push_back(product); });
    bool repeats = products.size() > 2 ||
                   llvm::any_of(streams, [](Stream &each) { return each.lead == Lead::Loop; });
    bool hasProducer = noProducer.empty() && repeats;
    for (auto [stream, free] : llvm::zip(streams, isFree)) {
      if (hasProducer && free)
        stream.lead = Lead::Kernel;
      else
        stream.followsWrites = !lookahead.whyNotPastWrites(stream.load, kernel, without).empty();
      if (stream.lead == Lead::Loop)
        stream.whyNotFurther = noProducer;
    }
    disjoint.append(hasProducer ? withProducer : without);
    if (hasProducer && llvm::is_contained(isFree, false))
      disjoint.append(without);
  }

  /// Whether the inputs of `later` can be computed before `first`, in the same block.
  static bool canJoin(const Stream &first, const Stream &later) {
    tile::LoadOp from = first.load, to = later.load;
    if (first.lead != later.lead)
      return false;
    for (Operation *op = from; op != to; op = op->getNextNode())
      if (op->walk([](Operation *each) {
              return writesOrOrders(each) ? WalkResult::interrupt() : WalkResult::advance();
            }).wasInterrupted())
        return false;
    Slice inputs(to->getParentOp());
    inputs.addInputsOf(to);
    return llvm::all_of(inputs.operations(), [&](Operation *op) {
      return op->getBlock() != to->getBlock() || op->isBeforeInBlock(from) ||
             (op->getNumRegions() == 0 && isRepeatable(op));
    });
  }

  /// Loads that feed one product share a stage.
  SmallVector<Group> formGroups() {
    llvm::EquivalenceClasses<Operation *> together;
    for (Stream &stream : streams) {
      SmallVector<Operation *> products;
      findProducts(stream.load, products);
      together.insert(stream.load);
      for (Operation *product : products)
        if (product->getBlock() == stream.load->getBlock())
          together.unionSets(stream.load, product);
    }
    SmallVector<Group> groups;
    for (Stream &stream : streams) {
      auto *group = llvm::find_if(groups, [&](Group &each) {
        return together.isEquivalent(each.front().load, stream.load) &&
               canJoin(each.front(), stream);
      });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(stream);
    }
    return groups;
  }

  /// The last op in the group's block that needs its stage.
  static Operation *lastUse(const Group &group) {
    Operation *last = group.back().load;
    SmallVector<Operation *> users;
    for (Stream stream : group) {
      findProducts(stream.load, users);
      findReaders(stream.load, users);
    }
    for (Operation *user : users)
      if (Operation *op = last->getBlock()->findAncestorOpInBlock(*user);
          op && last->isBeforeInBlock(op))
        last = op;
    return last;
  }

  /// Whether the group's products wait for another product of the same iteration.
  static bool isChained(const Group &group) {
    SmallVector<Operation *> products;
    for (Stream stream : group)
      findProducts(stream.load, products);
    return llvm::any_of(products, [](Operation *product) {
      return llvm::any_of(product->getOperands().take_front(2), [&](Value operand) {
        return followsProduct(withoutViews(operand), product->getBlock());
      });
    });
  }

  /// Stages pass in order, so a ring's next group must start after the last one has ended.
  static bool canShare(const Group &earlier, const Group &later) {
    auto isAlike = [](const Stream &a, const Stream &b) {
      return a.buffer == b.buffer && a.lead == b.lead && a.whyNoTma.empty() == b.whyNoTma.empty();
    };
    Operation *from = earlier.front().load, *to = later.front().load;
    Operation *beside = from->getBlock()->findAncestorOpInBlock(*to);
    return llvm::all_of_zip(earlier, later, isAlike) && isChained(earlier) == isChained(later) &&
           bool(loopAround(from)) == bool(loopAround(to)) &&
           (!beside || lastUse(earlier)->isBeforeInBlock(beside));
  }

  /// Whether a loop beside the group streams too, and so runs many times for each of its stages.
  bool isOuter(const Group &group) const {
    Operation *loop = loopAround(group.front().load);
    return llvm::any_of(streams, [&](const Stream &other) {
      Operation *inner = loopAround(other.load);
      return inner && (!loop || loop->isProperAncestor(inner));
    });
  }

  std::deque<Ring> formRings() {
    std::deque<Ring> rings;
    for (Group &group : formGroups()) {
      auto ring = llvm::find_if(rings, [&](Ring &each) {
        return !isOuter(group) && !isOuter(each.groups.front()) &&
               canShare(each.groups.back(), group);
      });
      Ring &own = ring == rings.end() ? rings.emplace_back() : *ring;
      own.groups.push_back(group);
      own.isChained = isChained(group);
      own.isBusy = !isOuter(group) && group.front().lead != Lead::None &&
                   (loopAround(group.front().load) || own.groups.size() > 1);
    }
    return rings;
  }

  tile::KernelOp kernel;
  AlignmentAnalysis alignment;
  Lookahead lookahead;
  DenseSet<Value> pinned;
  /// Loads outside the products' loops that meet their results, such as a residual. They gain only
  /// if a producer brings them by TMA.
  DenseSet<Operation *> optional;
  Disjoint disjoint;
  SmallVector<Stream> streams;
};

} // namespace

std::deque<Ring> planStreams(tile::KernelOp kernel) { return StreamPlanner(kernel).run(); }

} // namespace tilewright::schedule
