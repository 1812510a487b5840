// Moves the filling of rings to a producer role.
#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"
#include "passes/schedule/loads/Lookahead.h"
#include "passes/schedule/loads/Prefetch.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_SPLITROLES
#include "passes/schedule/Passes.h.inc"

namespace schedule {
namespace {

struct Budgets {
  std::optional<int64_t> consumer, producer, entry;
};

/// The producer gets what the consumers are not expected to need.
Budgets shareRegisters(tile::KernelOp kernel, bool producerHasTiles) {
  constexpr int64_t kLeast = 24;
  int64_t groups = kernel.getScopeWarps() / kWarpgroupWarps;
  int64_t blocks =
      blocksWanted(kernel, [&](int64_t bytes) { return sharedBytesWithRings(kernel) <= bytes; });
  Budgets budgets;
  if (blocks > 1)
    budgets.entry = registersAtEntry(blocks * (groups + 1) * kWarpgroupWarps);
  else if (groups == 1)
    return {};
  int64_t pool =
      budgets.entry.value_or(registersAtEntry((groups + 1) * kWarpgroupWarps)) * (groups + 1);
  int64_t least = producerHasTiles && groups <= 2 ? 40 : kLeast, most = producerHasTiles ? 88 : 40;
  int64_t needed = int64_t(llvm::alignTo(registersNeeded(kernel) + (producerHasTiles ? 8 : 32), 8));
  int64_t producer = std::clamp(pool - groups * needed, least, most);
  budgets.consumer = (pool - producer) / groups / 8 * 8;
  budgets.producer = pool - groups * *budgets.consumer;
  return budgets;
}

void splitRoles(tile::KernelOp kernel, ArrayRef<hopper::ProduceOp> fills, const Slice &slice) {
  Block &body = kernel.getBody().front();
  Operation *first = firstAfterSetup(kernel);
  bool hasTiles = llvm::any_of(slice.operations(), [&](Operation *op) {
    return llvm::any_of(op->getResults(), [&](Value result) {
      return isa<TensorType>(result.getType()) && slice.contains(result);
    });
  });
  Budgets budgets = shareRegisters(kernel, hasTiles);
  int64_t warps = kernel.getScopeWarps();

  ImplicitLocOpBuilder b(kernel.getLoc(), first);
  auto roles = b.create<hopper::RolesOp>();
  b.setInsertionPointToStart(&roles.getRegion().emplaceBlock());
  auto addRole = [&](StringRef name, int64_t count, std::optional<int64_t> registers) {
    auto role = b.create<hopper::RoleOp>(
        name, count, 1, registers ? b.getI64IntegerAttr(*registers) : nullptr, nullptr);
    return &role.getRegion().emplaceBlock();
  };
  Block *consumer = addRole("consumer", warps, budgets.consumer);
  Block *producer = addRole("producer", hasTiles ? kWarpgroupWarps : 1, budgets.producer);
  consumer->getOperations().splice(consumer->end(), body.getOperations(), Block::iterator(first),
                                   std::prev(body.end()));
  IRMapping mapping;
  b.setInsertionPointToStart(producer);
  slice.clone(*consumer, b, mapping);
  for (hopper::ProduceOp fill : fills)
    fill.erase();
  kernel.setNumWarps(warps + kWarpgroupWarps);
  kernel.setMaxRegisters(budgets.entry);
}

LogicalResult moveToProducer(tile::KernelOp kernel) {
  SmallVector<hopper::ProduceOp> fills;
  Slice slice(kernel);
  kernel.walk([&](hopper::ProduceOp produce) {
    if (!produce.getAnytime())
      return;
    fills.push_back(produce);
    slice.add(produce);
    produce.setAnytime(false);
  });
  if (fills.empty())
    return success();
  if (contains<hopper::RolesOp>(kernel) || !llvm::is_contained({4, 8, 16}, kernel.getScopeWarps()))
    return fills.front().emitOpError()
           << "is marked anytime, but only a kernel of 4, 8 or 16 warps "
              "and no roles can get a producer; mark it early";
  for (Operation &op : kernel.getBody().front())
    if (isRepeatableWait(&op))
      slice.add(&op);
  if (failed(checkRepeatable(slice)))
    return failure();
  splitRoles(kernel, fills, slice);
  return success();
}

} // namespace
} // namespace schedule

namespace {
struct SplitRoles : impl::SplitRolesBase<SplitRoles> {
  void runOnOperation() override {
    if (!schedule::contains<hopper::ProduceOp>(getOperation()))
      return;
    if (failed(schedule::prefetchInLoops(getOperation())) ||
        failed(schedule::moveToProducer(getOperation())))
      return signalPassFailure();
    schedule::removeDeadCode(getOperation());
  }
};
} // namespace

} // namespace tilewright
