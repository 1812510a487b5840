// Barriers over a team of GPUs. LLVM 19 has no ordering at system scope, so accesses are inline
// PTX.
//
// The host fills the memory; python/tilewright/distributed/_memory.py has the same layout.
//
//   A rank's signals, in symmetric memory:
//     header, u64       the mailbox's address, the team's timeout, the multicast address of the
//                       signals, then the address of each peer's signals
//     a barrier, u32    unicast epoch, multimem epoch, status, multimem count, an inbox a peer
//   A rank's mailbox, in host memory, u32:
//     header            abort flag, whether anything failed, whether an index was bad, that index
//     a barrier         status, then whether each peer was missing
//
// Peer `i` of rank `r` is rank `(r + 1 + i) % ranks`, so a kernel need not know its own rank.
#include "dialect/hopper/Ops.h"
#include "passes/lower/hopper/TeamGroup.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::lower {
namespace team {
namespace {

using arith::CmpIPredicate;
using hopper::Proxy;
using hopper::TeamBarrierType;
using tile::MemoryOrder;

// Offsets in bytes. The header and each barrier have cache lines of their own.
constexpr int64_t kLine = 128, kWord = 4, kAddress = 8;
constexpr int64_t kMailbox = 0, kTimeout = 8, kMulticast = 16, kPeers = 24;
constexpr int64_t kUnicastEpoch = 0, kMultimemEpoch = 4, kStatus = 8, kCount = 12, kInboxes = 16;
constexpr int64_t kAbort = 0, kHasFailed = 4, kHasBadIndex = 8, kBadIndex = 12, kReports = 16;

constexpr int64_t kWaiting = -1, kPassed = 0, kTimedOut = 1, kAborted = 2, kNoSuchIndex = 3;

/// Polls before a wait starts its clock. Ranks that run in step need fewer.
constexpr int64_t kQuickPolls = 16;
/// Nanoseconds between two reads of the abort flag, each of which crosses the bus to the host.
constexpr int64_t kAbortInterval = 100'000;

bool isMultimem(TeamBarrierType type) { return type.getTransport() == hopper::Transport::Multimem; }

/// The words that a group writes on arrival. It polls as many.
int64_t wordsOf(TeamBarrierType type) { return isMultimem(type) ? 1 : type.getRanks() - 1; }

int64_t roundsOf(TeamBarrierType type) {
  return llvm::divideCeilSigned(wordsOf(type), sharersOf(type.getGroup()));
}

Type globalPointer(MLIRContext *context) { return LLVM::LLVMPointerType::get(context, 1); }

/// An open barrier, as one thread holds it.
class Session {
public:
  Session(TeamBarrierType type, Lowering &b) : b(b), type(type), group(type.getGroup(), b) {}

  Session(TypedValue<TeamBarrierType> barrier, Lowering &b) : Session(barrier.getType(), b) {
    SmallVector<Value> all = b.values(barrier);
    std::tie(signals, index, epoch, status) = std::tuple(all[0], all[1], all[2], all[3]);
    targets.assign(all.begin() + 4, all.end());
  }

  static SmallVector<Type> parts(TeamBarrierType type) {
    Type pointer = globalPointer(type.getContext()), word = IntegerType::get(type.getContext(), 32);
    SmallVector<Type> all{pointer, word, word, word};
    all.append(roundsOf(type), pointer);
    return all;
  }

  void define(Value barrier, Value statusResult) {
    SmallVector<Value> all{signals, index, epoch, status};
    all.append(targets);
    b.define(barrier, all);
    b.define(statusResult, ValueRange(status));
  }

  void open(Value given, Value chosen, int64_t barriers) {
    signals = given;
    Value exists = b.compare(CmpIPredicate::ult, chosen, b.i32(barriers));
    index = b.select(exists, chosen, b.i32(0));
    // These accesses are weak, so the simulator reports two groups that share an index.
    epoch = load("ld", field(epochField()), b.i32(0), exists);
    status = load("ld", field(kStatus), b.i32(kNoSuchIndex), exists);
    for (int64_t round = 0; round < roundsOf(type); ++round)
      targets.push_back(findTarget(round));
    if (exists == b.boolean(true))
      return;
    b.when(b.both(is(status, kNoSuchIndex), group.isFirst()), [&] {
      Value mailbox = readMailbox();
      store("st.relaxed.sys", b.advance(mailbox, kBadIndex), chosen, {});
      store("st.release.sys", b.advance(mailbox, kHasBadIndex), b.i32(1), {});
      store("st.release.sys", b.advance(mailbox, kHasFailed), b.i32(1), {});
    });
  }

  void arrive(MemoryOrder order, Proxy producer) {
    if (producer == Proxy::Async) {
      b.ptx({"cp.async.bulk.commit_group;"});
      b.ptx({"cp.async.bulk.wait_group 0;"});
    }
    fence(producer);
    // A release is cumulative: it covers what the other threads did before they met the sender.
    group.meet();
    bool releases = order == MemoryOrder::Release || order == MemoryOrder::AcqRel;
    if (releases && targets.size() > 1) {
      b.ptx({"fence.acq_rel.sys;", {}, {}, {}, acts(0)});
      releases = false;
    }
    std::string ordered = releases ? ".release.sys" : ".relaxed.sys";
    for (auto [round, target] : llvm::enumerate(targets)) {
      if (isMultimem(type))
        b.ptx({"multimem.red" + ordered + ".global.add.u32 [$0], $1;",
               {},
               {target, b.i32(1)},
               {},
               acts(0)});
      else
        store("st" + ordered, target, goal(), acts(int64_t(round)));
    }
  }

  void wait(MemoryOrder order, Proxy consumer, Value timeout) {
    bool acquires = order == MemoryOrder::Acquire || order == MemoryOrder::AcqRel;
    pollOpcode = acquires ? "ld.acquire.sys" : "ld.relaxed.sys";
    Value own = targets.empty()
                    ? b.i32(kPassed)
                    : passedUnless(pollQuickly(), [&] { return pollPatiently(timeout); });
    Value agreed = agree(own);
    fence(consumer);
    status = b.select(is(status, kPassed), agreed, status);
    epoch = b.select(is(status, kPassed), goal(), epoch);
  }

  void close() {
    group.meet();
    Value writes =
        b.both(group.isFirst(), b.compare(CmpIPredicate::ne, status, b.i32(kNoSuchIndex)));
    store("st", field(epochField()), epoch, writes);
    store("st", field(kStatus), status,
          b.both(writes, b.compare(CmpIPredicate::ne, status, b.i32(kPassed))));
    group.meet();
  }

private:
  // Memory.

  Value load(StringRef opcode, Value pointer, Value otherwise, Value predicate) {
    Type result = otherwise.getType();
    Ptx code{llvm::formatv("{0}.global.u{1} $0, [$1];", opcode, result.isInteger(32) ? 32 : 64),
             {result},
             {pointer},
             {otherwise},
             predicate};
    return b.ptx(code).front();
  }

  void store(const Twine &opcode, Value pointer, Value word, Value predicate) {
    b.ptx({(opcode + ".global.u32 [$0], $1;").str(), {}, {pointer, word}, {}, predicate});
  }

  Value readAddress(Value pointer, Value predicate) {
    return load("ld", pointer, b.zero(globalPointer(b.getContext())), predicate);
  }

  Value readMailbox() { return readAddress(b.advance(signals, kMailbox), {}); }

  /// Element `number` of an array that starts at `pointer`.
  Value step(Value pointer, Value number, int64_t bytes) {
    return b.advance(pointer, b.binary<arith::MulIOp>(number, bytes));
  }

  /// A field of this barrier, in the signals at `base`: by default this rank's.
  Value field(int64_t offset, Value base = {}) {
    int64_t peers = type.getRanks() - 1;
    auto header = int64_t(llvm::alignTo(kPeers + kAddress * peers, kLine));
    auto stride = int64_t(llvm::alignTo(kInboxes + kWord * peers, kLine));
    return b.advance(step(base ? base : signals, index, stride), header + offset);
  }

  int64_t epochField() const { return isMultimem(type) ? kMultimemEpoch : kUnicastEpoch; }

  /// The word that this thread signals in a round.
  Value findTarget(int64_t round) {
    if (isMultimem(type))
      return field(kCount, readAddress(b.advance(signals, kMulticast), {}));
    Value peer = readAddress(step(b.advance(signals, kPeers), word(round), kAddress), has(round));
    // To its peer `i`, a rank is peer `ranks - 2 - i`.
    Value inbox = b.binary<arith::SubIOp>(b.i32(type.getRanks() - 2), word(round));
    return step(field(kInboxes, peer), inbox, kWord);
  }

  void fence(Proxy proxy) {
    if (proxy != Proxy::Generic)
      b.ptx({proxy == Proxy::Async ? "fence.proxy.async.global;" : "fence.proxy.alias;"});
  }

  // Sharing the work.

  Value is(Value number, int64_t constant) {
    return b.compare(CmpIPredicate::eq, number, b.i32(constant));
  }

  /// Which word is this thread's in a round, whether it has one, and whether it then uses it.
  Value word(int64_t round) {
    return b.binary<arith::AddIOp>(group.position(), round * group.sharers());
  }
  Value has(int64_t round) {
    int64_t left = std::min(group.sharers(), wordsOf(type) - round * group.sharers());
    return b.compare(CmpIPredicate::ult, group.position(), b.i32(left));
  }
  Value acts(int64_t round) { return b.both(has(round), is(status, kPassed)); }

  /// Joins the group, and gives all of it the status of its first warp.
  Value agree(Value own) {
    if (!group.hasOtherWarps()) {
      group.meet();
      return own;
    }
    return passedUnless(group.anyThread(b.compare(CmpIPredicate::ne, own, b.i32(kPassed))), [&] {
      return b.select(group.anyThread(is(own, kAborted)), b.i32(kAborted), b.i32(kTimedOut));
    });
  }

  // Waiting.

  /// The value that ends the next wait.
  Value goal() { return b.binary<arith::AddIOp>(epoch, isMultimem(type) ? type.getRanks() : 1); }

  /// For each of the thread's words, whether it is short of the goal. The signed difference
  /// survives the wrap, and accepts a peer that has gone on to the next barrier.
  SmallVector<Value> poll() {
    SmallVector<Value> late;
    for (int64_t round = 0; round < roundsOf(type); ++round) {
      Value place = isMultimem(type) ? field(kCount) : step(field(kInboxes), word(round), kWord);
      Value lead = b.binary<arith::SubIOp>(load(pollOpcode, place, goal(), acts(round)), goal());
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
  Value pollPatiently(Value timeout) {
    Type i64 = b.getI64Type();
    auto now = [&] { return b.ptx({"mov.u64 $0, %globaltimer;", {i64}}).front(); };
    Value mailbox = readMailbox();
    if (!timeout)
      timeout = load("ld", b.advance(signals, kTimeout), b.zero(i64), {});
    Value start = now();
    return repeat(b.integer(kAbortInterval, i64), b.getI32Type(), [&](Value nextLook) -> Iteration {
      Value elapsed = b.binary<arith::SubIOp>(now(), start);
      Value expired = b.compare(CmpIPredicate::sge, elapsed, timeout);
      Value looks =
          b.binary<arith::OrIOp>(expired, b.compare(CmpIPredicate::sge, elapsed, nextLook));
      Value flag = load("ld.relaxed.sys", b.advance(mailbox, kAbort), b.i32(0),
                        b.both(looks, group.isFirst()));
      SmallVector<Value> late = poll();
      Value verdict = b.select(group.anySharer(expired), b.i32(kTimedOut), b.i32(kWaiting));
      verdict = b.select(group.anySharer(b.compare(CmpIPredicate::ne, flag, b.i32(0))),
                         b.i32(kAborted), verdict);
      verdict = b.select(anyLate(late), verdict, b.i32(kPassed));
      b.when(b.compare(CmpIPredicate::sgt, verdict, b.i32(kPassed)),
             [&] { report(mailbox, verdict, late); });
      return {is(verdict, kWaiting),
              b.select(looks, b.binary<arith::AddIOp>(elapsed, kAbortInterval), nextLook), verdict};
    });
  }

  /// Tells the host of a failure. It may be looking, so the details go first.
  void report(Value mailbox, Value verdict, ArrayRef<Value> late) {
    Value entry = step(b.advance(mailbox, kReports), index, kWord * type.getRanks());
    if (!isMultimem(type))
      for (auto [round, isLate] : llvm::enumerate(late))
        store("st.relaxed.sys", step(b.advance(entry, kWord), word(int64_t(round)), kWord),
              b.i32(1), isLate);
    if (group.sharers() > 1)
      b.warpBarrier();
    store("st.release.sys", entry, verdict, group.isFirst());
    store("st.release.sys", b.advance(mailbox, kHasFailed), b.i32(1), group.isFirst());
  }

  Lowering &b;
  TeamBarrierType type;
  Group group;
  Value signals, index, epoch, status;
  /// For each round, the word at a peer that this thread signals.
  SmallVector<Value> targets;
  StringRef pollOpcode;
};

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
          isMultimem(other.getOpened().getType()) == isMultimem(open.getOpened().getType()))
        found = other;
    });
  return found;
}

LogicalResult requireProxy(Operation *op, Proxy proxy, Lowering &b) {
  if (proxy == Proxy::Generic)
    return success();
  return b.target.require(op, 90, "the " + stringifyEnum(proxy) + " proxy");
}

LogicalResult lowerOpen(hopper::TeamOpenOp op, Lowering &b) {
  TeamBarrierType type = op.getOpened().getType();
  if (isMultimem(type) && failed(b.target.require(op, 90, "the multimem transport")))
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
  Session session(type, b);
  session.open(b.scalar(op.getSignals()), b.scalar(op.getIndex()), int64_t(op.getBarriers()));
  session.define(op.getOpened(), op.getStatus());
  b.remark(op, "team barrier",
           llvm::json::Object{{"ranks", type.getRanks()},
                              {"group", stringifyEnum(type.getGroup())},
                              {"transport", stringifyEnum(type.getTransport())}});
  return success();
}

template <typename Op>
LogicalResult lowerArrive(Op op, Lowering &b) {
  Session(op.getBarrier(), b).arrive(op.getOrder(), op.getProducer());
  return requireProxy(op, op.getProducer(), b);
}

template <typename Op>
LogicalResult lowerWait(Op op, Lowering &b) {
  Session session(op.getBarrier(), b);
  session.wait(op.getOrder(), op.getConsumer(), b.scalar(op.getTimeout()));
  session.define(op.getNext(), op.getStatus());
  return requireProxy(op, op.getConsumer(), b);
}

LogicalResult lowerSync(hopper::TeamSyncOp op, Lowering &b) {
  return failed(lowerArrive(op, b)) ? failure() : lowerWait(op, b);
}

LogicalResult lowerClose(hopper::TeamCloseOp op, Lowering &b) {
  Session(op.getBarrier(), b).close();
  return success();
}

} // namespace
} // namespace team

void addTeamRules(Rules &rules) {
  rules.addType(team::Session::parts);
  rules.add(team::lowerOpen);
  rules.add(team::lowerArrive<hopper::TeamArriveOp>);
  rules.add(team::lowerWait<hopper::TeamWaitOp>);
  rules.add(team::lowerSync);
  rules.add(team::lowerClose);
}

} // namespace tilewright::lower
