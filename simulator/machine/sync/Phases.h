// Shows that every schedule gives an mbarrier's phases the same arrivals, bytes and waits as this
// run.
//
// That holds, by induction over happens-before, if
//  1. whatever a phase counts comes after the phase before has ended;
//  2. whatever makes a phase expect more comes before one of its arrivals, so that it cannot end
//  early;
//  3. a wait that saw phase n end comes after phase n - 1 has ended, since a parity cannot tell an
//     ended phase from one that has not begun; and
//  4. that wait comes before something that phase n + 1 needs, so that it cannot be overtaken.
// Where one of these is not shown, the ledger gets a doubt, with the warp to delay to make it
// matter.
#pragma once

#include "machine/Lanes.h"

namespace sim {

class Phases {
public:
  enum Kind {
    Arrival,
    Bytes,       ///< A thread reports them itself.
    Copy,        ///< Its bytes or arrivals come at any later time.
    Expectation, ///< Of more bytes, or of more arrivals.
  };

  /// `slot` is the barrier's place in `Vector::ended`.
  Phases(Ledger &ledger, int slot) : ledger(ledger), slot(slot) {}

  /// The threads add to the current phase. `isNeeded` says that it cannot end without them.
  void count(const Lanes &x, Kind kind, bool isNeeded = true);
  /// A wait has passed. Call this before the threads acquire anything.
  void pass(const Lanes &x);
  /// The current phase ends, or could in another schedule. Returns what its waiters learn of
  /// phases.
  const Ticks &end();
  bool hasLooseExpectation() const { return !loose.empty(); }
  /// The threads destroy the barrier.
  void destroy(const Lanes &x);

private:
  /// One instruction, run by lanes that always run it together.
  struct Deed {
    Delay place;
    u32 lanes;
    Tick tick;
    /// For a lane that may have run it alone: when its warp next came together, or 0 until then.
    std::shared_ptr<Tick> meeting = {};
    bool hasMet() const { return meeting && *meeting; }
  };
  struct Phase {
    std::vector<Deed> deeds;
    bool hasCopies = false;
    Tick endedAt = 0;
  };

  static void record(const Lanes &x, std::vector<Deed> &deeds);
  static bool knows(const Lanes &x, const Vector &vector, const Deed &deed);
  /// Drops the deeds that come before what any of the threads does next.
  static void dropKnown(const Lanes &x, std::vector<Deed> &deeds);
  void requireEnded(const Lanes &x, const Phase &phase, const char *reason);

  Ledger &ledger;
  int slot;
  Phase current, last, beforeLast;
  Ticks ended;
  std::vector<Deed> loose, waits;
};

} // namespace sim
