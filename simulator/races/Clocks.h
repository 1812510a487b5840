// Happens-before: what each thread knows to have been done.
//
// Barriers pass vectors on directly. Release and acquire on memory, which can cross clusters and
// ranks, are only recorded; `Clocks::learned` follows those records when a vector alone does not
// order a pair.
#pragma once

#include "races/Ledger.h"

#include <deque>
#include <map>

namespace sim {

enum Scope : int { kCta, kCluster, kGpu, kSys };

/// A tick for each agent. Those past the end are 0.
class Ticks {
public:
  /// For a loop that must not reload the array's place.
  struct View {
    const Tick *ticks = nullptr;
    size_t count = 0;
    Tick operator[](size_t agent) const { return agent < count ? ticks[agent] : 0; }
  };

  View view() const { return {ticks.data(), ticks.size()}; }
  Tick operator[](size_t agent) const { return view()[agent]; }
  void raise(size_t agent, Tick tick) {
    if (agent >= ticks.size())
      ticks.resize(agent + 1);
    ticks[agent] = std::max(ticks[agent], tick);
  }
  /// Sets the threads' entries to a tick that none exceeds.
  void set(const Crew &crew, Tick tick);
  void join(const Ticks &other);
  void intersect(const Ticks &other);

private:
  std::vector<Tick> ticks;
};

/// Up to an agent's tick in `known`, all its accesses are ordered before the holder's next one. Up
/// to the one in `fenced`, they have passed a proxy fence for shared memory. Up to the one in
/// `narrow`, those to its own block's shared memory are ordered: that is all that an mbarrier at
/// .cta scope passes between blocks.
struct Vector {
  Ticks known, fenced, narrow;
  /// By `Agents::slot`: when the last phase of each mbarrier ended that is known to have. It orders
  /// no memory, so copies and relaxed operations pass it on too.
  Ticks ended;

  /// The tick up to which the agent is known to have run.
  Tick reached(int agent) const { return std::max(known[agent], narrow[agent]); }
  void join(const Vector &other);
  /// Joins what is left of `other` when it comes from another block at .cta scope.
  void joinNarrowly(const Vector &other);
};

/// Numbers the agents of a launch's clusters. Thread t of block b is agent b * perBlock + t.
class Agents {
public:
  Agents(int blocks, int perBlock)
      : blocks(blocks), perBlock(perBlock), threads(blocks * perBlock) {}
  int warp(int thread) const { return threads + thread / kWarp; }
  int warpgroup(int thread) const {
    return warp(threads) + (thread - thread % perBlock % kWarpgroup) / kWarp;
  }
  // These get their numbers when first asked for, which keeps vectors short.
  int bulkReader(int thread) { return extra(0, thread); }
  int bulkWriter(int thread) { return extra(1, thread); }
  int mbarrier(int block, i64 offset) { return extra(2 + block, offset); }
  int fabricReader(int thread) { return extra(-2, thread); }
  int previousLaunch() { return extra(-1, 0); }
  /// Numbers those from 0.
  int slot(int agent) const { return agent - warp(2 * threads); }

  const int blocks, perBlock, threads;

private:
  int extra(int kind, i64 which);
  std::map<std::pair<int, i64>, int> extras;
};

struct History;

/// What one warp knew when it released, or fenced.
struct Release {
  const History *history;
  std::shared_ptr<const Vector> vector;
  Tick tick;
  int scope, thread;
};
using Releases = std::shared_ptr<std::vector<Release>>;

/// `thread` saw the first `seen` of a location's releases.
struct Acquire {
  Tick tick;
  int thread;
  Releases releases;
  size_t seen;
  int scope;
};

/// The part of a cluster's synchronisation that other clusters may ask about, even after it ends.
struct History {
  int serial, rank, threadsPerBlock;
  std::vector<Acquire> acquires = {};
  std::deque<Release> asyncFences = {}, aliasFences = {};
  /// Each of these orders one way, and takes a release and then an acquire.
  struct OneWay {
    std::deque<Release> releases, acquires;
  };
  OneWay intoFabric = {}, outOfFabric = {};

  /// The narrowest scope that holds both `thread` and the releasing thread.
  int distance(int thread, const Release &release) const;
};

struct Learned {
  const History *history;
  Vector vector;
};
/// By the cluster's serial number.
using Knowledge = std::map<int, Learned>;

/// Joins, cluster by cluster, the releases from the tick `since` on that `vector` reaches through
/// chains of acquires.
Knowledge follow(const History &history, const Vector &vector, Tick since);

/// The vectors of one cluster's threads. Threads that know the same share one.
class Clocks {
public:
  struct Share {
    u32 lanes;
    std::shared_ptr<Vector> vector;
  };

  Clocks(Ledger &ledger, Agents &agents, History &history);

  const Share &shareOf(int thread) const {
    const Share *share = warps[thread / kWarp].data();
    while (!(share->lanes >> thread % kWarp & 1))
      ++share;
    return *share;
  }
  /// Calls `visit(warp, lanes, vector)` for the lanes of each warp that know the same.
  template <class Visit>
  void forEachShare(const Crew &crew, Visit visit) const {
    for (int warp : BitsOf{crew.set.warps()})
      for (const Share &share : warps[crew.base / kWarp + warp])
        if (u32 lanes = share.lanes & crew.set.lanes(warp))
          visit(crew.base / kWarp + warp, lanes, *share.vector);
  }

  /// Adds all that any of the threads has done or knows.
  void releaseInto(Vector &vector, const Crew &crew, bool narrowly = false) const;
  Vector release(const Crew &crew) const;
  /// What each of the threads knows.
  Vector common(const Crew &crew) const;
  void acquire(const Crew &crew, const Vector &vector);
  /// Acquires a vector to which all of the threads have contributed.
  void meet(const Crew &crew, Vector vector);
  /// The threads have waited for what `agent` did up to `tick`.
  void observe(const Crew &crew, int agent, Tick tick);
  void fenceSharedProxy(const Crew &crew, int op);
  /// `fences` is the history's list of that kind of fence.
  void fenceGlobalProxy(const Crew &crew, std::deque<Release> &fences);

  Release snapshot(const Crew &warp, int scope);
  void record(const Acquire &acquire);
  bool hasAcquired(int thread) const { return isAcquirer[thread]; }
  /// What the holder of `vector` knows through acquires, of accesses from the tick `since` on.
  std::shared_ptr<const Knowledge> learned(const Vector &vector, Tick since);

  Ledger &ledger;
  Agents &agents;
  History &history;

private:
  template <class Change>
  void update(const Crew &crew, Change change);

  std::vector<std::vector<Share>> warps;
  std::vector<Share *> chosen;
  std::vector<bool> isAcquirer;
  std::vector<int> acquirers;
  bool acquiresOwn = false; ///< Whether a thread has acquired what this cluster released.
  std::map<std::pair<int, const void *>, std::pair<size_t, int>> seen;
  std::map<std::vector<Tick>, std::pair<Tick, std::shared_ptr<const Knowledge>>> lessons;
};

} // namespace sim
