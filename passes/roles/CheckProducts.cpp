#include "dialect/hopper/Ops.h"
#include "passes/analysis/ControlFlow.h"
#include "passes/analysis/Waits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKPRODUCTS
#include "passes/roles/Passes.h.inc"

/// If `op` waits for products, how many of the newest it leaves in flight.
static std::optional<int64_t> productsLeftBy(Operation *op) {
  std::optional<hopper::Asynchrony> step = asynchronyOf(op);
  return step && step->queue == hopper::Queue::Products ? step->leaves : std::nullopt;
}

static LogicalResult checkInFlight(hopper::ProductOp product) {
  if (product.getAccumulatorOperand() && product->use_empty())
    return product.emitError()
           << "the result of this product is never used, and it does not change "
              "its accumulator in place; write acc = wgmma(a, b, acc)";
  llvm::SetVector<Value> inFlight;
  inFlight.insert(product->getResult(0));
  for (size_t i = 0; i < inFlight.size(); ++i)
    for (OpOperand &use : Value(inFlight[i]).getUses()) {
      Operation *user = use.getOwner();
      auto next = dyn_cast<hopper::ProductOp>(user);
      if (productsLeftBy(user) || (next && &use == next.getAccumulatorOperand()))
        continue;
      if (controlFlowOf(user)) {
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
  return op->hasTrait<tile::Renames>() || isa<arith::BitcastOp, arith::ConstantOp>(op);
}

namespace {

/// The tiles that LLVM may put in the same registers: it merges what a loop or a branch carries
/// with all that flows into that.
class SharedRegisters {
public:
  explicit SharedRegisters(tile::KernelOp kernel) {
    kernel.walk([&](Operation *op) {
      bool carries = controlFlowOf(op);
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
    for (Value name : namesOf(tile)) {
      Operation *op = name.getDefiningOp();
      op = op ? op : name.getParentBlock()->getParentOp();
      // Whatever makes `tile` itself may have to pack it into words.
      if (onlyRenames(op) && (name != tile || isa<arith::ConstantOp>(op)))
        continue;
      writers.insert(op);
      if (controlFlowOf(op))
        for (Region &region : op->getRegions())
          writers.insert(&region.front().back());
    }
    return writers;
  }

  /// Whether a constant may replace `tile` in a loop or a branch. LLVM sets a register to a
  /// constant where anything first needs that number, which may be long before the tile is
  /// replaced.
  bool mayBecomeConstant(Value tile) const {
    auto replaces = [](Operation *user) {
      return user->hasTrait<OpTrait::IsTerminator>() || isa<arith::SelectOp>(user);
    };
    return llvm::any_of(namesOf(tile), [&](Value name) {
      return name != tile && name.getDefiningOp<arith::ConstantOp>() &&
             llvm::any_of(name.getUsers(), replaces);
    });
  }

private:
  llvm::SetVector<Value> namesOf(Value tile) const {
    llvm::SetVector<Value> names;
    names.insert(tile);
    for (size_t i = 0; i < names.size(); ++i)
      names.set_union(neighbours.lookup(names[i]));
    return names;
  }

  void link(Value a, Value b) {
    neighbours[a].push_back(b);
    neighbours[b].push_back(a);
  }

  DenseMap<Value, SmallVector<Value, 2>> neighbours;
};

/// The fewest products that may have started after a given one while that is still in flight.
using Newer = uint64_t;
constexpr Newer kMostPending = 7, kEnded = kMostPending + 1;

/// Keeps anything from overwriting the tile A of a product that is still in flight. Neither LLVM
/// nor ptxas sees this hazard: they reuse the registers, and say nothing.
class OperandGuard : FlowWalker<Newer> {
public:
  OperandGuard(hopper::ProductOp product, const SharedRegisters &registers)
      : product(product), writers(registers.writersOf(product.getRegisterOperand())),
        meetsConstant(registers.mayBecomeConstant(product.getRegisterOperand())) {}

  void run(Region &body) {
    walk(body, kEnded);
    if ((waits.empty() && !meetsConstant) || holdUntilWait())
      return;
    if (meetsConstant) { // No later place is sure to come before the constant is set.
      OpBuilder(product->getNextNode())
          .create<hopper::WgmmaWaitOp>(product.getLoc(), product.getRegisterOperand().getType(),
                                       product.getRegisterOperand(), 0);
      return;
    }
    for (auto [writer, newer] : waits)
      OpBuilder(writer).create<hopper::WgmmaWaitOp>(product.getLoc(), TypeRange(), ValueRange(),
                                                    newer);
  }

private:
  /// If the wait that ends the product can name A, a use there keeps the registers from all others.
  bool holdUntilWait() {
    Operation *wait = flightOf(cast<hopper::AsyncOp>(product.getOperation())).wait;
    if (!wait || !DominanceInfo().dominates(product.getRegisterOperand(), wait))
      return false;
    SmallVector<Value> values(wait->getOperands());
    values.push_back(product.getRegisterOperand());
    auto longer = OpBuilder(wait).create<hopper::WgmmaWaitOp>(
        wait->getLoc(), ValueRange(values).getTypes(), values, uint64_t(*productsLeftBy(wait)));
    wait->replaceAllUsesWith(longer.getResults().drop_back());
    wait->erase();
    return true;
  }

  bool join(Newer &newer, const Newer &other) override {
    return std::exchange(newer, std::min(newer, other)) > other;
  }

  void visit(Operation *op, Newer &newer) override {
    if (newer != kEnded && writers.contains(op)) {
      Newer &least = waits.insert({op, newer}).first->second;
      least = std::min(least, std::exchange(newer, kEnded));
    }
    if (op == product.getOperation())
      newer = 0;
    else if (isa<hopper::ProductOp>(op))
      newer = newer == kEnded ? kEnded : std::min(newer + 1, kMostPending);
    else if (std::optional<int64_t> left = productsLeftBy(op); left && newer >= Newer(*left))
      newer = kEnded;
    walkRegions(op, newer);
  }

  hopper::ProductOp product;
  DenseSet<Operation *> writers;
  bool meetsConstant;
  llvm::MapVector<Operation *, Newer> waits;
};

struct CheckProducts : impl::CheckProductsBase<CheckProducts> {
  void runOnOperation() override {
    auto check = [](hopper::ProductOp product) { return WalkResult(checkInFlight(product)); };
    if (getOperation().walk(check).wasInterrupted())
      return signalPassFailure();
    SmallVector<hopper::ProductOp> fromRegisters;
    getOperation().walk([&](hopper::ProductOp product) {
      if (product.getRegisterOperand())
        fromRegisters.push_back(product);
    });
    for (hopper::ProductOp product : fromRegisters)
      OperandGuard(product, SharedRegisters(getOperation())).run(getOperation().getBody());
  }
};
} // namespace

} // namespace tilewright
