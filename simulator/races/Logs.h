// Logs of accesses, which cells of shadow memory share.
//
// A log is 0, one stamp, or a list. A list has its first node in place of a tick, site 0, and in
// place of an agent a bit for each kind of access that it may hold. Nodes never change, so the
// cells that one access covers can all get the same list. Those that no cell needs are collected
// now and then.
#pragma once

#include "races/Ledger.h"

namespace sim {

using Log = Stamp;

inline bool isList(Log log) { return log && !siteOf(log); }

class Logs {
public:
  Logs(Ledger &ledger, bool isGlobal) : ledger(ledger), isGlobal(isGlobal), nodes(1) {}

  /// From the newest access to the oldest.
  template <class Visit>
  [[gnu::always_inline]] void forEach(Log log, Visit visit) const {
    if (isList(log))
      for (u32 node = tickOf(log); node; node = nodes[node].next)
        visit(nodes[node].stamp);
    else if (log)
      visit(log);
  }

  /// A log that is not empty, with one more access. It is the same log if the access adds nothing.
  Log with(Log log, Stamp stamp);
  /// Keeps only one access of each kind by the clusters that have ended.
  Log folded(Log log);

  bool wantsCollection() const { return nodes.size() > limit; }
  /// The arrays, each with its length, must hold every list that is in use.
  void collect(const std::vector<std::pair<Log *, int>> &arrays);

private:
  struct Node {
    Stamp stamp;
    u32 next;
    u32 patience; ///< In a first node: how many more may come before the list is tidied.
  };

  u32 newNode(Stamp stamp, u32 next, u32 patience);
  Log fromScratch(u32 patience);
  Log tidied(Log log);

  Ledger &ledger;
  bool isGlobal;
  std::vector<Node> nodes;
  size_t limit = 1 << 14;
  std::vector<Stamp> scratch;
  std::vector<u32> keys;
};

} // namespace sim
