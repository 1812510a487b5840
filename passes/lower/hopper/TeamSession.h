// An open barrier over a team, as one thread holds it. TeamWait.cpp has its waits.
#ifndef TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMSESSION_H
#define TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMSESSION_H

#include "passes/lower/hopper/TeamFabric.h"
#include "passes/lower/hopper/TeamGroup.h"

namespace tilewright::lower::team {

/// When a wait gives up, and what that means.
struct Patience {
  /// An i64; null for the team's.
  Value timeout;
  bool isInCycles = false;
  /// Whether running out of time leaves the barrier pending.
  bool mayRetry = false;
};

class Session {
public:
  /// `op` is the op being lowered.
  Session(Operation *op, hopper::TeamBarrierType type, Lowering &b);
  Session(Operation *op, mlir::TypedValue<hopper::TeamBarrierType> barrier, Lowering &b);

  static SmallVector<Type> parts(hopper::TeamBarrierType type);
  void define(Value barrier, Value statusResult);

  /// `allScratch` is an offset in shared memory; null unless the transport is the fabric's.
  void open(Value signals, Value chosen, int64_t barriers, Value allScratch);
  void put(const Handle &to, Value source, Value bytes);
  void arrive(tile::MemoryOrder order, Proxies proxies);
  /// With `again`, it takes up a wait that is pending.
  void wait(tile::MemoryOrder order, Proxies proxies, const Patience &patience, bool again);
  void close();

private:
  Sender sender() const { return {memory, scratch, b}; }
  void signalDirectly(bool releases);
  void signalThroughFabric(bool releases, Proxies proxies);
  /// Orders a thread's ordinary accesses against those through the async or the alias proxy.
  void fence(hopper::Proxy proxy);

  Value is(Value number, int64_t constant);
  Value negate(Value holds);
  /// The value that ends the next wait.
  Value goal();

  /// Which word is this thread's in a round, and whether it has one.
  Value word(int64_t round);
  Value has(int64_t round);
  static int64_t wordsOf(hopper::TeamBarrierType type);
  static int64_t roundsOf(hopper::TeamBarrierType type);

  /// Makes a pending wait a timeout, for it will not be taken up.
  void abandonPending();
  class Waiter;

  Lowering &b;
  hopper::TeamBarrierType type;
  Group group;
  Memory memory;
  /// Whether the kernel has a put, and a wait that may be retried. Without, their code is left out.
  bool mayHavePut = false, mayBePending = false;
  Value epoch, status;
  /// For the fabric: the group's part of the scratch.
  Value scratch;
  /// Otherwise: for each round, the word at a peer that this thread signals.
  SmallVector<Value> targets;
};

} // namespace tilewright::lower::team

#endif
