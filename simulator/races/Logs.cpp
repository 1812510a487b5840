#include "races/Logs.h"

namespace sim {

constexpr u32 kLeastPatience = 16;

inline u32 Logs::newNode(Stamp stamp, u32 next, u32 patience) {
  if (nodes.size() == kInFlight)
    throw std::bad_alloc();
  nodes.push_back({stamp, next, patience});
  return u32(nodes.size() - 1);
}

Log Logs::with(Log log, Stamp stamp) {
  Node first = isList(log) ? nodes[tickOf(log)] : Node{log, 0, kLeastPatience};
  int flags = ledger.flagsOf(stamp), before = ledger.flagsOf(first.stamp);
  bool replaces = agentOf(first.stamp) == agentOf(stamp) && before == flags;
  if (isGlobal) {
    // A cluster that released nothing is ordered before nobody, so what would race with the new
    // access races with its.
    int serial = ledger.serialOf(tickOf(first.stamp));
    const Owner &owner = ledger.owner(serial);
    if (owner.hasEnded && !owner.hasReleased && !((before ^ flags) & (kKind | kTriggered)))
      return log;
    // Whether an update in place is harmless depends on which instruction loaded.
    replaces = u32(first.stamp) == u32(stamp) && serial == ledger.serialOf(tickOf(stamp));
  }
  if (replaces) {
    stamp = tickOf(stamp) > tickOf(first.stamp) ? stamp : first.stamp;
    return isList(log) ? withTick(log, newNode(stamp, first.next, first.patience)) : stamp;
  }
  if (!isList(log))
    log = withTick(1 << (before & kKind), newNode(log, 0, first.patience));
  log = withTick(log | 1 << (flags & kKind), newNode(stamp, tickOf(log), first.patience - 1));
  return first.patience > 1 ? log : tidied(log);
}

Log Logs::fromScratch(u32 patience) {
  if (scratch.size() == 1)
    return scratch[0];
  u32 first = 0, kinds = 0;
  for (auto stamp = scratch.rbegin(); stamp != scratch.rend(); ++stamp) {
    first = newNode(*stamp, first, patience);
    kinds |= 1 << (ledger.flagsOf(*stamp) & kKind);
  }
  return withTick(kinds, first);
}

/// Only an agent's latest access of each kind matters.
Log Logs::tidied(Log log) {
  scratch.clear();
  forEach(log, [&](Stamp stamp) { scratch.push_back(stamp); });
  size_t length = scratch.size();
  int bits = bitLength(length) + 1;
  keys.assign(size_t(1) << bits, 0);
  eraseIf(scratch, [&](Stamp stamp) {
    if (isGlobal && ledger.serialOf(tickOf(stamp)) != ledger.current())
      return false;
    u32 key = isGlobal ? u32(stamp) : (ledger.flagsOf(stamp) + 1) << kAgentBits | agentOf(stamp);
    size_t slot = key * 0x9E3779B97F4A7C15 >> (64 - bits);
    while (keys[slot] && keys[slot] != key)
      slot = (slot + 1) & lowBits(bits);
    return std::exchange(keys[slot], key) == key;
  });
  if (scratch.size() < length)
    return fromScratch(std::max(kLeastPatience, u32(scratch.size())));
  nodes[tickOf(log)].patience = u32(8 * length);
  return log;
}

Log Logs::folded(Log log) {
  // Of each kind the latest stays, but one that can never be ordered stays in preference.
  Stamp kept[8] = {};
  bool isFinal[8] = {};
  scratch.clear();
  forEach(log, [&](Stamp stamp) {
    const Owner &owner = ledger.owner(ledger.serialOf(tickOf(stamp)));
    int flags = ledger.flagsOf(stamp), kind = (flags & kKind) | (flags & kTriggered ? 4 : 0);
    if (!owner.hasEnded) {
      scratch.push_back(stamp);
    } else if (!kept[kind] || (!isFinal[kind] && !owner.hasReleased)) {
      kept[kind] = stamp;
      isFinal[kind] = !owner.hasReleased;
    }
  });
  std::copy_if(std::rbegin(kept), std::rend(kept), std::back_inserter(scratch),
               [](Stamp stamp) { return stamp; });
  return fromScratch(std::max(kLeastPatience, u32(scratch.size())));
}

void Logs::collect(const std::vector<std::pair<Log *, int>> &arrays) {
  // It holds a mark at first, and then the new place. A node comes after the next of its list.
  std::vector<u32> places(nodes.size());
  size_t cells = 0;
  for (auto [logs, count] : arrays)
    for (int cell = 0; cell < count; ++cell, ++cells)
      if (isList(logs[cell]))
        places[tickOf(logs[cell])] = 1;
  for (size_t node = nodes.size(); --node;)
    if (places[node])
      places[nodes[node].next] = 1;
  places[0] = 0;
  u32 live = 1;
  for (size_t node = 1; node < nodes.size(); ++node)
    if (places[node]) {
      nodes[live] = {nodes[node].stamp, places[nodes[node].next], nodes[node].patience};
      places[node] = live++;
    }
  nodes.resize(live);
  for (auto [logs, count] : arrays)
    for (int cell = 0; cell < count; ++cell)
      if (isList(logs[cell]))
        logs[cell] = withTick(logs[cell], places[tickOf(logs[cell])]);
  limit = std::max(limit, 4 * size_t(live) + cells / 2);
}

} // namespace sim
