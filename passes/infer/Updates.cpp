// Orders the updates in place that the chosen layouts would make a race.
#include "dialect/hopper/Ops.h"
#include "passes/analysis/ControlFlow.h"
#include "passes/analysis/Origins.h"
#include "passes/analysis/Uniformity.h"
#include "passes/infer/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_ORDERUPDATES
#include "passes/infer/Passes.h.inc"

namespace {

/// Whether a thread that stores a tile of type `written` may overwrite what another has to read.
bool mayOvertake(RankedTensorType read, RankedTensorType written) {
  if (read.getShape() != written.getShape())
    return false;
  if (!tile::hasLayout(read) || !tile::hasLayout(written))
    return true;
  RegisterLayout layout = tile::layoutOf(read);
  return layout.copyBits() != 0 || !(layout == tile::layoutOf(written));
}

/// For each array, the types of the tiles that were loaded from it since the last barrier.
using Reads = DenseMap<Value, llvm::SmallSetVector<RankedTensorType, 2>>;

class UpdateOrderer : public FlowWalker<Reads> {
  bool join(Reads &reads, const Reads &other) override {
    bool grew = false;
    for (const auto &[array, types] : other)
      grew |= reads[array].set_union(types);
    return grew;
  }

  void visit(Operation *op, Reads &reads) override {
    if (auto barrier = dyn_cast<tile::BarrierOp>(op); barrier && !barrier.getWarp())
      reads.clear();
    else if (auto load = dyn_cast<tile::LoadOp>(op))
      noteLoad(load, reads);
    else if (auto store = dyn_cast<tile::StoreOp>(op))
      orderStore(store, reads);
    else if (op->getNumRegions())
      visitRegions(op, reads);
    else if (op->getNumResults() == 1 && op->getNumOperands())
      derive(op->getResult(0), op->getOperand(0));
  }

  /// Only a load and a store in the same iteration are ordered, so a loop is walked once.
  void visitRegions(Operation *op, Reads &reads) {
    for (const RegionEdge &edge : edgesFrom(op, nullptr))
      for (auto [operand, input] : llvm::zip(edge.operands, edge.inputs))
        if (edge.to)
          derive(input, operand.get());
    // A barrier among a role's warps cannot order the loads of any others.
    bool hasOwnWarps = isa<tile::WarpScope>(op);
    Reads inside = hasOwnWarps ? Reads() : reads;
    walkRegions(op, inside, /*repeat=*/false);
    if (!hasOwnWarps)
      join(reads, inside);
  }

  Value arrayOf(Value pointers) const {
    Value array = arrays.lookup(pointers);
    return array ? array : pointers;
  }

  void derive(Value pointers, Value source) {
    if (isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(source)))
      arrays.try_emplace(pointers, arrayOf(source));
  }

  void noteLoad(tile::LoadOp load, Reads &reads) const {
    if (auto type = dyn_cast<RankedTensorType>(load.getType()))
      reads[arrayOf(load.getPointers())].insert(type);
  }

  void orderStore(tile::StoreOp store, Reads &reads) const {
    auto type = dyn_cast<RankedTensorType>(store.getValue().getType());
    if (!type || llvm::none_of(reads.lookup(arrayOf(store.getPointers())),
                               [&](RankedTensorType read) { return mayOvertake(read, type); }))
      return;
    OpBuilder(store).create<tile::BarrierOp>(store.getLoc());
    reads.clear();
  }

  /// The pointer from which others were computed.
  DenseMap<Value, Value> arrays;
};

/// The accesses to global memory since the last barrier.
using OpenAccesses = llvm::SmallSetVector<Operation *, 8>;

/// Keeps every two accesses to one array in order. A Triton program may count on that wherever
/// Triton happens to give both the same layout.
class AccessOrderer : public FlowWalker<OpenAccesses> {
public:
  explicit AccessOrderer(tile::KernelOp kernel) : divergence(kernel, /*throughPtx=*/true) {}

private:
  bool join(OpenAccesses &earlier, const OpenAccesses &other) override {
    return earlier.set_union(other);
  }

  void visit(Operation *op, OpenAccesses &earlier) override {
    if (auto barrier = dyn_cast<tile::BarrierOp>(op); barrier && !barrier.getWarp()) {
      earlier.clear();
    } else if (isa<tile::WarpScope>(op)) {
      OpenAccesses own;
      walkRegions(op, own);
    } else if (op->getNumRegions()) {
      walkRegions(op, earlier);
    } else if (isa<tile::LoadOp, tile::StoreOp, tile::AtomicRmwOp, tile::AtomicCasOp,
                   hopper::AsyncCopyOp>(op)) {
      if (llvm::any_of(earlier, [&](Operation *other) { return mayRace(other, op); }))
        meet(op, earlier);
      if (!isa<hopper::AsyncCopyOp>(op))
        earlier.insert(op);
    } else if (isa<hopper::FenceOp>(op) && !llvm::all_of(earlier, llvm::IsaPred<tile::LoadOp>)) {
      meet(op->getNextNode(), earlier); // TMA is about to read what the threads have written.
    }
  }

  void meet(Operation *next, OpenAccesses &earlier) {
    if (next && !isa<tile::BarrierOp>(next) && !divergence.isSteered(next) &&
        !isa_and_present<tile::BarrierOp>(next->getPrevNode()))
      OpBuilder(next).create<tile::BarrierOp>(next->getLoc());
    earlier.clear();
  }

  bool mayRace(Operation *first, Operation *second) {
    auto reads = llvm::IsaPred<tile::LoadOp, hopper::AsyncCopyOp>;
    auto one = dyn_cast<tile::AtomicRmwOp>(first), other = dyn_cast<tile::AtomicRmwOp>(second);
    if ((reads(first) && reads(second)) || (one && other && one.getKind() == other.getKind()))
      return false;
    Type a = first->getOperand(0).getType(), b = second->getOperand(0).getType();
    bool isScalar = !isa<TensorType>(a), hasLayouts = tile::hasLayout(a) && tile::hasLayout(b);
    bool isAlike = hasLayouts ? tile::layoutOf(a) == tile::layoutOf(b) : isScalar && a == b;
    // One thread writes an element, but all that hold a copy read it.
    if (isAlike &&
        (!(reads(first) || reads(second)) || !(isScalar || tile::layoutOf(a).copyBits())))
      return false;
    if (mayMeetInPlace(first, second))
      return true;
    SmallVector<Value, 1> own = arraysOf(first);
    return llvm::any_of(arraysOf(second),
                        [&](Value each) { return llvm::is_contained(own, each); });
  }

  /// Two arguments may be one array. Triton's threads then keep an order only between tiles that
  /// are alike. A copy is not among them: the launch checks that no store overlaps what it reads.
  static bool mayMeetInPlace(Operation *first, Operation *second) {
    auto sizesOf = [](Operation *access) {
      auto type = dyn_cast<RankedTensorType>(
          (access->getNumResults() ? access->getResult(0) : access->getOperand(1)).getType());
      return type ? std::optional(std::pair(type.getNumElements(), tile::elementBytes(type)))
                  : std::nullopt;
    };
    return !isa<hopper::AsyncCopyOp>(second) && sizesOf(first) && sizesOf(first) == sizesOf(second);
  }

  const SmallVector<Value, 1> &arraysOf(Operation *access) {
    SmallVector<Value, 1> &known = arrays[access];
    if (known.empty())
      known = originsOf(access->getOperand(0));
    return known;
  }

  Divergence divergence;
  DenseMap<Operation *, SmallVector<Value, 1>> arrays;
};

struct OrderUpdates : impl::OrderUpdatesBase<OrderUpdates> {
  void runOnOperation() override {
    bool changed = false;
    getOperation().walk<WalkOrder::PreOrder>([&](tile::KernelOp kernel) {
      if (Attribute which = kernel->removeAttr(tile::kUnorderedUpdates)) {
        if (isa<UnitAttr>(which))
          UpdateOrderer().walk(kernel.getBody(), Reads());
        else
          AccessOrderer(kernel).walk(kernel.getBody(), OpenAccesses());
        changed = true;
      }
      return WalkResult::skip();
    });
    if (!changed)
      markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace tilewright
