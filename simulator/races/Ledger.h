// Accesses as the race checker remembers them, and the tables that give their parts a meaning.
//
// Every access takes the next *tick* of one counter. An *agent* is whoever makes accesses: a
// thread, a warp (ldmatrix), a warpgroup's tensor cores, a thread's bulk copies, or the copies that
// complete on an mbarrier. A *site* is an instruction and a kind of access. A *stamp* holds all
// three.
#pragma once

#include "base/Value.h"

#include <functional>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>

namespace sim {

using Tick = u32;
using Stamp = u64;

/// The tick of a copy that has not landed: nobody knows it.
constexpr Tick kInFlight = ~Tick(0);
constexpr int kAgentBits = 15, kSiteBits = 17;

inline Tick tickOf(Stamp stamp) { return Tick(stamp >> 32); }
inline int siteOf(Stamp stamp) { return int(u32(stamp) >> kAgentBits); }
inline int agentOf(Stamp stamp) { return int(stamp & lowBits(kAgentBits)); }
inline Stamp withTick(Stamp stamp, Tick tick) { return Stamp(tick) << 32 | u32(stamp); }

/// The flags of a site. Three bits hold the proxy.
enum Flags : int {
  kRead = 0,
  kStrong = 1, ///< Atomic, volatile or ordered.
  kWrite = 2,
  kKind = kStrong | kWrite,
  kGeneric = 0 << 2,
  kCpAsync = 1 << 2,
  kAsync = 2 << 2,
  kAlias = 3 << 2,
  kFabric = 4 << 2,
  kProxy = 7 << 2,
  kTriggered = 32, ///< Its block has let the next launch start.
};

struct Site {
  int op;                    ///< Instructions are numbered through all programs of a simulation.
  int issuer;                ///< The thread, where the agent does not tell; else -1.
  bool readsAtomics = false; ///< It has read what atomics wrote, in whatever order they came.
  bool hasCopies = false;    ///< Several of its threads wrote one place.
};

/// A cluster, from when it becomes resident.
struct Owner {
  int launch, threads;
  i64 index;
  bool hasEnded = false, hasReleased = false;
};

/// A schedule to try: one warp stays before an instruction until nothing else can run.
struct Delay {
  int launch;
  i64 cluster;
  int warp; ///< In the cluster.
  int op;
  u32 ordinal; ///< How many instructions on mbarriers the warp has run before.
};

/// Why this run does not speak for every schedule.
struct Doubt {
  const char *reason;
  int op, otherOp;
  std::optional<Delay> delay;
};

class Ledger {
public:
  Ledger();

  Tick now() const { return tick; }
  Tick nextTick() {
    if (++tick >= kInFlight - 1)
      throw Fault{"too_many_accesses", list(kInFlight)};
    return tick;
  }
  /// A stamp of the next tick, with no agent yet.
  Stamp stamp(int op, int flags, int issuer = -1);
  int flagsOf(Stamp stamp) const { return flags[siteOf(stamp)]; }
  Site &site(Stamp stamp) { return sites[siteOf(stamp)]; }
  const Site &site(Stamp stamp) const { return sites[siteOf(stamp)]; }

  /// Returns the cluster's serial number.
  int admit(Owner owner);
  /// The ticks from here on are this cluster's.
  void switchTo(int serial);
  int current() const { return running; }
  Tick currentSince() const { return turnStart; }
  int serialOf(Tick of) { return of >= turnStart ? running : findSerial(of); }
  Owner &owner(int serial) { return owners[serial]; }

  /// The access, for a report. `serial` is the cluster that made it.
  Value describe(Stamp stamp, int serial) const;
  void doubt(const char *reason, int op, int otherOp = -1, std::optional<Delay> delay = {});

  /// Throws a race between two instructions, or tells `tolerant` of the first such and goes on.
  void raise(int op, int otherOp, bool isSameValue, const std::function<Fault()> &race);

  Host *tolerant = nullptr;
  std::vector<Site> sites;
  std::vector<u8> flags; ///< By site.
  std::vector<Doubt> doubts;

private:
  struct Turn {
    Tick start;
    int serial;
  };
  int findSerial(Tick of) {
    if (of - found.start >= foundLength)
      search(of);
    return found.serial;
  }
  void search(Tick of);

  Tick tick = 0, turnStart = 0, foundLength = 0;
  int running = -1;
  Turn found = {};
  std::vector<Turn> turns;
  std::vector<Owner> owners;
  std::set<std::tuple<int, int, bool>> tolerated;
  std::unordered_map<u64, int> siteNumbers;
  std::pair<u64, int> recent[512] = {}; ///< Spares most look-ups in that.
};

} // namespace sim
