// MLIR 19 subtracts the constant bounds of an scf.for in their own type. If that overflows, it
// deletes a loop that should run, or runs one that should not. This pattern gets there first.
#include "dialect/tile/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace tilewright::tile {
namespace {

struct LongLoopToWhile : OpRewritePattern<scf::ForOp> {
  using OpRewritePattern::OpRewritePattern;

  LogicalResult matchAndRewrite(scf::ForOp loop, PatternRewriter &b) const override {
    APInt first, end;
    bool overflows = false;
    if (matchPattern(loop.getLowerBound(), m_ConstantInt(&first)) &&
        matchPattern(loop.getUpperBound(), m_ConstantInt(&end)))
      (void)end.ssub_ov(first, overflows);
    if (!overflows)
      return failure();
    SmallVector<Value> state{loop.getLowerBound()};
    llvm::append_range(state, loop.getInitArgs());
    auto test = [&](OpBuilder &inside, Location loc, ValueRange carried) {
      Value runs = inside.create<arith::CmpIOp>(loc, arith::CmpIPredicate::slt, carried.front(),
                                                loop.getUpperBound());
      inside.create<scf::ConditionOp>(loc, runs, carried);
    };
    auto repeat =
        b.create<scf::WhileOp>(loop.getLoc(), ValueRange(state).getTypes(), state, test, nullptr);
    b.mergeBlocks(loop.getBody(), repeat.getAfterBody(), repeat.getAfterArguments());
    scf::YieldOp yield = repeat.getYieldOp();
    b.setInsertionPoint(yield);
    Value next =
        b.create<arith::AddIOp>(loop.getLoc(), repeat.getAfterArguments().front(), loop.getStep());
    b.modifyOpInPlace(yield, [&] { yield->insertOperands(0, next); });
    b.replaceOp(loop, repeat.getResults().drop_front());
    return success();
  }
};

} // namespace

void TileDialect::getCanonicalizationPatterns(RewritePatternSet &patterns) const {
  if (getContext()->getLoadedDialect<scf::SCFDialect>())
    patterns.add<LongLoopToWhile>(getContext(), /*benefit=*/2);
}

} // namespace tilewright::tile
