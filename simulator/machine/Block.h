// A thread block, and the scheduler that runs its threads.
//
// Threads at the same instruction run it together, whatever their warps. Diverged threads are run
// lowest instruction first, which makes them meet again.
#pragma once

#include "machine/Costs.h"
#include "machine/sync/Copies.h"
#include "machine/sync/NamedBarriers.h"
#include "machine/sync/Warpgroups.h"

namespace sim {

class Launch;

/// Threads by the instruction at which they stand, lowest first.
class Positions {
public:
  struct Entry {
    int pc;
    Threads set;
  };
  void add(int pc, const Threads &set);
  Threads take(int pc);
  void takeAll(Positions &from);
  bool empty() const { return entries.empty(); }

  std::vector<Entry> entries;
};

class Block {
public:
  Block(Cluster &cluster, int rank);
  ~Block();

  /// For reports: the launch, the cluster's index, and the rank in that.
  Value name() const;
  /// What each thread is waiting for, or where it is running.
  Value describe() const;
  /// Equal fingerprints mean that the block has not changed.
  u64 fingerprint(u64 seed) const;
  Counts &counts() const;
  /// Adds an event for each warp to the timeline.
  void note(const Threads &set, const char *kind, int pc, const Value &barrier = {}) const;

  /// The threads leave the current instruction for `target`, and not for the next.
  void branch(const Threads &set, int target) {
    diverted = set;
    destination = target;
  }
  /// The same, for an instruction with several targets.
  void jump(const Threads &set, int target);
  /// The threads stay at the current instruction until they are woken.
  Waiting park(const Threads &set, Describe describe);
  void wake(Waiting wait, bool retries = false);
  void exit(const Lanes &x);
  /// Notes a look at something that others change. Threads that see the same twice give way.
  void polled(const Lanes &x, u64 outcome, const Describe &describe, bool isGlobal = false);
  /// The threads have waited for each other.
  void noteMeeting(const Threads &set);

  /// Threads of another block of the cluster reach into this one.
  void noteVisit(const Lanes &x);
  /// For a copy or a relaxed arrival: no clock will show that this block waited for it.
  void forgetVisit(const Lanes &x);

  void startRound(i64 moreSteps);
  /// Runs one set of ready threads until it waits, diverges, gives way or could meet another.
  void runStrand();

  Cluster &cluster;
  Launch &launch;
  const int rank, threads, firstAgent;
  const Threads everyone;
  Threads alive;
  i64 steps = 0;
  const Op *op = nullptr; ///< The instruction being run.
  int siteFlags = 0;      ///< `kTriggered`, once it has let the next launch start.

  std::unique_ptr<Registers> registers;
  Memory shared, local;
  Window windows[int(Space::Global)];

  /// The threads that can run, that gave way until the next round, and that the schedule delays.
  Positions ready, yielded, delayed;
  /// For each instruction, the tick of the last access by each thread of the other blocks.
  std::map<int, std::vector<Tick>> visitors;
  /// The warps of which a part has waited alone, so that their lanes may not be together.
  u32 stragglingWarps = 0;
  std::shared_ptr<Tick> nextMeetings[kMaxThreads / kWarp]; ///< Of those warps.
  u32 mbarrierOpsRun[kMaxThreads / kWarp] = {};

  NamedBarriers barriers;
  MBarriers mbarriers;
  Copies copies;
  Warpgroups warpgroups;

private:
  static constexpr int kAway = -1;
  struct Spin {
    Threads set;
    Value what;
  };

  Positions::Entry pick();
  bool givesWay(int target) const { return target <= op->pc && (isIdle || steps > deadline); }
  void enqueue(const Threads &set, int target);
  Threads guarded(const Threads &strand);
  Threads gather(const Threads &set);
  Threads delay(const Threads &strand);

  Positions gathering; ///< Those that wait for the rest of their warp.
  std::list<Wait> waits;
  Threads diverted;
  int destination = kAway;
  i64 deadline = 0;
  bool isIdle = false;
  std::unordered_map<u64, u64> polls;
  std::map<int, Spin> spins;
};

} // namespace sim
