// The rules for tensor maps in global memory. TMA reads a map through a cache of its own, at some
// time after the copy is issued. So a map that a kernel writes needs a release and an acquire of
// the tensormap proxy, and must not change until the copies through it have read it.
#pragma once

#include "machine/Addresses.h"

namespace sim {

constexpr int kMapBytes = 128;

/// The writes that have passed a release of the tensormap proxy, in any cluster.
struct MapReleases {
  std::map<int, Ticks> byCluster;
  /// The last release by threads that may have known more than their vector says, through atomics.
  Tick open = 0;
};

/// What one cluster has done with maps.
class Maps {
public:
  static void release(const Lanes &x);
  void acquire(const Lanes &x, Location map);
  /// Checks the fences before one thread's copy.
  void checkFenced(const Lanes &thread, Location map) const;
  /// A copy starts. If it completes on the mbarrier of the agent `barrier`, the caller sets the
  /// result to the tick at which it lands.
  Tick &use(const Lanes &thread, Location map, int barrier = -1);
  void commit(const Lanes &x);
  void wait(const Lanes &x, i64 newest);
  void checkWrite(const Lanes &x, Memory &memory, const Access &access, Places places) const {
    if (!uses.empty())
      checkUses(x, memory, access, places);
  }

private:
  using Key = std::pair<const Memory *, i64>;
  struct Acquired {
    Tick tick, written;
    bool wasReleased;
  };
  struct Use {
    int op;
    size_t group;
    Tick landed;
  };
  /// One thread's bulk groups. `awaited` has the tick of the wait for each of the oldest.
  struct Groups {
    i64 committed = 0;
    std::vector<Tick> awaited;
  };

  void checkUses(const Lanes &x, Memory &memory, const Access &access, Places places) const;

  std::map<Key, std::map<int, Acquired>> acquires;        ///< By thread.
  std::map<Key, std::map<std::pair<int, int>, Use>> uses; ///< The latest, by thread and mbarrier.
  std::map<int, Groups> groups;
};

} // namespace sim
