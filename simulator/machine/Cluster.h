// A cluster of blocks: the unit that becomes resident, and the reach of one set of clocks.
#pragma once

#include "machine/Block.h"
#include "machine/sync/Fences.h"
#include "machine/sync/Maps.h"

namespace sim {

class ClusterBarrier {
public:
  explicit ClusterBarrier(Cluster &cluster);
  void arrive(const Lanes &x, bool releases);
  void wait(const Lanes &x);
  /// Exited threads are waited for no longer.
  void leave(const Lanes &x);
  /// How many completions there had been when the thread's last wait ended.
  i64 completionsSeen(int thread) const { return seen.empty() ? 0 : seen[thread]; }

private:
  void settle(Block &current);

  Cluster &cluster;
  std::vector<Threads> arrived, toWait; ///< By block.
  std::vector<Tick> arrivalTicks;
  std::vector<i64> seen;
  i64 completions = 0;
  int lastArrival = 0;
  Vector vector, released; ///< A relaxed arrival orders no memory, so it adds nothing.
  std::vector<std::pair<Block *, Waiting>> waits;
};

class Cluster {
public:
  Cluster(Launch &launch, i64 index);

  bool hasEnded() const;
  Value describe() const;
  /// Runs until every thread has exited, waits, or has given way to the other clusters.
  void runRound();
  /// Reports a never-written value, unless this round shows that its read raced with a write to
  /// come.
  void suspect(Fault fault);
  void leave(const Lanes &x);

  Launch &launch;
  const i64 index;
  const int serial;
  std::unique_ptr<History> history;
  Clocks clocks;
  Fences fences;
  Maps maps;
  Updates updates;
  ClusterBarrier barrier;
  std::vector<std::unique_ptr<Block>> blocks;
  /// By thread and mask, then by block: what each has asked to multicast, until the others have
  /// too.
  std::map<std::pair<int, i64>, std::map<int, std::deque<std::vector<i64>>>> multicasts;
  bool spins = false;        ///< In this round, a thread polled and saw no change.
  bool waitsOutside = false; ///< And what it polled is in global memory.
  int roundsWaited = 0;
  std::set<int> blindReads; ///< The instructions that read never-written bytes.

private:
  void runUntilStill();
  bool landCopies(bool evenUnawaited);
  void checkEnd(const Lanes &x);

  std::optional<Fault> suspicion;
};

} // namespace sim
