// Keeps the products of a loop that only accumulates in flight across its back edge.
#include "passes/analysis/ControlFlow.h"
#include "passes/schedule/Plain.h"
#include "passes/schedule/overlap/Overlap.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

using namespace mlir;

namespace tilewright::schedule {

/// Whether the product's buffers stay as they are until the next iteration has started its own.
static bool operandsLast(hopper::WgmmaOp product, Operation *loop) {
  return llvm::all_of(ValueRange{product.getA(), product.getB()}, [&](Value operand) {
    Value root = withoutViews(operand);
    auto consume = root.getDefiningOp<hopper::ConsumeOp>();
    // Stages are released oldest first, so a release in another branch would give this one away.
    auto isElsewhere = [&](Operation *user) {
      return isa<hopper::RetireOp>(user) && loop->isAncestor(user) &&
             user->getBlock() != product->getBlock();
    };
    if (consume && consume->getBlock() == product->getBlock())
      return hopper::stagesOf(consume.getBarriers()) > 1 &&
             llvm::none_of(consume.getBarriers().getUsers(), isElsewhere);
    return !loop->isAncestor(root.getParentBlock()->getParentOp());
  });
}

/// All names of the products' sums within the loop and at its end; none if anything else there
/// reads or replaces a sum.
static llvm::SetVector<Value> findSums(Operation *loop, ArrayRef<hopper::WgmmaOp> products) {
  llvm::SetVector<Value> sums;
  for (hopper::WgmmaOp product : products)
    sums.insert(waitOf(product).getResult(0));
  for (size_t i = 0; i < sums.size(); ++i)
    for (OpOperand &use : sums[i].getUses()) {
      Operation *user = use.getOwner();
      auto product = dyn_cast<hopper::WgmmaOp>(user);
      if (!loop->isProperAncestor(user) || (product && product.getA() != use.get()))
        continue;
      if (!isa<scf::YieldOp, scf::ConditionOp>(user))
        return {};
      sums.set_union(successorsOf(use));
    }
  bool isClosed = llvm::all_of(products, [&](hopper::WgmmaOp product) {
    return product.getAcc() && sums.contains(product.getAcc());
  });
  loop->walk([&](Operation *op) {
    if (op == loop || !isa<scf::SCFDialect>(op->getDialect()))
      return;
    for (OpOperand &use : op->getOpOperands())
      if (isa<TensorType>(use.get().getType()) && !sums.contains(use.get()))
        isClosed &= !sums.contains(successorsOf(use).front());
  });
  return isClosed ? sums : llvm::SetVector<Value>();
}

/// Moves the scalar arithmetic that only later ops need behind `loop`. It then runs under the last
/// products, and does not delay the first.
static void sinkScalarsPast(Operation *loop) {
  auto isLater = [&](Operation *user) {
    return loop->isBeforeInBlock(loop->getBlock()->findAncestorOpInBlock(*user));
  };
  for (Operation *next = loop->getPrevNode(), *op; (op = next);) {
    next = op->getPrevNode();
    if (isa<arith::ArithDialect>(op->getDialect()) && op->getNumOperands() &&
        !isa<TensorType>(op->getResultTypes()[0]) && llvm::all_of(op->getUsers(), isLater))
      op->moveAfter(loop);
  }
}

/// Whether `op` may run while these sums are in flight, as the load of a bias may.
static bool canRunUnder(Operation *op, const llvm::SetVector<Value> &sums) {
  return (isPure(op) || isa<tile::LoadOp>(op)) && !op->getNumRegions() &&
         !op->hasTrait<OpTrait::IsTerminator>() &&
         llvm::none_of(op->getOperands(), [&](Value operand) { return sums.contains(operand); });
}

bool accumulateInFlight(Operation *loop) {
  constexpr int64_t kMostPending = 7;
  SmallVector<hopper::WgmmaOp> products;
  loop->walk([&](hopper::WgmmaOp product) { products.push_back(product); });
  Block *block = products.front()->getBlock();
  if (writesBuffers(loop) || !llvm::all_of(products, [&](hopper::WgmmaOp product) {
        return product->getBlock() == block && operandsLast(product, loop);
      }))
    return false;
  llvm::SetVector<Value> sums = findSums(loop, products), rings;
  if (sums.empty())
    return false;
  auto results = llvm::to_vector_of<Value>(
      llvm::make_filter_range(loop->getResults(), [&](Value each) { return sums.contains(each); }));
  for (hopper::WgmmaOp product : products) {
    hopper::WgmmaWaitOp wait = waitOf(product);
    wait.getResult(0).replaceAllUsesWith(product);
    wait.erase();
    rings.set_union(ringsOf(product));
  }

  // A ring's last stage is free once only the products that started after its own are in flight.
  llvm::SetVector<Value> late;
  for (auto retire : block->getOps<hopper::RetireOp>()) {
    if (!rings.contains(retire.getBarriers()))
      continue;
    int64_t newer = 0;
    Operation *op = retire;
    do {
      op = op->getPrevNode() ? op->getPrevNode() : &block->back();
      newer += isa<hopper::WgmmaOp>(op);
    } while (!isa<hopper::RetireOp>(op) || op->getOperand(0) != retire.getBarriers());
    OpBuilder(retire).create<hopper::WgmmaWaitOp>(products.back().getLoc(), TypeRange(),
                                                  ValueRange(), std::min(newer, kMostPending));
    retire.setKeep(1);
    late.insert(retire.getBarriers());
  }
  ImplicitLocOpBuilder b(loop->getLoc(), loop->getContext());
  sinkScalarsPast(loop);
  Operation *place = loop->getNextNode();
  while (canRunUnder(place, sums))
    place = place->getNextNode();
  b.setInsertionPoint(place);
  if (place != loop->getNextNode())
    holdWaitBack(b, loop->getLoc());
  auto wait = b.create<hopper::WgmmaWaitOp>(ValueRange(results).getTypes(), results, 0);
  for (auto [sum, done] : llvm::zip(results, wait.getResults()))
    sum.replaceAllUsesExcept(done, wait);
  for (Value barriers : late)
    b.create<hopper::RetireOp>(barriers, b.getI64IntegerAttr(0));
  remark(loop, "loop", "its products stay in flight into the next iteration");
  return true;
}

} // namespace tilewright::schedule
