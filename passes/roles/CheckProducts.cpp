#include "dialect/hopper/Ops.h"
#include "passes/analysis/Buffers.h"
#include "passes/analysis/Waits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKPRODUCTS
#include "passes/roles/Passes.h.inc"

static LogicalResult checkInFlight(hopper::WgmmaOp product) {
  if (product.getAcc() && product->use_empty())
    return product.emitError()
           << "the result of this product is never used, and it does not change "
              "its accumulator in place; write acc = wgmma(a, b, acc)";
  llvm::SetVector<Value> inFlight;
  inFlight.insert(product);
  for (size_t i = 0; i < inFlight.size(); ++i)
    for (OpOperand &use : Value(inFlight[i]).getUses()) {
      Operation *user = use.getOwner();
      auto next = dyn_cast<hopper::WgmmaOp>(user);
      if (isa<hopper::WgmmaWaitOp>(user) || (next && &use != &next.getAMutable()))
        continue;
      if (isa<scf::SCFDialect>(user->getDialect())) {
        SmallVector<Value> carried = successorsOf(use);
        inFlight.insert(carried.begin(), carried.end());
        continue;
      }
      InFlightDiagnostic error = user->emitError()
                                 << "this reads an accumulator that may still be in flight; pass "
                                    "it to wgmma_wait first, and use what that returns";
      error.attachNote(product.getLoc()) << "the product starts here";
      return error;
    }
  return success();
}

/// Whether the result of `op` may lie in the very registers of its operands.
static bool onlyRenames(Operation *op) {
  if (auto convert = dyn_cast<tile::ConvertLayoutOp>(op))
    return tile::hasLayout(convert.getType()) && tile::hasLayout(convert.getSource().getType()) &&
           tile::layoutOf(convert.getType()).threads() ==
               tile::layoutOf(convert.getSource().getType()).threads();
  return isa<tile::RegistersOp, tile::ReshapeOp, tile::TransposeOp, tile::ExpandDimsOp,
             tile::BroadcastOp, tile::ExtractOp, tile::ConcatOp, tile::AssumeOp, tile::PinOp,
             arith::BitcastOp, arith::ConstantOp>(op);
}

namespace {

/// The tiles that LLVM may put in the same registers: it merges what a loop or a branch carries
/// with all that flows into that.
class SharedRegisters {
public:
  explicit SharedRegisters(tile::KernelOp kernel) {
    kernel.walk([&](Operation *op) {
      bool carries = isa<scf::SCFDialect>(op->getDialect());
      for (OpOperand &use : op->getOpOperands()) {
        if (!isa<TensorType>(use.get().getType()))
          continue;
        if (carries)
          for (Value next : successorsOf(use))
            link(use.get(), next);
        // A select renames the elements for which its condition is known.
        else if (onlyRenames(op) || (isa<arith::SelectOp>(op) && use.getOperandNumber() > 0))
          link(use.get(), op->getResult(0));
      }
    });
  }

  /// The ops that may write the registers of `tile`.
  DenseSet<Operation *> writersOf(Value tile) const {
    DenseSet<Operation *> writers;
    llvm::SetVector<Value> names;
    names.insert(tile);
    for (size_t i = 0; i < names.size(); ++i) {
      Value name = names[i];
      for (Value other : neighbours.lookup(name))
        names.insert(other);
      Operation *op = name.getDefiningOp();
      op = op ? op : name.getParentBlock()->getParentOp();
      // Whatever makes `tile` itself may have to pack it into words.
      if (onlyRenames(op) && (name != tile || isa<arith::ConstantOp>(op)))
        continue;
      writers.insert(op);
      if (isa<scf::SCFDialect>(op->getDialect()))
        for (Region &region : op->getRegions())
          writers.insert(&region.front().back());
    }
    return writers;
  }

private:
  void link(Value a, Value b) {
    neighbours[a].push_back(b);
    neighbours[b].push_back(a);
  }

  DenseMap<Value, SmallVector<Value, 2>> neighbours;
};

/// Keeps anything from overwriting the tile A of a product that is still in flight. Neither LLVM
/// nor ptxas sees this hazard: they reuse the registers, and say nothing.
class OperandGuard {
public:
  OperandGuard(hopper::WgmmaOp product, const SharedRegisters &registers)
      : product(product), writers(registers.writersOf(product.getA())) {}

  void run(Region &body) {
    visit(body, kEnded);
    if (waits.empty() || holdUntilWait())
      return;
    for (auto [writer, newer] : waits)
      OpBuilder(writer).create<hopper::WgmmaWaitOp>(product.getLoc(), TypeRange(), ValueRange(),
                                                    newer);
  }

private:
  /// The fewest products that may have started after this one while it is still in flight.
  using Newer = uint64_t;
  static constexpr Newer kMostPending = 7, kEnded = kMostPending + 1;

  /// If the wait that ends the product can name A, a use there keeps the registers from all others.
  bool holdUntilWait() {
    Operation *wait = flightOf(product).wait;
    if (!wait || !DominanceInfo().dominates(product.getA(), wait))
      return false;
    SmallVector<Value> values(wait->getOperands());
    values.push_back(product.getA());
    auto longer = OpBuilder(wait).create<hopper::WgmmaWaitOp>(
        wait->getLoc(), ValueRange(values).getTypes(), values,
        cast<hopper::WgmmaWaitOp>(wait).getPending());
    wait->replaceAllUsesWith(longer.getResults().drop_back());
    wait->erase();
    return true;
  }

  Newer visit(Region &region, Newer newer) {
    for (Operation &op : region.getOps()) {
      if (newer != kEnded && writers.contains(&op)) {
        Newer &least = waits.insert({&op, newer}).first->second;
        least = std::min(least, std::exchange(newer, kEnded));
      }
      newer = after(&op, newer);
    }
    return newer;
  }

  Newer after(Operation *op, Newer newer) {
    if (op == product)
      return 0;
    if (isa<hopper::WgmmaOp>(op))
      return newer == kEnded ? kEnded : std::min(newer + 1, kMostPending);
    if (auto wait = dyn_cast<hopper::WgmmaWaitOp>(op))
      return newer >= wait.getPending() ? kEnded : newer;
    if (isa<scf::ForOp, scf::WhileOp>(op))
      return afterLoop(op, newer);
    Newer least = op->getNumRegions() ? kEnded : newer;
    for (Region &region : op->getRegions())
      least = std::min(least, visit(region, newer));
    return least;
  }

  /// Heads are remembered, so a nest of loops takes polynomial time.
  Newer afterLoop(Operation *loop, Newer newer) {
    newer = std::min(newer, heads.try_emplace(loop, kEnded).first->second);
    while (true) {
      Newer head = heads[loop] = newer, exit = head;
      newer = visit(loop->getRegion(0), head);
      if (auto repeat = dyn_cast<scf::WhileOp>(loop)) {
        exit = newer;
        newer = visit(repeat.getAfter(), newer);
      }
      if (newer >= head)
        return exit;
    }
  }

  hopper::WgmmaOp product;
  DenseSet<Operation *> writers;
  DenseMap<Operation *, Newer> heads;
  llvm::MapVector<Operation *, Newer> waits;
};

struct CheckProducts : impl::CheckProductsBase<CheckProducts> {
  void runOnOperation() override {
    auto check = [](hopper::WgmmaOp product) { return WalkResult(checkInFlight(product)); };
    if (getOperation().walk(check).wasInterrupted())
      return signalPassFailure();
    SmallVector<hopper::WgmmaOp> fromRegisters;
    getOperation().walk([&](hopper::WgmmaOp product) {
      if (isa<TensorType>(product.getA().getType()))
        fromRegisters.push_back(product);
    });
    for (hopper::WgmmaOp product : fromRegisters)
      OperandGuard(product, SharedRegisters(getOperation())).run(getOperation().getBody());
  }
};
} // namespace

} // namespace tilewright
