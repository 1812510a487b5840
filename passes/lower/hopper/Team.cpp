// The rules for barriers over a team of GPUs.
#include "passes/lower/hopper/TeamSession.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tilewright::lower {
namespace team {
namespace {

/// A `team_close` that the barrier can reach through waits, loops and branches, or null.
Operation *closeOf(Value opened) {
  llvm::SetVector<Value> reached;
  reached.insert(opened);
  auto reach = [&](ValueRange values) {
    for (Value value : values)
      if (value.getType() == opened.getType())
        reached.insert(value);
  };
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Operation *user : reached[next].getUsers()) {
      if (isa<hopper::TeamCloseOp>(user))
        return user;
      Operation *carrier = user->hasTrait<OpTrait::IsTerminator>() ? user->getParentOp() : user;
      reach(carrier->getResults());
      for (Region &region : carrier->getRegions())
        reach(region.getArguments());
    }
  }
  return nullptr;
}

/// An op that is sure to open the same barrier again before `close`, or null.
hopper::TeamOpenOp reopening(hopper::TeamOpenOp open, Operation *close) {
  hopper::TeamOpenOp found;
  if (close->getBlock() != open->getBlock())
    return found;
  for (Operation *op = open->getNextNode(); op && op != close; op = op->getNextNode())
    op->walk([&](hopper::TeamOpenOp other) {
      if (other.getSignals() == open.getSignals() && other.getIndex() == open.getIndex() &&
          other.getOpened().getType().getTransport() == open.getOpened().getType().getTransport())
        found = other;
    });
  return found;
}

template <typename Op>
LogicalResult requireProxies(Op op, Lowering &b) {
  for (hopper::Proxy proxy : {op.getProducer(), op.getConsumer()})
    if (proxy != hopper::Proxy::Generic &&
        failed(b.target.require(op, proxy == hopper::Proxy::Fabric ? 100 : 90,
                                "the " + stringifyEnum(proxy) + " proxy")))
      return failure();
  return success();
}

LogicalResult lowerOpen(hopper::TeamOpenOp op, Lowering &b) {
  hopper::TeamBarrierType type = op.getOpened().getType();
  if (type.getTransport() != hopper::Transport::Unicast &&
      failed(b.target.require(op, type.isFabric() ? 100 : 90,
                              "the " + stringifyEnum(type.getTransport()) + " transport")))
    return failure();
  Operation *close = closeOf(op.getOpened());
  if (!close)
    return op.emitOpError() << "opens a barrier that is never closed, so its next user would "
                               "start from a stale epoch; close it after its last wait";
  if (hopper::TeamOpenOp again = reopening(op, close)) {
    InFlightDiagnostic error = again.emitError()
                               << "this barrier is open already, and would start from a stale "
                                  "epoch; use the open one, or choose another index";
    error.attachNote(op.getLoc()) << "it is opened here";
    return error;
  }
  Session session(op, type, b);
  session.open(b.scalar(op.getSignals()), b.scalar(op.getIndex()), int64_t(op.getBarriers()),
               op.getScratch() ? b.buffer(op.getScratch()).offset : Value());
  session.define(op.getOpened(), op.getStatus());
  b.remark(op, "team barrier",
           llvm::json::Object{{"ranks", type.getRanks()},
                              {"group", stringifyEnum(type.getGroup())},
                              {"transport", stringifyEnum(type.getTransport())}});
  return success();
}

LogicalResult lowerPut(hopper::TeamPutOp op, Lowering &b) {
  Session(op, op.getBarrier(), b)
      .put({b.scalar(op.getEndpoint()), b.scalar(op.getOffset()), op.getMultimem()},
           b.sharedPointer(b.buffer(op.getBuffer()).offset), b.scalar(op.getBytes()));
  return success();
}

template <typename Op>
LogicalResult lowerArrive(Op op, Lowering &b) {
  Session(op, op.getBarrier(), b).arrive(op.getOrder(), {op.getProducer(), op.getConsumer()});
  return requireProxies(op, b);
}

template <typename Op>
void emitWait(Op op, Lowering &b, bool again) {
  Session session(op, op.getBarrier(), b);
  session.wait(op.getOrder(), {op.getProducer(), op.getConsumer()},
               {b.scalar(op.getTimeout()), op.getCycles(), op.getMayRetry()}, again);
  session.define(op.getNext(), op.getStatus());
}

LogicalResult lowerWait(hopper::TeamWaitOp op, Lowering &b) {
  emitWait(op, b, op.getAgain());
  return requireProxies(op, b);
}

LogicalResult lowerSync(hopper::TeamSyncOp op, Lowering &b) {
  if (failed(lowerArrive(op, b)))
    return failure();
  emitWait(op, b, /*again=*/false);
  return success();
}

LogicalResult lowerClose(hopper::TeamCloseOp op, Lowering &b) {
  Session(op, op.getBarrier(), b).close();
  return success();
}

} // namespace
} // namespace team

void addTeamRules(Rules &rules) {
  rules.addType(team::Session::parts);
  rules.add(team::lowerOpen);
  rules.add(team::lowerPut);
  rules.add(team::lowerArrive<hopper::TeamArriveOp>);
  rules.add(team::lowerWait);
  rules.add(team::lowerSync);
  rules.add(team::lowerClose);
}

} // namespace tilewright::lower
