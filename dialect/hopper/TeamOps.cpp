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
  if (proxy != Proxy::Generic && order != half && order != MemoryOrder::AcqRel)
    return op->emitOpError() << "names the " << side << "'s proxy " << stringifyEnum(proxy)
                             << ", but with the order " << stringifyEnum(order)
                             << " its fence would order nothing; use " << stringifyEnum(half)
                             << " or acq_rel";
  return success();
}

/// An arrival, or a wait, has the same half of the order for both proxies.
template <typename Op>
static LogicalResult verifyTeamPair(Op op, MemoryOrder half) {
  return failure(failed(verifyTeamProxy(op, "producer", op.getProducer(), op.getOrder(), half)) ||
                 failed(verifyTeamProxy(op, "consumer", op.getConsumer(), op.getOrder(), half)));
}

static LogicalResult verifyTeamScratch(TeamOpenOp op) {
  TeamBarrierType type = op.getOpened().getType();
  if (type.isFabric() != bool(op.getScratch()))
    return op.emitOpError() << "has the transport " << stringifyEnum(type.getTransport())
                            << (type.isFabric()
                                    ? ", which sends from shared memory; give it scratch"
                                    : ", which uses no scratch; leave that out");
  auto scope = op->getParentOfType<tile::WarpScope>();
  if (!type.isFabric() || !scope)
    return success();
  auto alloc = op.getScratch().getDefiningOp<tile::SharedAllocOp>();
  if (!alloc || alloc->getParentOfType<tile::WarpScope>() != scope)
    return op.emitOpError() << "needs scratch of its own; allocate it beside this op";
  int64_t groups = type.getGroup() == TeamGroup::Scope  ? 1
                   : type.getGroup() == TeamGroup::Warp ? scope.getScopeWarps()
                                                        : scope.getScopeWarps() * kWarpSize;
  int64_t needed = groups * TeamBarrierType::kScratchBytes / int64_t(sizeof(int64_t));
  if (int64_t given = alloc.getType().getShape()[0]; given < needed)
    return op.emitOpError() << "has scratch of " << given << " elements; give it " << needed;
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
  return verifyTeamScratch(*this);
}

LogicalResult TeamPutOp::verify() {
  TeamBarrierType type = getBarrier().getType();
  if (!type.isFabric())
    return emitOpError() << "sends through the fabric, but the barrier's transport is "
                         << stringifyEnum(type.getTransport())
                         << "; open it with fabric or fabric_multimem";
  if (type.getGroup() != TeamGroup::Scope)
    return emitOpError() << "sends a buffer that all threads share, but the barrier's group is a "
                         << stringifyEnum(type.getGroup()) << "; open it for the block or the role";
  if (std::optional<int64_t> offset = getConstantIntValue(getOffset());
      offset && (*offset < 0 || *offset % 16))
    return emitOpError() << "writes at byte " << *offset << "; choose a multiple of 16, from 0";
  return failure(failed(verifyTeamScope(*this, getBarrier())) ||
                 failed(verifyConsecutive(*this, getBuffer().getType(), getBytes())));
}

LogicalResult TeamArriveOp::verify() {
  if (getOrder() == MemoryOrder::Acquire)
    return emitOpError() << "cannot acquire, as it reads nothing; use release or relaxed";
  return success(succeeded(verifyTeamScope(*this, getBarrier())) &&
                 succeeded(verifyTeamPair(*this, MemoryOrder::Release)));
}

template <typename Op>
static LogicalResult verifyTeamWaiting(Op op) {
  if (op.getCycles() && !op.getTimeout())
    return op.emitOpError() << "counts cycles, but the team's timeout is in nanoseconds; give it a "
                               "timeout of its own";
  return verifyTeamScope(op, op.getBarrier());
}

LogicalResult TeamWaitOp::verify() {
  if (getOrder() == MemoryOrder::Release)
    return emitOpError() << "cannot release, as it signals nothing; use acquire or relaxed";
  return failure(failed(verifyTeamWaiting(*this)) ||
                 failed(verifyTeamPair(*this, MemoryOrder::Acquire)));
}

LogicalResult TeamSyncOp::verify() {
  auto verifySide = [&](StringRef side, Proxy proxy, MemoryOrder half) {
    // The fabric proxy has a fence in each half.
    return proxy == Proxy::Fabric && getOrder() != MemoryOrder::Relaxed
               ? success()
               : verifyTeamProxy(*this, side, proxy, getOrder(), half);
  };
  return failure(failed(verifySide("producer", getProducer(), MemoryOrder::Release)) ||
                 failed(verifyTeamWaiting(*this)) ||
                 failed(verifySide("consumer", getConsumer(), MemoryOrder::Acquire)));
}

LogicalResult TeamCloseOp::verify() { return verifyTeamScope(*this, getBarrier()); }

} // namespace tilewright::hopper
