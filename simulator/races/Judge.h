// Decides on the pairs of accesses that vectors alone do not order.
#pragma once

#include "races/Access.h"

#include <functional>

namespace sim {

/// A remembered access, and the place of the new one that meets it.
struct Pair {
  Stamp stamp;
  i64 offset;
  int place;
  bool isLastWrite;
  bool isLate = false;     ///< Nothing is known yet to order the two.
  bool needsFence = false; ///< They differ in proxy, and no fence is known yet.
  bool isKept = false; ///< They are unordered but harmless, so the earlier must stay remembered.
};

class Judge {
public:
  /// `memory` names it for a report.
  Judge(const Access &access, const Value &memory, bool isGlobal)
      : access(access), clocks(access.clocks), ledger(clocks.ledger), memory(memory),
        isGlobal(isGlobal) {}

  /// For a plain write: whether a place holds the new value already.
  std::function<bool(int place)> isUnchanged;
  /// For a plain write: whether the writing thread has read the place, by the same instruction.
  std::function<bool(const Pair &)> hasReadToo;

  /// Throws the first race, unless the ledger tolerates races.
  void decide(std::vector<Pair> &pairs);
  Fault race(i64 offset, Stamp first, Stamp second, bool lacksFence = false) const;

private:
  using Group = std::vector<Pair *>;
  int serialOf(Stamp stamp) const {
    return isGlobal ? ledger.serialOf(tickOf(stamp)) : ledger.current();
  }
  void forEachView(const Group &pairs,
                   const std::function<void(const Vector &, Group &, Tick)> &visit);
  void raise(const Pair &pair, bool lacksFence);
  void followAcquires(const Group &late);
  bool areCopies(const Pair &pair);
  bool isUpdate(const Pair &pair);
  void findFences(const Group &unfenced);
  void findGlobalFences(const Vector &vector, Group &pairs, Tick since);
  void findFabricFences(const Vector &vector, Group &pairs, Tick since);
  void coverByFence(const Release &fence, Group &pairs, Tick since, bool isThroughMemory);
  bool involvesFabric(const Pair &pair) const {
    return (access.flags() & kProxy) == kFabric || (ledger.flagsOf(pair.stamp) & kProxy) == kFabric;
  }

  const Access &access;
  Clocks &clocks;
  Ledger &ledger;
  const Value &memory;
  bool isGlobal;
};

} // namespace sim
