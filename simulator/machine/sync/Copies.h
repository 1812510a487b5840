// The copies of one block that complete in groups: cp.async, and bulk copies out of shared memory.
#pragma once

#include "machine/sync/MBarriers.h"

namespace sim {

/// The reads, or the writes, that a copy in flight makes in one memory.
struct Transfer {
  Memory *memory;
  Stamp stamp; ///< As it was checked, with no agent.
  std::vector<i64> offsets;
  int size;

  Transfer(Memory &memory, Stamp stamp, Places places)
      : memory(&memory), stamp(stamp), offsets(places.offsets, places.offsets + places.count),
        size(places.size) {}
  void land(const Access &access) const;
  /// Lands it as the work of an mbarrier's agent.
  void land(Cluster &cluster, Stamp site, Tick tick, int agent) const;
};

class Copies {
public:
  explicit Copies(Block &block) : block(block) {}

  /// Part of a cp.async.
  void add(const Part &part, const Access &access);
  void commit(const Lanes &x);
  /// Lands all but the `newest` groups. Each copy then counts as an access by its own thread.
  void wait(const Lanes &x, i64 newest);
  /// An arrival for each thread, once its earlier copies have landed.
  Signal signal(const Lanes &x, MBarrier &barrier);

  void addBulk(const Lanes &thread);
  void commitBulk(const Lanes &x);
  void waitBulk(const Lanes &x, i64 newest, bool onlyReads);
  /// A copy from this block's shared memory into a peer's, which completes on `barrier`. Returns
  /// where to put the tick at which it lands.
  Tick &addSent(const Lanes &thread, const MBarrier &barrier);
  void checkEnd(const Lanes &x) const;

private:
  /// The part of a cp.async whose threads are all filling their `group`-th group.
  struct Pending {
    Transfer transfer;
    Threads threads; ///< One for each place.
    i64 group;
  };
  /// One thread's bulk copies, by their ticks.
  struct BulkGroups {
    int op;
    Tick issued = 0, read = 0;
    std::vector<Tick> committed = {};
  };
  struct Sent {
    int op;
    Tick landed;
  };
  struct Signalled {
    Threads threads;
    int agent;
    Tick landed;
  };

  /// `pick` gives the threads of a copy that are due. `land` gets their part, and the rest stays.
  void take(const std::function<Threads(const Pending &)> &pick,
            const std::function<void(const Pending &)> &land);
  static Pending partOf(const Pending &copy, const Threads &chosen);

  Block &block;
  std::vector<Pending> pending;
  PerThread<i64> committed = {};
  PerThread<Tick> waited = {}; ///< The tick of each thread's last wait.
  std::vector<Signalled> signalled;
  std::map<int, BulkGroups> bulk;
  std::map<int, Sent> sent; ///< The latest for each mbarrier, by its agent.
};

} // namespace sim
