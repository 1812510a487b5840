// An access that is being checked, to one or many places.
#pragma once

#include "races/Clocks.h"
#include "races/Updates.h"

namespace sim {

/// Offsets in one memory. Each is a multiple of `size`, which is a power of two.
struct Places {
  const i64 *offsets;
  int count, size;
};

/// Either each place has a thread whose knowledge counts, or one vector holds for all.
struct Access {
  Clocks &clocks;
  Updates &updates;
  Stamp stamp; ///< All but the agent.
  const u16 *threads = nullptr;
  int base = 0; ///< Added to each of `threads`, it gives the number in the cluster.
  const Vector *vector = nullptr;
  int agent = -1;             ///< Who makes the access, if not those threads.
  bool isByWarps = false;     ///< Their warps make it.
  bool trustsCpAsync = false; ///< It needs no proxy fence after a cp.async.

  int flags() const { return clocks.ledger.flagsOf(stamp); }
  int op() const { return clocks.ledger.site(stamp).op; }
  int threadAt(int place) const { return threads ? base + threads[place] : -1; }
  Stamp stampAt(int place) const { return stamper()(place); }

  /// Gives each place's stamp, in a loop.
  struct Stamper {
    Stamp first;
    const u16 *threads;
    int shift;
    Stamp operator()(int place) const {
      return threads ? first + (threads[place] >> shift) : first;
    }
  };
  Stamper stamper() const {
    if (agent >= 0)
      return {stamp | agent, nullptr, 0};
    return isByWarps ? Stamper{stamp | clocks.agents.warp(base), threads, lowestBit(kWarp)}
                     : Stamper{stamp | base, threads, 0};
  }
  /// The same access, as made at another tick.
  Access at(Tick tick) const {
    Access moved = *this;
    moved.stamp = withTick(stamp, tick);
    return moved;
  }
};

} // namespace sim
