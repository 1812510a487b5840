// Moves each wait for a product down to the first op that needs it.
#include "passes/analysis/Buffers.h"
#include "passes/schedule/Plain.h"
#include "passes/schedule/overlap/Overlap.h"

using namespace mlir;

namespace tilewright::schedule {
namespace {

class WaitSinker {
public:
  explicit WaitSinker(Block &block) : block(block) {}

  void run() {
    for (auto wait : llvm::make_early_inc_range(block.getOps<hopper::WgmmaWaitOp>()))
      if (auto product = wait->getNumOperands() == 1
                             ? wait->getOperand(0).getDefiningOp<hopper::WgmmaOp>()
                             : nullptr;
          product && product->getBlock() == &block) {
        wait.getResult(0).replaceAllUsesWith(product);
        wait.erase();
      }
    for (Operation &op : llvm::make_early_inc_range(block)) {
      if (auto retire = dyn_cast<hopper::RetireOp>(op); retire && defer(retire))
        continue;
      auto needed = llvm::find_if(llvm::reverse(flights),
                                  [&](const Flight &flight) { return needs(&op, flight); });
      complete(flights.rend() - needed, Block::iterator(&op));
      if (auto product = dyn_cast<hopper::WgmmaOp>(op))
        flights.push_back({product, {}});
    }
    complete(flights.size(), block.end());
  }

private:
  struct Flight {
    hopper::WgmmaOp product;
    /// The releases that must follow its wait.
    SmallVector<hopper::RetireOp, 1> retires;
  };

  bool defer(hopper::RetireOp retire) {
    for (Flight &flight : llvm::reverse(flights))
      if (llvm::is_contained(ringsOf(flight.product), retire.getBarriers())) {
        flight.retires.push_back(retire);
        return true;
      }
    return false;
  }

  /// Whether the sum goes straight on into another product of this block.
  bool isContinued(hopper::WgmmaOp product) const {
    auto next = product->hasOneUse() ? dyn_cast<hopper::WgmmaOp>(*product->user_begin()) : nullptr;
    return next && next->getBlock() == &block && next.getAcc() == product;
  }

  /// Whether `op` makes the tile that the loop carries on in place of the product's A.
  bool replacesOperand(Operation *op, hopper::WgmmaOp product) const {
    auto loop = dyn_cast<scf::ForOp>(block.getParentOp());
    auto carried = dyn_cast<BlockArgument>(product.getA());
    return loop && carried && carried.getOwner() == &block &&
           loop.getTiedLoopYieldedValue(carried)->get().getDefiningOp() == op;
  }

  static bool mayOverwrite(Operation *op, hopper::WgmmaOp product) {
    return llvm::any_of(buffersAccessedBy(op, /*writes=*/true), [&](Value written) {
      return llvm::any_of(buffersAccessedBy(product, /*writes=*/false), [&](Value read) {
        Value one = withoutViews(written), other = withoutViews(read);
        return one == other || !one.getDefiningOp<tile::SharedAllocOp>() ||
               !isa_and_present<tile::SharedAllocOp, hopper::ConsumeOp>(other.getDefiningOp());
      });
    });
  }

  bool needs(Operation *op, const Flight &flight) const {
    constexpr size_t kMostPending = 7;
    hopper::WgmmaOp product = flight.product;
    auto next = dyn_cast<hopper::WgmmaOp>(op);
    if (op->hasTrait<OpTrait::IsTerminator>() || isa<LoopLikeOpInterface>(op) ||
        replacesOperand(op, product) || (next && size_t(flights.end() - &flight) > kMostPending))
      return true;
    if (next && isContinued(product))
      return false;
    auto check = [&](Operation *each) {
      bool usesRing = isa<hopper::ConsumeOp>(each) &&
                      llvm::any_of(flight.retires, [&](hopper::RetireOp retire) {
                        return retire.getBarriers() == each->getOperand(0);
                      });
      bool isNested = each != op && isa_and_present<hopper::HopperDialect>(each->getDialect());
      return llvm::is_contained(each->getOperands(), product.getResult()) || usesRing || isNested ||
                     mayOverwrite(each, product) ||
                     isa<hopper::WgmmaWaitOp, tile::PrintOp, tile::AssertOp, tile::InlinePtxOp>(
                         each)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    };
    return op->walk(check).wasInterrupted();
  }

  /// Whether an earlier product's result has been worked on since the last product or wait.
  bool followsArithmetic(Block::iterator place) const {
    for (Operation &op : llvm::reverse(llvm::make_range(block.begin(), place))) {
      if (isa<hopper::WgmmaOp, hopper::WgmmaWaitOp>(op))
        return false;
      if (op.hasTrait<OpTrait::Elementwise>() && followsProduct(op.getResult(0), &block))
        return true;
    }
    return false;
  }

  /// Waits at `place` for the oldest `count` products.
  void complete(size_t count, Block::iterator place) {
    if (!count)
      return;
    SmallVector<Value> sums;
    for (Flight &flight : MutableArrayRef(flights).take_front(count))
      if (!isContinued(flight.product) ||
          (place != block.end() && !(*flight.product->user_begin())->isBeforeInBlock(&*place)))
        sums.push_back(flight.product);
    OpBuilder b(&block, place);
    if (followsArithmetic(place))
      holdWaitBack(b, flights.front().product.getLoc());
    auto wait =
        b.create<hopper::WgmmaWaitOp>(flights[count - 1].product.getLoc(),
                                      ValueRange(sums).getTypes(), sums, flights.size() - count);
    for (auto [sum, done] : llvm::zip(sums, wait.getResults()))
      sum.replaceAllUsesExcept(done, wait);
    for (Flight &flight : MutableArrayRef(flights).take_front(count))
      for (hopper::RetireOp retire : flight.retires)
        retire->moveBefore(&block, place);
    flights.erase(flights.begin(), flights.begin() + count);
  }

  Block &block;
  /// Oldest first.
  SmallVector<Flight> flights;
};

} // namespace

void sinkWaits(Block &block) { WaitSinker(block).run(); }

} // namespace tilewright::schedule
