// mbarriers, clusters, fences, and scalars in shared memory.
#include "passes/lower/hopper/Leader.h"
#include "passes/lower/tile/Global.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace tilewright::lower {

using hopper::Party;

/// Null, for true, in a scope of one warp.
static Value isFirstWarp(Lowering &b) {
  return b.scope().getScopeWarps() > 1 ? b.isZero(b.warp()) : Value();
}

void byOneLane(Lowering &b, function_ref<void()> body) {
  // Before sm_90 there is no election.
  b.when(b.target.capability < 90 ? b.threadLacks(kWarpSize - 1)
                                  : b.ptx({"elect.sync _|$0, -1;", {b.getI1Type()}}).front(),
         body);
}

void byLeader(Lowering &b, function_ref<void()> body) {
  byFirstWarp(b, [&] { byOneLane(b, body); });
}

void byFirstWarp(Lowering &b, function_ref<void()> body) { b.when(isFirstWarp(b), body); }

Value elementPointer(Lowering &b, Value buffer, Value index) {
  unsigned size = tile::elementBytes(cast<tile::SharedType>(buffer.getType()).getElementType());
  return b.sharedPointer(b.binary<arith::AddIOp>(b.binary<arith::MulIOp>(b.scalar(index), size),
                                                 b.buffer(buffer).offset));
}

/// The leader does all. These instructions take uniform operands, so lanes could only take turns.
static void forEachBarrier(Lowering &b, TypedValue<tile::SharedType> barriers,
                           function_ref<void(Value pointer, bool isUpper)> body) {
  int64_t count = barriers.getType().getShape()[0];
  byLeader(b, [&] {
    for (int64_t index = 0; index < count; ++index)
      body(b.sharedPointer(b.buffer(barriers).offset, index * int64_t(sizeof(uint64_t))),
           index >= count / 2);
  });
}

static LogicalResult lowerBarrierInit(hopper::BarrierInitOp op, Lowering &b) {
  forEachBarrier(b, op.getBarriers(), [&](Value pointer, bool isUpper) {
    uint64_t count = isUpper ? op.getUpperCount().value_or(op.getCount()) : op.getCount();
    b.create<NVVM::MBarrierInitSharedOp>(pointer, b.i32(int64_t(count)), Value());
  });
  return success();
}

static LogicalResult lowerBarrierInval(hopper::BarrierInvalOp op, Lowering &b) {
  forEachBarrier(b, op.getBarriers(),
                 [&](Value pointer, bool) { b.create<NVVM::MBarrierInvalSharedOp>(pointer); });
  return success();
}

/// One thread's arrival, in the block of rank `block`, or its own if that is null.
static void emitArrival(hopper::BarrierArriveOp op, Lowering &b, Value block) {
  Value barrier = elementPointer(b, op.getBarriers(), op.getIndex());
  Value amount = op.getExpect()       ? b.scalar(op.getExpect())
                 : op.getCount() == 1 ? Value()
                                      : b.i32(int64_t(op.getCount()));
  if (block)
    barrier =
        b.ptx({"mapa.shared::cluster.u32 $0, $1, $2;", {b.getI32Type()}, {barrier, block}})[0];
  // The default order is a release to the block. One to the cluster would cost a full fence.
  Ptx code{llvm::formatv("mbarrier.arrive{0}.shared{1}.b64 _, [$0]{2};",
                         op.getExpect() ? ".expect_tx" : "", block ? "::cluster" : "",
                         amount ? ", $1" : ""),
           {},
           {barrier}};
  if (amount)
    code.operands.push_back(amount);
  if (b.target.capability < 90)
    b.create<NVVM::MBarrierArriveSharedOp>(b.getI64Type(), barrier);
  else
    b.ptx(code);
}

static LogicalResult lowerBarrierArrive(hopper::BarrierArriveOp op, Lowering &b) {
  if ((op.getExpect() || op.getBlock() || op.getEverywhere() || op.getCount() != 1) &&
      failed(b.target.require(op, 90, "an arrival with bytes, a count or another block")))
    return failure();
  Party by = op.getBy();
  if (by == Party::Scope)
    b.scopeBarrier();
  else if (by == Party::Warp || (by == Party::Leader && op.getEverywhere()))
    b.warpBarrier();
  Value arrives = by == Party::Scope || by == Party::Leader ? isFirstWarp(b) : Value();
  b.when(arrives, [&] {
    int64_t blocks = hopper::clusterSizeAt(op);
    if (by == Party::Thread && op.getEverywhere()) {
      for (int64_t block = 0; block < blocks; ++block)
        emitArrival(op, b, b.i32(block));
    } else if (by == Party::Thread) {
      emitArrival(op, b, b.scalar(op.getBlock()));
    } else if (op.getEverywhere()) {
      Value lane = b.binary<arith::AndIOp>(b.thread(), kWarpSize - 1);
      b.when(b.compare(arith::CmpIPredicate::ult, lane, b.i32(blocks)),
             [&] { emitArrival(op, b, lane); });
    } else {
      byOneLane(b, [&] { emitArrival(op, b, b.scalar(op.getBlock())); });
    }
  });
  return success();
}

static LogicalResult lowerBarrierExpect(hopper::BarrierExpectOp op, Lowering &b) {
  if (failed(b.target.require(op, 90, "a TMA or bulk copy's byte count")))
    return failure();
  byLeader(b, [&] {
    b.ptx({"mbarrier.expect_tx.shared.b64 [$0], $1;",
           {},
           {elementPointer(b, op.getBarriers(), op.getIndex()), b.scalar(op.getBytes())}});
  });
  return success();
}

static LogicalResult lowerBarrierWait(hopper::BarrierWaitOp op, Lowering &b) {
  // Upstream's loop needs sm_90, and does not tell ptxas that the warp leaves it as one.
  std::string text = "{ .reg .pred over; AGAIN: mbarrier.";
  text += b.target.capability < 90 ? "test" : "try";
  text += "_wait.parity.shared.b64 over, [$0], $1; @!over bra.uni AGAIN; }";
  b.when(op.getLeader() ? isFirstWarp(b) : Value(), [&] {
    b.ptx(
        {text, {}, {elementPointer(b, op.getBarriers(), op.getIndex()), b.scalar(op.getParity())}});
  });
  return success();
}

static LogicalResult lowerFence(hopper::FenceOp op, Lowering &b) {
  constexpr std::array<StringLiteral, 3> kFences = {"fence.proxy.async.shared::cta;",
                                                    "fence.proxy.async.global;",
                                                    "fence.mbarrier_init.release.cluster;"};
  // The op that a shared fence is there for reports a target that is too old, in its own words.
  if (b.target.capability < 90)
    return success();
  StringRef instruction = kFences[unsigned(op.getKind())];
  b.ptx({instruction.str()});
  b.remark(op, "fence", llvm::json::Object{{"instruction", instruction.drop_back()}});
  return success();
}

static LogicalResult lowerClusterRank(hopper::ClusterRankOp op, Lowering &b) {
  b.define(op, ValueRange(hopper::clusterSizeAt(op) == 1
                              ? b.i32(0)
                              : b.pure<NVVM::ClusterId>(b.getI32Type(), {})));
  return success();
}

static LogicalResult lowerClusterArrive(hopper::ClusterArriveOp op, Lowering &b) {
  if (op.getRelaxed())
    b.create<NVVM::ClusterArriveRelaxedOp>(UnitAttr());
  else
    b.create<NVVM::ClusterArriveOp>(UnitAttr());
  return b.target.require(op, 90, "a cluster barrier");
}

static LogicalResult lowerClusterWait(hopper::ClusterWaitOp op, Lowering &b) {
  b.create<NVVM::ClusterWaitOp>(UnitAttr());
  return b.target.require(op, 90, "a cluster barrier");
}

static LogicalResult lowerScalarStore(hopper::ScalarStoreOp op, Lowering &b) {
  Type type = op.getValue().getType();
  SmallVector<Value> words = wordsOf(b, b.elements(op.getValue()), type);
  byLeader(b, [&] {
    storeWords(b, elementPointer(b, op.getBuffer(), op.getIndex()), words,
               tile::elementBytes(type));
  });
  return success();
}

static LogicalResult lowerScalarLoad(hopper::ScalarLoadOp op, Lowering &b) {
  SmallVector<Value> words = loadWords(b, elementPointer(b, op.getBuffer(), op.getIndex()),
                                       tile::elementBytes(op.getType()));
  b.define(op, elementsOfWords(b, words, op.getType(), 1));
  return success();
}

void addMbarrierRules(Rules &rules) {
  rules.add(lowerBarrierInit);
  rules.add(lowerBarrierInval);
  rules.add(lowerBarrierArrive);
  rules.add(lowerBarrierExpect);
  rules.add(lowerBarrierWait);
  rules.add(lowerFence);
  rules.add(lowerClusterRank);
  rules.add(lowerClusterArrive);
  rules.add(lowerClusterWait);
  rules.add(lowerScalarStore);
  rules.add(lowerScalarLoad);
}

} // namespace tilewright::lower
