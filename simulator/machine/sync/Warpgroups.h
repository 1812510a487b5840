// The products that a block's warpgroups have in flight, and their budgets of registers.
//
// A product is computed when it is issued. Until the wait, its registers may not be used, and its
// reads of shared memory are known to nobody.
#pragma once

#include "machine/sync/Waits.h"

namespace sim {

class Warpgroups {
public:
  explicit Warpgroups(Block &block);

  bool areBusy() const { return busy; }
  /// Throws if `op` uses a register that a product in flight has.
  void check(const Lanes &x, const Op &op);

  // Each of these takes the threads of one warpgroup.
  void fence(const Lanes &x) { of(x).isFenced = true; }
  bool isFenced(const Lanes &x) { return of(x).isFenced; }
  void issue(const Lanes &x, Tick tick, const std::vector<int> &results,
             const std::vector<int> &operands);
  void commit(const Lanes &x);
  void wait(const Lanes &x, i64 newest);
  /// The threads may have to wait for others to give registers back.
  void setBudget(const Lanes &x, int registers, bool grows);

private:
  /// The last product that used a register.
  struct Use {
    Tick tick = 0;
    int op = 0;
  };
  struct Group {
    int registers; ///< A thread's.
    std::vector<Use> results = {}, operands = {};
    Tick issued = 0, awaited = 0;
    std::deque<Tick> committed = {};
    bool isFenced = false;
  };
  /// A warpgroup has taken registers, and `slack` were left.
  struct Growth {
    int thread, op, slack;
    Tick tick;
  };

  Group &of(const Lanes &x) { return groups[x.set.first() / kWarpgroup]; }
  void check(const Lanes &x, const Op &op, Group &group);
  void noteGrowth(const Lanes &x, int taken);

  Block &block;
  std::vector<Group> groups;
  u32 busy = 0; ///< The warps of the groups that have a product in flight.
  int spare = 0;
  std::deque<Growth> growths;
  std::vector<Waiting> waits;
};

} // namespace sim
