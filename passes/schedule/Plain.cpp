#include "passes/schedule/Plain.h"

#include "passes/analysis/Buffers.h"
#include "passes/analysis/ControlFlow.h"
#include "passes/schedule/Slice.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;

namespace tilewright::schedule {

void remark(Operation *op, StringRef kind, const Twine &text) {
  Builder b(op);
  Operation *kernel = isa<tile::KernelOp>(op) ? op : op->getParentOfType<tile::KernelOp>();
  SmallVector<Attribute> all;
  if (auto earlier = kernel->getAttrOfType<ArrayAttr>(tile::kRemarks))
    all.assign(earlier.begin(), earlier.end());
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  Attribute entry = b.getDictionaryAttr(
      {b.getNamedAttr("kind", b.getStringAttr(kind)),
       b.getNamedAttr("decision", b.getStringAttr(text)),
       b.getNamedAttr("file", place ? place.getFilename() : b.getStringAttr("")),
       b.getNamedAttr("line", b.getI64IntegerAttr(place ? place.getLine() : 0))});
  if (!llvm::is_contained(all, entry))
    all.push_back(entry);
  kernel->setAttr(tile::kRemarks, b.getArrayAttr(all));
}

std::string nameOf(Operation *op) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  StringRef name =
      isProduct(op) || isa<hopper::WgmmaWaitOp>(op) ? "product" : op->getName().stripDialect();
  return ("the " + name + (place ? " at line " + std::to_string(place.getLine()) : "")).str();
}

Operation *findExplicit(tile::KernelOp kernel) {
  Operation *found = nullptr;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!found && isa_and_present<hopper::HopperDialect>(op->getDialect()))
      found = op;
  });
  return found;
}

/// Whether repeating `op` may go on giving the same answer until another block acts.
static bool polls(Operation *op) {
  if (auto load = dyn_cast<tile::LoadOp>(op))
    return load.getIsVolatile();
  if (auto atomic = dyn_cast<tile::AtomicRmwOp>(op)) {
    APInt step;
    return !atomic->use_empty() &&
           !(atomic.getKind() == tile::AtomicKind::Add &&
             matchPattern(atomic.getValue(), m_ConstantInt(&step)) && !step.isZero());
  }
  auto ptx = dyn_cast<tile::InlinePtxOp>(op);
  return isa<tile::AtomicCasOp>(op) || (ptx && !ptx.getPure() && ptx.getNumResults() > 0);
}

/// Whether what `op` gives may decide how often it runs.
static bool mayRepeatItself(Operation *op) {
  Slice inputs(op->getParentOfType<tile::KernelOp>());
  inputs.addInputsOf(op);
  return op->getParentOfType<scf::WhileOp>() || inputs.contains(op);
}

Operation *findWaitForBlocks(tile::KernelOp kernel) {
  Operation *found = nullptr;
  kernel.walk([&](Operation *op) {
    auto ptx = dyn_cast<tile::InlinePtxOp>(op);
    if ((polls(op) && mayRepeatItself(op)) ||
        (ptx && !ptx.getPure() && ptx.getText().contains("bra")))
      found = op;
  });
  return found;
}

/// Adds the products from which `op` is computed element by element.
static void pinProducts(Operation *op, llvm::SetVector<Value> &pinned) {
  for (Value operand : op->getOperands())
    if (Operation *maker = operand.getDefiningOp();
        maker && !pinned.contains(operand) && followsProduct(operand) && pinned.insert(operand) &&
        maker->hasTrait<OpTrait::Elementwise>())
      pinProducts(maker, pinned);
}

DenseSet<Value> findPinned(tile::KernelOp kernel) {
  llvm::SetVector<Value> pinned;
  kernel.walk([&](Operation *op) {
    if (isa<tile::PinOp, tile::RegistersOp>(op))
      pinned.insert(op->getOperand(0));
    for (Value result : op->getResults())
      if (tile::hasLayout(result.getType()))
        pinned.insert(result);
  });
  for (size_t i = 0; i < pinned.size(); ++i)
    for (OpOperand &use : pinned[i].getUses()) {
      Operation *user = use.getOwner();
      if (isa<scf::SCFDialect>(user->getDialect())) {
        pinned.set_union(successorsOf(use));
        continue;
      }
      for (Value result : user->getResults())
        if (isa<TensorType>(result.getType()))
          pinned.insert(result);
      // In `pinned + a @ b`, the product takes that layout too.
      if (user->hasTrait<OpTrait::Elementwise>())
        pinProducts(user, pinned);
    }
  return {pinned.begin(), pinned.end()};
}

bool isProduct(Operation *op) {
  auto dot = dyn_cast<tile::DotOp>(op);
  return dot ? dot.usesTensorCores() : isa<hopper::WgmmaOp>(op);
}

bool followsProduct(Value value, Block *within) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t i = 0; i < sources.size(); ++i) {
    Value source = sources[i];
    Operation *op = source.getDefiningOp();
    if (!op && !within && isa<LoopLikeOpInterface>(source.getParentBlock()->getParentOp()))
      op = source.getParentBlock()->getParentOp();
    if (!op || !isa<TensorType, tile::SharedType>(source.getType()) ||
        (within && !within->findAncestorOpInBlock(*op)))
      continue;
    if (isProduct(op))
      return true;
    sources.insert(op->operand_begin(), op->operand_end());
    for (Region &region : op->getRegions())
      if (!region.empty())
        sources.insert(region.front().back().operand_begin(), region.front().back().operand_end());
    if (isa<tile::SharedAllocOp>(op))
      for (Operation *user : op->getUsers())
        if (auto store = dyn_cast<tile::SharedStoreOp>(user))
          sources.insert(store.getValue());
  }
  return false;
}

Operation *loopAround(Operation *op) { return op->getParentOfType<LoopLikeOpInterface>(); }

std::pair<Value, bool> withoutTransposes(Value tile) {
  auto transpose = tile.getDefiningOp<tile::TransposeOp>();
  if (!transpose)
    return {tile, false};
  auto [source, isFlipped] = withoutTransposes(transpose.getSource());
  return {source, isFlipped != (transpose.getOrder().front() != 0)};
}

Value withoutViews(Value buffer) {
  auto view = buffer.getDefiningOp<ViewLikeOpInterface>();
  return view ? withoutViews(view.getViewSource()) : buffer;
}

tile::SharedType bufferFor(Type tile, unsigned dim) {
  auto type = cast<RankedTensorType>(tile);
  int64_t size = tile::elementBytes(type), row = size * type.getDimSize(dim);
  Attribute layout =
      row % 32 || type.getDimSize(1 - dim) % 8
          ? Attribute(tile::SwizzledAttr::get(type.getContext(), 1, 1, 1, {dim, 1 - dim}))
          : tile::MmaSharedAttr::get(type.getContext(), std::gcd<int64_t>(row, 128), 8 * size,
                                     dim == 0);
  return tile::SharedType::get(type.getShape(), type.getElementType(), layout);
}

tile::SharedType transposed(tile::SharedType buffer) {
  Coordinates order{1, 0};
  return tile::SharedType::get(
      buffer.getContext(), permute(buffer.getShape(), order), buffer.getElementType(),
      tile::transposeLayout(buffer.getLayout(), buffer.getWholeShape(), order), 0,
      permute(buffer.getWholeShape(), order));
}

Value transposeBuffer(OpBuilder &b, Location loc, Value buffer) {
  return b.create<tile::SharedTransposeOp>(
      loc, transposed(cast<tile::SharedType>(buffer.getType())), buffer, ArrayRef<int64_t>{1, 0});
}

int64_t bytesOf(Type tile) {
  auto type = dyn_cast<RankedTensorType>(tile);
  return type ? type.getNumElements() * tile::elementBytes(type) : 0;
}

int64_t registersNeeded(Operation *op) {
  constexpr int64_t kBesideTiles = 40;
  llvm::MapVector<Operation *, int64_t> bytes;
  int64_t warps = 1;
  op->walk([&](Operation *product) {
    if (!isProduct(product))
      return;
    warps = product->getParentOfType<tile::WarpScope>().getScopeWarps();
    Operation *loop = loopAround(product);
    auto [entry, isNew] = bytes.insert({loop ? loop : product, 0});
    if (isNew && loop)
      for (Type carried : loop->getOperandTypes())
        entry->second +=
            isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(carried)) ? 0 : bytesOf(carried);
    entry->second += bytesOf(product->getOperand(0).getType());
    // A sum that the loop carries is counted already.
    bool startsAnew =
        product->getNumOperands() < 3 || !loop || !followsProduct(product->getOperand(2));
    entry->second += startsAnew ? bytesOf(product->getResult(0).getType()) : 0;
  });
  int64_t most = 0;
  for (auto [loop, own] : bytes)
    most = std::max(most, own);
  return most / (4 * kWarpSize * warps) + kBesideTiles;
}

int64_t registersOfInstruction(RankedTensorType result, int64_t warps) {
  constexpr int64_t kBesideSum = 32, kMostColumns = 256;
  // Warpgroups go down the rows while there are rows, and then across the columns.
  int64_t across = warps / std::gcd(warps, result.getDimSize(0) / 16);
  int64_t columns = std::min(result.getDimSize(1) / across, kMostColumns);
  return columns * tile::elementBytes(result) / 8 + kBesideSum;
}

int64_t registersOfInstruction(tile::KernelOp kernel) {
  int64_t most = 0;
  kernel.walk([&](hopper::WgmmaOp product) {
    int64_t warps = product->getParentOfType<tile::WarpScope>().getScopeWarps();
    most = std::max(most, registersOfInstruction(product.getType(), warps));
  });
  return most;
}

int64_t registersAtEntry(int64_t warps) {
  return kRegistersOfLane / int64_t(llvm::alignTo(warps, kWarpgroupWarps)) / 8 * 8;
}

int64_t peakSharedBytes(tile::KernelOp kernel, function_ref<bool(Operation *)> counts) {
  BufferAnalysis buffers(kernel);
  int64_t peak = 0;
  for (const Allocation &newest : buffers.allocations()) {
    int64_t bytes = 0, now = newest.lifetime.begin;
    for (const Allocation &other : buffers.allocations())
      if (counts(other.op) && other.lifetime.begin <= now && now <= other.lifetime.end)
        bytes += other.bytes;
    peak = std::max(peak, bytes);
  }
  return peak;
}

int64_t sharedBytesWithRings(tile::KernelOp kernel) {
  DenseSet<Operation *> held;
  int64_t bytes = 0;
  kernel.walk([&](hopper::RingInitOp ring) {
    for (Value buffer : ring.getHolds())
      if (held.insert(buffer.getDefiningOp()).second)
        bytes += cast<tile::SharedType>(buffer.getType()).getBytes();
  });
  return bytes + peakSharedBytes(kernel, [&](Operation *op) { return !held.contains(op); });
}

Operation *firstAfterSetup(tile::KernelOp kernel) {
  return &*llvm::find_if_not(
      kernel.getBody().front(),
      llvm::IsaPred<tile::SharedAllocOp, hopper::RingInitOp, hopper::DescriptorPrefetchOp>);
}

bool hasRoomForProducer(tile::KernelOp kernel) {
  constexpr int64_t kMostWarps = 24; // More would leave the consumers too few registers.
  auto blocks = kernel->getAttrOfType<IntegerAttr>(tile::kMostBlocks);
  return !blocks || blocks.getInt() <= kMostWarps / (kernel.getScopeWarps() + kWarpgroupWarps);
}

int64_t blocksWanted(tile::KernelOp kernel, function_ref<bool(int64_t)> fits) {
  int64_t warps = kernel.getScopeWarps(), blocks = warps <= kWarpgroupWarps ? 2 : 1;
  if (auto given = kernel->getAttrOfType<IntegerAttr>(tile::kMostBlocks))
    blocks = std::min(given.getInt(), kMostResident);
  warps += hasRoomForProducer(kernel) ? kWarpgroupWarps : 0;
  while (blocks > 1 && (registersOfInstruction(kernel) > registersAtEntry(blocks * warps) ||
                        !fits(Target::of(kernel).sharedBytesOfEach(blocks))))
    --blocks;
  return blocks;
}

} // namespace tilewright::schedule
