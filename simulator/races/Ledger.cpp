#include "races/Ledger.h"

namespace sim {

// No access has site 0.
Ledger::Ledger() : sites{{0, -1}}, flags{0} {}

Stamp Ledger::stamp(int op, int kind, int issuer) {
  u64 key = u64(op) << 32 | u64(issuer + 1) << 8 | kind;
  auto &[recentKey, recentSite] = recent[mix(0, key) % std::size(recent)];
  if (recentSite && recentKey == key)
    return Stamp(nextTick()) << 32 | Stamp(recentSite) << kAgentBits;
  auto [entry, isNew] = siteNumbers.try_emplace(key, int(sites.size()));
  recentKey = key;
  recentSite = entry->second;
  if (isNew) {
    if (sites.size() >> kSiteBits)
      throw Fault{"too_many_sites", list(lowBits(kSiteBits))};
    sites.push_back({op, issuer});
    flags.push_back(u8(kind));
  }
  return Stamp(nextTick()) << 32 | Stamp(entry->second) << kAgentBits;
}

int Ledger::admit(Owner owner) {
  owners.push_back(owner);
  return int(owners.size()) - 1;
}

void Ledger::switchTo(int serial) {
  if (serial == running)
    return;
  if (!turns.empty() && turnStart > tick)
    turns.pop_back();
  running = serial;
  turnStart = tick + 1;
  turns.push_back({turnStart, serial});
}

void Ledger::search(Tick of) {
  auto after = std::upper_bound(turns.begin(), turns.end(), of,
                                [](Tick wanted, const Turn &turn) { return wanted < turn.start; });
  found = after[-1];
  foundLength = after->start - found.start;
}

Value Ledger::describe(Stamp stamp, int serial) const {
  const Owner &cluster = owners[serial];
  int agent = agentOf(stamp), issuer = site(stamp).issuer, kind = flagsOf(stamp);
  bool isThread = issuer < 0 && agent < cluster.threads;
  int thread = issuer >= 0 ? issuer : isThread ? agent : (agent - cluster.threads) * kWarp;
  const char *proxies[] = {"generic", "cp.async", "async", "alias", "fabric"};
  return list(cluster.launch, cluster.index, thread, isThread, site(stamp).op, bool(kind & kWrite),
              bool(kind & kStrong), proxies[(kind & kProxy) >> 2],
              tickOf(stamp) == kInFlight ? Value() : Value(tickOf(stamp)));
}

void Ledger::raise(int op, int otherOp, bool isSameValue, const std::function<Fault()> &race) {
  if (!tolerant)
    throw race();
  if (tolerated.emplace(op, otherOp, isSameValue).second)
    tolerant->call("race", list(race().toValue(), isSameValue));
}

void Ledger::doubt(const char *reason, int op, int otherOp, std::optional<Delay> delay) {
  constexpr size_t kept = 16;
  auto isSame = [&](const Doubt &other) {
    return other.op == op && !std::strcmp(other.reason, reason);
  };
  if (doubts.size() < kept && std::none_of(doubts.begin(), doubts.end(), isSame))
    doubts.push_back({reason, op, otherOp, delay});
}

} // namespace sim
