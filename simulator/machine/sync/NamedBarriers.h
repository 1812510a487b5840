// The named barriers and warp barriers of one block.
#pragma once

#include "machine/sync/Waits.h"

namespace sim {

class NamedBarriers {
public:
  static constexpr u32 kCount = 16;
  /// Of `bar.red`.
  struct Reduction {
    enum Kind { Count, All, Any } kind;
    int vote, dest;
  };

  explicit NamedBarriers(Block &block) : block(block) {}

  /// With no `expected` count of threads, the barrier waits for all that have not exited.
  void arrive(const Lanes &x, u32 number, std::optional<u32> expected, bool waits,
              const Reduction *reduction);
  void syncWarps(const Lanes &x, const u32 *masks);
  /// Exited threads are waited for no longer.
  void leave(const Lanes &x);
  /// The barriers with arrivals that no completion has taken up.
  std::vector<int> unbalanced() const { return opened; }

  Vector departed; ///< What the exited threads did.

private:
  /// The arrivals that will complete a barrier once.
  struct Generation {
    u32 expected;
    int openedBy;
    int warps = 0; ///< A warp may arrive twice, and then counts twice.
    Vector vector = {};
    Threads arrived = {}, waiting = {};
    Threads assembling = {};                         ///< Those whose warp has not arrived in full.
    std::vector<std::pair<int, Tick>> arrivals = {}; ///< With a thread of each warp.
    std::vector<Waiting> waits = {};
    int votes = 0, ayes = 0;
    bool mixesCounts = false; ///< Some arrivals give a count, and some do not.
    std::vector<std::pair<Threads, Reduction>> reductions = {};
  };
  struct WarpWait {
    Threads needed;
    Waiting wait;
  };

  void checkFollowsLast(const Lanes &x, u32 number) const;
  int warpsNeeded(const Generation &barrier) const;
  void settle(u32 number);
  void settleWarps();

  Block &block;
  std::unique_ptr<Generation> open[kCount], completed[kCount];
  std::vector<int> opened;
  std::vector<WarpWait> warpWaits;
};

} // namespace sim
