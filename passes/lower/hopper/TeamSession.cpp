#include "passes/lower/hopper/TeamSession.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::lower::team {

using arith::CmpIPredicate;
using hopper::Proxy;
using hopper::TeamBarrierType;
using tile::MemoryOrder;

Session::Session(Operation *op, TeamBarrierType type, Lowering &b)
    : b(b), type(type), group(type.getGroup(), b), memory(type, b) {
  op->getParentOfType<tile::WarpScope>().walk([&](Operation *other) {
    auto wait = dyn_cast<hopper::TeamWaitOp>(other);
    auto sync = dyn_cast<hopper::TeamSyncOp>(other);
    mayHavePut |= isa<hopper::TeamPutOp>(other);
    mayBePending |= (wait && wait.getMayRetry()) || (sync && sync.getMayRetry());
  });
}

Session::Session(Operation *op, TypedValue<TeamBarrierType> barrier, Lowering &b)
    : Session(op, barrier.getType(), b) {
  SmallVector<Value> all = b.values(barrier);
  std::tie(memory.signals, memory.index, epoch, status) = std::tie(all[0], all[1], all[2], all[3]);
  if (type.isFabric())
    std::tie(memory.fabric, scratch) = std::tie(all[4], all[5]);
  else
    targets.assign(all.begin() + 4, all.end());
}

SmallVector<Type> Session::parts(TeamBarrierType type) {
  Type pointer = globalPointer(type.getContext()), word = IntegerType::get(type.getContext(), 32);
  SmallVector<Type> all{pointer, word, word, word};
  if (type.isFabric())
    all.append({pointer, word});
  else
    all.append(roundsOf(type), pointer);
  return all;
}

void Session::define(Value barrier, Value statusResult) {
  SmallVector<Value> all{memory.signals, memory.index, epoch, status};
  if (type.isFabric())
    all.append({memory.fabric, scratch});
  all.append(targets);
  b.define(barrier, all);
  b.define(statusResult, ValueRange(status));
}

void Session::open(Value signals, Value chosen, int64_t barriers, Value allScratch) {
  Value exists = b.compare(CmpIPredicate::ult, chosen, b.i32(barriers));
  memory.signals = signals;
  memory.index = b.select(exists, chosen, b.i32(0));
  if (type.isFabric()) {
    memory.fabric = memory.findFabric(barriers);
    scratch = b.binary<arith::AddIOp>(
        allScratch, b.binary<arith::MulIOp>(group.number(), TeamBarrierType::kScratchBytes));
    b.when(group.isFirst(), [&] { sender().open(); });
  }
  // These accesses are weak, so the simulator reports two groups that share an index.
  epoch = memory.load("ld", memory.epoch(), b.i32(0), exists);
  status = memory.load("ld", memory.status(), b.i32(kNoSuchIndex), exists);
  for (int64_t round = 0; !type.isFabric() && round < roundsOf(type); ++round)
    targets.push_back(memory.readTarget(word(round), has(round)));
  if (exists != b.boolean(true))
    b.when(b.both(is(status, kNoSuchIndex), group.isFirst()), [&] { memory.reportIndex(chosen); });
}

void Session::put(const Handle &to, Value source, Value bytes) {
  Value isSound = b.binary<arith::OrIOp>(is(status, kPassed), is(status, kPending));
  Value sends = b.both(b.both(group.isFirst(), isSound), negate(b.isZero(bytes)));
  b.when(b.both(sends, negate(sender().hasFailed(sends))), [&] {
    constexpr int64_t kSignAndRemainder = INT64_MIN | (kFabricUnit - 1);
    Value isValid = b.isZero(b.binary<arith::AndIOp>(to.offset, kSignAndRemainder));
    b.when(isValid, [&] { sender().put(to, source, bytes); });
    b.when(negate(isValid), [&] { sender().fail(); });
  });
}

void Session::arrive(MemoryOrder order, Proxies proxies) {
  if (proxies.producer == Proxy::Async) {
    b.ptx({"cp.async.bulk.commit_group;"});
    b.ptx({"cp.async.bulk.wait_group 0;"});
  }
  fence(proxies.producer);
  // A release is cumulative: it covers what the other threads did before they met the sender.
  group.meet();
  bool releases = order == MemoryOrder::Release || order == MemoryOrder::AcqRel;
  if (type.isFabric())
    return signalThroughFabric(releases, proxies);
  if (releases)
    fenceFabric(b, proxies, "release", targets.empty() ? group.isFirst() : has(0));
  signalDirectly(releases);
}

void Session::signalDirectly(bool releases) {
  auto acts = [&](size_t round) { return b.both(has(int64_t(round)), is(status, kPassed)); };
  if (releases && targets.size() > 1) {
    b.ptx({"fence.acq_rel.sys;", {}, {}, {}, acts(0)});
    releases = false;
  }
  std::string ordered = releases ? ".release.sys" : ".relaxed.sys";
  for (auto [round, target] : llvm::enumerate(targets)) {
    if (type.isMulticast())
      b.ptx({"multimem.red" + ordered + ".global.add.u32 [$0], $1;",
             {},
             {target, b.i32(1)},
             {},
             acts(0)});
    else
      memory.store("st" + ordered, target, goal(), acts(round));
  }
}

void Session::signalThroughFabric(bool releases, Proxies proxies) {
  Sender own = sender();
  b.when(b.both(group.isFirst(), is(status, kPassed)), [&] {
    // The fabric keeps no order, so the data must have landed before the signal leaves.
    if (mayHavePut)
      own.flush();
    if (releases)
      fenceFabric(b, proxies, "release");
    if (!wordsOf(type))
      return;
    b.when(mayHavePut ? negate(own.hasFailed()) : Value(), [&] {
      // A fabric operation is relaxed.
      if (releases)
        b.ptx({"fence.acq_rel.sys;"});
      own.stage(type.isMulticast() ? b.i32(1) : goal());
      if (wordsOf(type) == 1) {
        own.signal(memory.readHandle(b.i32(0)));
      } else {
        auto loop = b.create<scf::ForOp>(b.i32(0), b.i32(wordsOf(type)), b.i32(1));
        loop.getBody()->clear();
        Emitter::Nested nested(b, loop.getBody());
        own.signal(memory.readHandle(loop.getInductionVar()));
        b.create<scf::YieldOp>();
      }
      own.submit();
      own.flush();
    });
  });
}

void Session::close() {
  abandonPending();
  group.meet();
  if (type.isFabric())
    b.when(group.isFirst(), [&] {
      if (mayHavePut)
        sender().flush();
      sender().close();
    });
  if (type.isFabric() && mayHavePut)
    status = b.select(sender().hasFailed(group.isFirst()), b.i32(kFabricFailed), status);
  Value writes = b.both(group.isFirst(), negate(is(status, kNoSuchIndex)));
  memory.store("st", memory.epoch(), epoch, writes);
  memory.store("st", memory.status(), status, b.both(writes, negate(is(status, kPassed))));
  group.meet();
}

void Session::abandonPending() {
  if (!mayBePending)
    return;
  Value isPending = is(status, kPending);
  b.when(b.both(isPending, group.isFirst()),
         [&] { memory.reportFailure(memory.readMailbox(), kTimedOut, {}); });
  status = b.select(isPending, b.i32(kTimedOut), status);
}

void Session::fence(Proxy proxy) {
  if (proxy == Proxy::Async || proxy == Proxy::Alias)
    b.ptx({proxy == Proxy::Async ? "fence.proxy.async.global;" : "fence.proxy.alias;"});
}

Value Session::is(Value number, int64_t constant) {
  return b.compare(CmpIPredicate::eq, number, b.i32(constant));
}

Value Session::negate(Value holds) { return b.binary<arith::XOrIOp>(holds, b.boolean(true)); }

Value Session::goal() {
  return b.binary<arith::AddIOp>(epoch, type.isMulticast() ? type.getRanks() : 1);
}

/// The words that a group writes on arrival. It polls as many.
int64_t Session::wordsOf(TeamBarrierType type) {
  return type.isMulticast() ? 1 : type.getRanks() - 1;
}

int64_t Session::roundsOf(TeamBarrierType type) {
  return llvm::divideCeilSigned(wordsOf(type), sharersOf(type.getGroup()));
}

Value Session::word(int64_t round) {
  return b.binary<arith::AddIOp>(group.position(), round * group.sharers());
}

Value Session::has(int64_t round) {
  int64_t left = std::min(group.sharers(), wordsOf(type) - round * group.sharers());
  return b.compare(CmpIPredicate::ult, group.position(), b.i32(left));
}

} // namespace tilewright::lower::team
