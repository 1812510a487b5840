// Runs a loop's iterations in pairs, and starts both their products first. The second product then
// runs under the arithmetic on the first.
#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"
#include "passes/schedule/overlap/Overlap.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

using namespace mlir;

namespace tilewright::schedule {

/// A pair holds two stages, and the producer needs one more to work on.
constexpr int64_t kLeastStagesForPairs = 3;

/// The loop's only product, if it starts from zero and can start an iteration early; else null.
static hopper::WgmmaOp findEarlyProduct(scf::ForOp loop, Slice &early) {
  SmallVector<hopper::WgmmaOp> products;
  DenseSet<Value> rings;
  bool fits = !writesBuffers(loop) && !contains<hopper::ProduceOp>(loop);
  loop.walk([&](hopper::WgmmaOp product) { products.push_back(product); });
  loop.walk([&](hopper::ConsumeOp consume) {
    fits &= rings.insert(consume.getBarriers()).second && loopAround(consume) == loop &&
            hopper::stagesOf(consume.getBarriers()) >= kLeastStagesForPairs;
  });
  hopper::WgmmaOp product = products.front();
  if (!fits || products.size() > 1 || product->getParentOp() != loop || product.getAcc() ||
      isa<TensorType>(product.getA().getType()))
    return {};
  early.add(waitOf(product));
  auto isMovable = [](Operation *op) {
    return isa<hopper::ConsumeOp, hopper::WgmmaOp, hopper::WgmmaWaitOp>(op) ||
           (isPure(op) && !op->getNumRegions());
  };
  auto isNeeded = [&](Value carried) { return early.contains(carried); };
  bool isFree = llvm::all_of(early.operations(), isMovable) &&
                llvm::none_of(loop.getRegionIterArgs(), isNeeded);
  return isFree ? product : nullptr;
}

/// The number of whole pairs of iterations.
static Value countPairs(scf::ForOp loop, ImplicitLocOpBuilder &b, Value zero, Value one) {
  Value first = loop.getLowerBound(), end = loop.getUpperBound();
  Value reach = b.create<arith::SubIOp>(b.create<arith::SubIOp>(end, first), one);
  Value count = b.create<arith::AddIOp>(b.create<arith::DivUIOp>(reach, loop.getStep()), one);
  Value runs = b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, first, end);
  return b.create<arith::SelectOp>(runs, b.create<arith::ShRUIOp>(count, one), zero);
}

bool pairIterations(scf::ForOp loop) {
  Slice early(loop);
  hopper::WgmmaOp product = findEarlyProduct(loop, early);
  if (!product || !hasRegistersToOverlap(loop, bytesOf(product.getType())))
    return false;
  remark(loop, "loop", "it starts the products of two iterations together");

  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Type type = loop.getStep().getType();
  Value zero = b.create<arith::ConstantOp>(b.getIntegerAttr(type, 0));
  Value one = b.create<arith::ConstantOp>(b.getIntegerAttr(type, 1));
  Value pairs = countPairs(loop, b, zero, one);
  Value stride = b.create<arith::AddIOp>(loop.getStep(), loop.getStep());
  auto startOf = [&](Value pair) -> Value {
    return b.create<arith::AddIOp>(loop.getLowerBound(), b.create<arith::MulIOp>(pair, stride));
  };
  Value rest = startOf(pairs);
  auto paired = b.create<scf::ForOp>(zero, pairs, one, loop.getInitArgs());

  b.setInsertionPointToStart(paired.getBody());
  std::array<IRMapping, 2> iterations;
  Value position = startOf(paired.getInductionVar());
  auto cloneOps = [&](IRMapping &mapping, bool areEarly) {
    for (Operation &op : loop.getBody()->without_terminator())
      if (early.contains(&op) == areEarly)
        b.clone(op, mapping);
  };
  for (IRMapping &mapping : iterations) {
    mapping.map(loop.getInductionVar(), position);
    cloneOps(mapping, /*areEarly=*/true);
    position = b.create<arith::AddIOp>(position, loop.getStep());
  }
  SmallVector<Value> state(paired.getRegionIterArgs());
  for (IRMapping &mapping : iterations) {
    mapping.map(loop.getRegionIterArgs(), state);
    cloneOps(mapping, /*areEarly=*/false);
    state = llvm::map_to_vector(loop.getYieldedValues(),
                                [&](Value next) { return mapping.lookupOrDefault(next); });
  }
  if (!state.empty()) // Without any, the loop has its terminator already.
    b.create<scf::YieldOp>(state);

  // The loop as it was runs an odd last iteration.
  loop.setLowerBound(rest);
  loop.getInitArgsMutable().assign(paired.getResults());
  return true;
}

} // namespace tilewright::schedule
