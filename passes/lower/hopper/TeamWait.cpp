// Waiting at a team's barrier: the polls, the timeout and the abort flag.
#include "passes/lower/hopper/TeamSession.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::lower::team {

using arith::CmpIPredicate;

/// Polls before a wait starts its clock. Ranks that run in step need fewer.
constexpr int64_t kQuickPolls = 16;
/// Nanoseconds, or cycles, between two reads of the abort flag. Each crosses the bus to the host.
constexpr int64_t kAbortInterval = 100'000;

/// One wait. Where `polls` is false, it passes at once.
class Session::Waiter {
public:
  Waiter(Session &session, Value polls, bool acquires, const Patience &patience)
      : session(session), b(session.b), group(session.group), memory(session.memory), polls(polls),
        acquires(acquires), patience(patience) {}

  /// Gives the status in the group's first warp.
  Value run() {
    if (!wordsOf(session.type))
      return b.i32(kPassed);
    return passedUnless(pollQuickly(), [&] { return pollPatiently(); });
  }

  /// Joins the group, and gives all of it the status of its first warp.
  Value agree(Value own) {
    if (!group.hasOtherWarps()) {
      group.meet();
      return own;
    }
    return passedUnless(group.anyThread(session.negate(session.is(own, kPassed))), [&] {
      auto ifAny = [&](Status status, Value otherwise) {
        return b.select(group.anyThread(session.is(own, status)), b.i32(status), otherwise);
      };
      Value agreed = ifAny(kAborted, outOfTime());
      return session.type.isFabric() ? ifAny(kFabricFailed, agreed) : agreed;
    });
  }

private:
  Value outOfTime() { return b.i32(patience.mayRetry ? kPending : kTimedOut); }

  /// For each of the thread's words, whether it is short of the goal. The signed difference
  /// survives the wrap, and accepts a peer that has gone on to the next barrier.
  SmallVector<Value> poll() {
    SmallVector<Value> late;
    for (int64_t round = 0; round < roundsOf(session.type); ++round) {
      Value seen = memory.load(acquires ? "ld.acquire.sys" : "ld.relaxed.sys",
                               memory.inbox(session.word(round)), session.goal(),
                               b.both(session.has(round), polls));
      Value lead = b.binary<arith::SubIOp>(seen, session.goal());
      late.push_back(b.compare(CmpIPredicate::slt, lead, b.i32(0)));
    }
    return late;
  }

  Value anyLate(ArrayRef<Value> late) {
    Value any = b.boolean(false);
    for (Value each : late)
      any = b.binary<arith::OrIOp>(any, each);
    return group.anySharer(any);
  }

  /// What one iteration of a loop gives: whether to go on, the next state, and the result if not.
  struct Iteration {
    Value goesOn, state, result;
  };

  Value repeat(Value state, Type result, function_ref<Iteration(Value)> body) {
    auto loop = b.create<scf::WhileOp>(TypeRange{state.getType(), result}, state);
    {
      Emitter::Nested nested(b, &loop.getBefore().emplaceBlock());
      Iteration iteration = body(loop.getBefore().addArgument(state.getType(), b.getLoc()));
      b.create<scf::ConditionOp>(iteration.goesOn, ValueRange{iteration.state, iteration.result});
    }
    Emitter::Nested nested(b, &loop.getAfter().emplaceBlock());
    b.create<scf::YieldOp>(loop.getAfter().addArgument(state.getType(), b.getLoc()));
    loop.getAfter().addArgument(result, b.getLoc());
    return loop.getResult(1);
  }

  Value passedUnless(Value condition, function_ref<Value()> otherStatus) {
    auto branch = b.create<scf::IfOp>(TypeRange(b.getI32Type()), condition, /*addThenBlock=*/true,
                                      /*addElseBlock=*/true);
    for (Block *block : {branch.thenBlock(), branch.elseBlock()}) {
      Emitter::Nested nested(b, block);
      b.create<scf::YieldOp>(block == branch.thenBlock() ? otherStatus() : b.i32(kPassed));
    }
    return branch.getResult(0);
  }

  /// Polls a few times, and gives whether a rank is still late.
  Value pollQuickly() {
    return repeat(b.i32(1), b.getI1Type(), [&](Value count) -> Iteration {
      Value late = anyLate(poll());
      return {b.both(late, b.compare(CmpIPredicate::ult, count, b.i32(kQuickPolls))),
              b.binary<arith::AddIOp>(count, 1), late};
    });
  }

  /// Polls until the ranks have come, the time is up or the host aborts, and gives the status.
  Value pollPatiently() {
    Type i64 = b.getI64Type();
    auto now = [&] {
      return b.ptx(
          {patience.isInCycles ? "mov.u64 $0, %clock64;" : "mov.u64 $0, %globaltimer;", {i64}})[0];
    };
    Value mailbox = memory.readMailbox();
    Value timeout = patience.timeout ? patience.timeout : memory.readTimeout();
    Value start = now();
    return repeat(b.integer(kAbortInterval, i64), b.getI32Type(), [&](Value nextLook) -> Iteration {
      Value elapsed = b.binary<arith::SubIOp>(now(), start);
      // No i64 exceeds the largest, so that timeout never ends.
      Value expired = b.compare(CmpIPredicate::sgt, elapsed, timeout);
      Value looks =
          b.binary<arith::OrIOp>(expired, b.compare(CmpIPredicate::sge, elapsed, nextLook));
      Value flag = memory.readAbort(mailbox, b.both(looks, group.isFirst()));
      SmallVector<Value> late = poll();
      Value verdict = b.select(group.anySharer(expired), outOfTime(), b.i32(kWaiting));
      verdict = b.select(group.anySharer(b.compare(CmpIPredicate::ne, flag, b.i32(0))),
                         b.i32(kAborted), verdict);
      verdict = b.select(anyLate(late), verdict, b.i32(kPassed));
      b.when(b.compare(CmpIPredicate::sgt, verdict, b.i32(kPassed)),
             [&] { report(mailbox, verdict, late); });
      return {session.is(verdict, kWaiting),
              b.select(looks, b.binary<arith::AddIOp>(elapsed, kAbortInterval), nextLook), verdict};
    });
  }

  /// A pending wait leaves only the details, in case it is abandoned.
  void report(Value mailbox, Value verdict, ArrayRef<Value> late) {
    if (!session.type.isMulticast())
      for (auto [round, isLate] : llvm::enumerate(late))
        memory.reportMissing(mailbox, session.word(int64_t(round)), isLate,
                             session.has(int64_t(round)));
    if (group.sharers() > 1)
      b.warpBarrier();
    Value isFinal = patience.mayRetry ? session.is(verdict, kAborted) : Value();
    memory.reportFailure(mailbox, verdict, b.both(group.isFirst(), isFinal));
  }

  Session &session;
  Lowering &b;
  const Group &group;
  const Memory &memory;
  Value polls;
  bool acquires;
  Patience patience;
};

void Session::wait(tile::MemoryOrder order, Proxies proxies, const Patience &patience, bool again) {
  if (!again)
    abandonPending();
  bool acquires = order == tile::MemoryOrder::Acquire || order == tile::MemoryOrder::AcqRel;
  Value isDue = is(status, again ? kPending : kPassed);
  Value isUnsent = type.isFabric()
                       ? group.anySharer(sender().hasFailed(b.both(group.isFirst(), isDue)))
                       : b.boolean(false);
  Waiter waiter(*this, b.both(isDue, negate(isUnsent)), acquires, patience);
  Value agreed = waiter.agree(b.select(isUnsent, b.i32(kFabricFailed), waiter.run()));
  if (acquires)
    fenceFabric(b, proxies, "acquire");
  fence(proxies.consumer);
  epoch = b.select(b.both(isDue, is(agreed, kPassed)), goal(), epoch);
  status = b.select(isDue, agreed, status);
}

} // namespace tilewright::lower::team
