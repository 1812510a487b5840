// Orders the updates in place that the chosen layouts would make a race.
#include "dialect/tile/Ops.h"
#include "passes/analysis/ControlFlow.h"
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

struct OrderUpdates : impl::OrderUpdatesBase<OrderUpdates> {
  void runOnOperation() override {
    bool changed = false;
    getOperation().walk<WalkOrder::PreOrder>([&](tile::KernelOp kernel) {
      if (kernel->removeAttr(tile::kUnorderedUpdates)) {
        UpdateOrderer().walk(kernel.getBody(), Reads());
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
