// Judges updates in place: several warps load one element of global memory, and one thread then
// stores it.
//
// The other warps may see either value. That does no harm if they only hold copies, which they
// drop. It is a race if one of them writes something that depends on its load, or is kept from a
// write by the new value.
#pragma once

#include "races/Ledger.h"

#include <map>

namespace sim {

/// What the result of a load can decide, as far as the code alone tells. Python works it out.
class Dependence {
public:
  struct Dependents {
    std::vector<int> writes;
    bool isSteering; ///< Whether the load can decide if one of them, or a call, runs at all.
  };

  explicit Dependence(Host &host) : host(host) {}
  const Dependents &of(int load);

private:
  Host &host;
  std::map<int, Dependents> known;
};

/// The updates of one cluster.
class Updates {
public:
  Updates(Dependence &dependence, int firstOp, size_t ops, int warps)
      : dependence(dependence), firstOp(firstOp), warps(warps), lanes(ops * warps) {}

  void noteRun(int pc, const Crew &crew) {
    u32 *row = &lanes[size_t(pc) * warps + crew.base / kWarp];
    for (int warp : BitsOf{crew.set.warps()})
      row[warp] |= crew.set.lanes(warp);
  }
  /// Whether `writer` ran this load too, and then the store further on.
  bool hasOvertaken(int load, int store, int writer);
  bool isSuspect(int load, int warp) const;
  /// The warp's load races with a store. It is to be reported if the warp uses what it loaded.
  void suspect(int load, int warp, Fault race);
  /// Call this when the cluster has ended.
  void check(Ledger &ledger);

private:
  struct Suspect {
    int load, warp;
    Fault race;
  };
  u32 lanesThatRan(int op, int warp) const { return lanes[size_t(op - firstOp) * warps + warp]; }

  Dependence &dependence;
  int firstOp, warps;
  std::vector<u32> lanes;
  std::vector<Suspect> suspects;
};

} // namespace sim
