// Verifiers of the barriers over a team of GPUs.
#include "dialect/hopper/Ops.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::hopper {

using tile::MemoryOrder;

constexpr int64_t kMaxTeamRanks = 256, kMaxTeamBarriers = 1 << 16;

LogicalResult TeamBarrierType::verify(tile::ErrorEmitter emitError, int64_t ranks, TeamGroup,
                                      Transport) {
  if (ranks < 1 || ranks > kMaxTeamRanks)
    return emitError() << "a team has 1 to " << kMaxTeamRanks << " ranks, not " << ranks;
  return success();
}

/// Checks that the threads which use a barrier are those that opened it.
static LogicalResult verifyTeamScope(Operation *op, Value barrier) {
  if (barrier.getParentRegion()->getParentOfType<tile::WarpScope>() ==
      op->getParentOfType<tile::WarpScope>())
    return success();
  InFlightDiagnostic error = op->emitOpError()
                             << "uses a team barrier that was opened outside this role";
  error.attachNote(barrier.getLoc()) << "open and close it in the role instead";
  return error;
}

/// `side` is "producer" or "consumer", and `half` is the order that its fences need.
static LogicalResult verifyTeamProxy(Operation *op, StringRef side, Proxy proxy, MemoryOrder order,
                                     MemoryOrder half) {
  if (proxy == Proxy::Fabric)
    return op->emitOpError() << "cannot fence the fabric proxy: that needs sm_100 and PTX 9.3, "
                                "which this ptxas lacks; use the generic, async or alias proxy";
  if (proxy != Proxy::Generic && order != half && order != MemoryOrder::AcqRel)
    return op->emitOpError() << "names the " << side << "'s proxy " << stringifyEnum(proxy)
                             << ", but with the order " << stringifyEnum(order)
                             << " its fence would order nothing; use " << stringifyEnum(half)
                             << " or acq_rel";
  return success();
}

LogicalResult TeamOpenOp::verify() {
  auto count = int64_t(getBarriers());
  if (count < 1 || count > kMaxTeamBarriers)
    return emitOpError() << "has a team of " << count << " barriers; give it 1 to "
                         << kMaxTeamBarriers;
  if (std::optional<int64_t> index = getConstantIntValue(getIndex());
      index && (*index < 0 || *index >= count))
    return emitOpError() << "opens barrier " << *index << ", but the team has barriers 0 to "
                         << count - 1 << "; choose one of those, or make a team with more";
  return success();
}

LogicalResult TeamArriveOp::verify() {
  if (getOrder() == MemoryOrder::Acquire)
    return emitOpError() << "cannot acquire, as it reads nothing; use release or relaxed";
  return success(succeeded(verifyTeamScope(*this, getBarrier())) &&
                 succeeded(verifyTeamProxy(*this, "producer", getProducer(), getOrder(),
                                           MemoryOrder::Release)));
}

template <typename Op>
static LogicalResult verifyTeamWaiting(Op op) {
  if (failed(verifyTeamScope(op, op.getBarrier())))
    return failure();
  return verifyTeamProxy(op, "consumer", op.getConsumer(), op.getOrder(), MemoryOrder::Acquire);
}

LogicalResult TeamWaitOp::verify() {
  if (getOrder() == MemoryOrder::Release)
    return emitOpError() << "cannot release, as it signals nothing; use acquire or relaxed";
  return verifyTeamWaiting(*this);
}

LogicalResult TeamSyncOp::verify() {
  if (failed(verifyTeamProxy(*this, "producer", getProducer(), getOrder(), MemoryOrder::Release)))
    return failure();
  return verifyTeamWaiting(*this);
}

LogicalResult TeamCloseOp::verify() { return verifyTeamScope(*this, getBarrier()); }

} // namespace tilewright::hopper
