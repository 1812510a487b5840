#include "dialect/hopper/Ops.h"
#include "passes/shared/Buffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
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

/// The ops that write the registers of `tile`.
static DenseSet<Operation *> writersOf(Value tile) {
  DenseSet<Operation *> writers;
  llvm::SetVector<Value> names;
  names.insert(tile);
  for (size_t i = 0; i < names.size(); ++i) {
    Operation *op = Value(names[i]).getDefiningOp();
    if (op && onlyRenames(op)) {
      names.insert(op->operand_begin(), op->operand_end());
    } else if (op) {
      writers.insert(op);
    } else {
      Operation *loop = Value(names[i]).getParentBlock()->getParentOp();
      writers.insert(loop);
      for (Region &region : loop->getRegions())
        writers.insert(&region.front().back());
    }
  }
  return writers;
}

namespace {

/// Adds waits so that no trip of a loop overwrites the tile A of a product that is still in flight.
/// ptxas does not see this hazard: it reuses the registers, and says nothing.
class OperandGuard {
public:
  explicit OperandGuard(hopper::WgmmaOp product)
      : product(product), writers(writersOf(product.getA())) {}

  void run(Region &body) {
    visit(body, kEnded);
    for (auto [writer, newer] : waits)
      OpBuilder(writer).create<hopper::WgmmaWaitOp>(product.getLoc(), TypeRange(), ValueRange(),
                                                    newer);
  }

private:
  /// The fewest products that may have started after this one while it is still in flight.
  using Newer = uint64_t;
  static constexpr Newer kMostPending = 7, kEnded = kMostPending + 1;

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
      OperandGuard(product).run(getOperation().getBody());
  }
};
} // namespace

} // namespace tilewright
