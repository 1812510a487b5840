// Stores the results of products through shared memory and TMA.
#include "passes/schedule/Arrays.h"
#include "passes/schedule/Plain.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_STORETILES
#include "passes/schedule/Passes.h.inc"

namespace schedule {
namespace {

/// A piece with narrower rows would write parts of sectors.
constexpr int64_t kLeastRowBytes = 32;
/// A narrower piece would cut through the registers of wgmma's result.
constexpr int64_t kLeastRowElements = 8;

/// The dimension that runs along each thread's registers, if `tile` lies as wgmma leaves it.
unsigned alongRegisters(Value tile) {
  Operation *op = tile.getDefiningOp();
  if (auto transpose = dyn_cast_if_present<tile::TransposeOp>(op))
    return alongRegisters(transpose.getSource()) ^ unsigned(transpose.getOrder().front());
  if (auto loop = dyn_cast_if_present<scf::ForOp>(op))
    return alongRegisters(loop.getYieldedValues()[cast<OpResult>(tile).getResultNumber()]);
  if (op && op->hasTrait<OpTrait::Elementwise>())
    for (Value operand : op->getOperands())
      if (followsProduct(operand))
        return alongRegisters(operand);
  return 1;
}

/// Moves the ops that only `op` needs in front of it.
void sinkInputs(Operation *op, ValueRange inputs) {
  for (Value input : inputs) {
    Operation *maker = input ? input.getDefiningOp() : nullptr;
    auto isBeside = [&](Operation *user) { return user->getBlock() == op->getBlock(); };
    if (!maker || isBeside(maker) || !isPure(maker) || maker->getNumRegions() ||
        !llvm::all_of(maker->getUsers(), isBeside))
      continue;
    maker->moveBefore(&op->getBlock()->front());
    sinkInputs(op, maker->getOperands());
  }
}

class TileStorer {
public:
  explicit TileStorer(tile::KernelOp kernel) : kernel(kernel), alignment(kernel) {}

  void run() {
    constexpr int64_t kSpareBytes = 2 << 10;
    DenseSet<Value> pinned = findPinned(kernel);
    SmallVector<tile::StoreOp> stores;
    kernel.walk([&](tile::StoreOp store) {
      auto type = dyn_cast<RankedTensorType>(store.getValue().getType());
      if (type && type.getRank() == 2 && !type.getElementType().isInteger(1) &&
          !pinned.contains(store.getValue()) && followsProduct(store.getValue()))
        stores.push_back(store);
    });
    int64_t used = sharedBytesWithRings(kernel) + kSpareBytes;
    int64_t blocks = blocksWanted(kernel, [&](int64_t bytes) { return used <= bytes; });
    room = Target::of(kernel).sharedBytesOfEach(blocks) - used;
    for (tile::StoreOp store : stores)
      wanted += bytesOf(store.getValue().getType());
    SmallVector<std::tuple<tile::StoreOp, tile::SharedType, unsigned>> chosen;
    for (tile::StoreOp store : stores) {
      unsigned dim = alongRegisters(store.getValue());
      tile::SharedType piece =
          pieceOf(store.getValue().getType(), dim, Access(store).contiguousDim(alignment));
      wanted -= bytesOf(store.getValue().getType());
      std::string reason = whyNot(store, piece);
      if (!reason.empty()) {
        remark(store, "store", "plain stores, because " + reason);
        continue;
      }
      room -= std::min(2 * piece.getBytes(), bytesOf(store.getValue().getType()));
      chosen.emplace_back(store, piece, dim);
    }
    for (auto [store, piece, dim] : chosen)
      rewrite(store, piece, dim);
    disjoint.record(kernel);
  }

private:
  /// The whole tile if that fits its share of the room, or else a cut along `dim` of which two fit;
  /// null if there is none.
  tile::SharedType pieceOf(Type tile, unsigned dim, unsigned contiguous) const {
    auto type = cast<RankedTensorType>(tile);
    if (wanted <= room)
      return bufferFor(type, contiguous);
    int64_t share = room * bytesOf(type) / wanted;
    int64_t row = std::max(kLeastRowBytes / tile::elementBytes(type), kLeastRowElements);
    int64_t least = dim == contiguous ? row : 16;
    for (Coordinates shape(type.getShape()); shape[dim] % (2 * least) == 0;) {
      shape[dim] /= 2;
      if (2 * bytesOf(type.clone(shape)) <= share)
        return bufferFor(type.clone(shape), contiguous);
    }
    return {};
  }

  std::string whyNot(tile::StoreOp store, tile::SharedType piece) {
    if (!piece)
      return "shared memory has no room for the tile; use fewer stages";
    std::string reason = Access(store).whyNoTma(piece, alignment, /*stores=*/true);
    // Nothing orders TMA's writes against the kernel's other accesses.
    Disjoint assumed;
    kernel.walk([&](Operation *op) {
      bool reads = isa<tile::LoadOp, hopper::TmaLoadOp, hopper::AsyncCopyOp>(op);
      if (!reason.empty() || op == store || !(reads || writesOrOrders(op)) ||
          (!mayPrecede(store, op, kernel) && !Access(op).writes && !isa<tile::InlinePtxOp>(op)))
        return;
      // A load is streamed past this store only on the assumption that the two are apart.
      auto produce = op->getParentOfType<hopper::ProduceOp>();
      bool isApart = produce ? produce.getAnytime() || loopAround(op) == loopAround(store)
                             : (!writesOrOrders(op) || onlyWrites(op)) && assumed.assume(store, op);
      if (!isApart)
        reason = "TMA would not keep its order with " + nameOf(op);
    });
    if (reason.empty())
      disjoint.append(assumed);
    return reason;
  }

  void rewrite(tile::StoreOp store, tile::SharedType piece, unsigned dim) {
    Access access(store);
    auto type = cast<RankedTensorType>(access.type);
    ImplicitLocOpBuilder b(store.getLoc(), store);
    auto number = [&](int64_t value) -> Value { return b.create<arith::ConstantIntOp>(value, 32); };
    int64_t width = piece.getShape()[dim], count = type.getDimSize(dim) / width;
    remark(store, "store",
           count == 1 ? "TMA, through shared memory"
                      : llvm::formatv("TMA, through shared memory, in {0} pieces", count).str());

    // TMA cannot store at a negative position. The pieces' positions must not overflow either.
    SmallVector<Value> at = access.coordinates(b);
    Value usual;
    for (Value position : at) {
      Value fits = b.create<arith::CmpIOp>(arith::CmpIPredicate::ule, position,
                                           number(INT32_MAX - type.getNumElements()));
      usual = usual ? b.create<arith::AndIOp>(usual, fits) : fits;
    }
    auto branch = b.create<scf::IfOp>(usual, /*withElseRegion=*/true);
    branch->setAttr(tile::kLikely, b.getUnitAttr());
    store->moveBefore(branch.elseYield());
    if (loopAround(branch))
      orderAcrossProxies(store);

    b.setInsertionPoint(branch.thenYield());
    SmallVector<Value> buffers;
    while (int64_t(buffers.size()) < std::min<int64_t>(count, 2))
      buffers.push_back(b.create<tile::SharedAllocOp>(piece));
    Value &moving = at[at.size() - 2 + dim];
    Value start = moving;
    for (int64_t index = 0; index < count; ++index) {
      // An earlier iteration may have stored to the same place.
      if (index != 1)
        b.create<hopper::StoreWaitOp>(index ? 1 : 0, /*written=*/!index && loopAround(branch));
      Coordinates offsets(2);
      offsets[dim] = index * width;
      Value part =
          b.createOrFold<tile::ExtractOp>(type.clone(piece.getShape()), store.getValue(), offsets);
      moving = b.createOrFold<arith::AddIOp>(start, number(offsets[dim]));
      Located target = access.locate(b, piece, at);
      b.create<tile::SharedStoreOp>(part, buffers[index % 2]);
      b.create<hopper::TmaStoreOp>(buffers[index % 2], target.descriptor, target.coordinates,
                                   Value(), Value(), ValueRange(), ValueRange(),
                                   hopper::ReductionAttr(), store.getEvictAttr());
      b.create<hopper::StoreCommitOp>();
    }
    sinkInputs(store, {access.pointers, access.mask});
  }

  /// Puts a plain store between the TMA stores of earlier and of later iterations.
  static void orderAcrossProxies(tile::StoreOp store) {
    ImplicitLocOpBuilder b(store.getLoc(), store);
    b.create<hopper::StoreWaitOp>(0, /*written=*/true);
    b.create<tile::BarrierOp>();
    b.setInsertionPointAfter(store);
    b.create<hopper::FenceOp>(hopper::Fence::Global);
  }

  tile::KernelOp kernel;
  AlignmentAnalysis alignment;
  Disjoint disjoint;
  /// The bytes that are left, and those of the tiles that are still to be placed.
  int64_t room = 0, wanted = 0;
};

} // namespace
} // namespace schedule

namespace {
struct StoreTiles : impl::StoreTilesBase<StoreTiles> {
  void runOnOperation() override {
    if (schedule::contains<hopper::ProduceOp>(getOperation()) &&
        schedule::contains<hopper::WgmmaOp>(getOperation()))
      schedule::TileStorer(getOperation()).run();
  }
};
} // namespace

} // namespace tilewright
