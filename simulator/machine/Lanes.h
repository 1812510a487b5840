// A set of one block's threads that run an instruction together.
#pragma once

#include "machine/Registers.h"
#include "races/Access.h"

namespace sim {

class Block;
class Cluster;
class Machine;

/// A value for each thread of a block.
template <class T>
using PerThread = T[kMaxThreads];

struct Lanes : Crew {
  Block &block;
  Registers &registers;

  Lanes(Block &block, const Threads &threads);
  Lanes part(const Threads &threads) const { return {block, threads}; }
  Cluster &cluster() const;
  Machine &machine() const;
  Clocks &clocks() const;
  Ledger &ledger() const;
  /// The number of the current instruction, as the ledger has it.
  int op() const;

  /// A fault that blames the current instruction, as run by `thread`, or else by the first.
  Fault fault(const char *name, Value details = list(), int thread = -1) const;

  /// Checks that the low `bits` of a register have been written. `role` is what they decide.
  void require(int reg, const char *role, int bits = 32) const {
    if (registers.unknownWarps(reg) & set.warps())
      requireSlowly(reg, role, bits);
  }
  const u32 *known(int reg, const char *role, int bits = 32) const {
    require(reg, role, bits);
    return registers.low(reg);
  }
  /// The first thread's value.
  u32 first(int reg, const char *role, int bits = 32) const {
    return known(reg, role, bits)[set.first()];
  }
  /// Checks that whole warps, or whole warpgroups, run the current instruction.
  void needWhole(int width) const;

  /// Sets a register to `valueOf(thread)`.
  template <class ValueOf>
  void put(int reg, ValueOf valueOf) const {
    set.forEach([&](int thread) { registers.set(reg, thread, valueOf(thread)); });
    registers.markKnown(reg, set);
  }
  void fill(int reg, u64 value) const {
    put(reg, [&](int) { return value; });
  }

  template <class Visit>
  void byWarp(Visit visit) const {
    for (int warp : BitsOf{set.warps()})
      visit(part(set.within(1u << warp)));
  }
  template <class Visit>
  void byWarpgroup(Visit visit) const {
    for (int first = 0; first < bitLength(set.warps()); first += 4)
      if (set.warps() >> first & 15)
        visit(part(set.within(15u << first)));
  }
  template <class Visit>
  void byThread(Visit visit) const {
    set.forEach([&](int thread) { visit(part(Threads::only(thread))); });
  }
  /// Calls `visit(value, threads)` for each of the values, from the least up.
  template <class T, class Visit>
  void byValue(const T *values, Visit visit) const {
    T first = values[set.first()], differences = 0;
    set.forEach([&](int thread) { differences |= values[thread] ^ first; });
    if (!differences)
      return visit(first, *this);
    // A visit may change the register that holds the values.
    std::vector<T> copy(values, values + registers.threads);
    for (Threads rest = set; rest;) {
      T least = copy[rest.first()];
      rest.forEach([&](int thread) { least = std::min(least, copy[thread]); });
      Threads group = rest.where([&](int thread) { return copy[thread] == least; });
      rest -= group;
      visit(least, part(group));
    }
  }

  /// An access by each of `threads`, which must outlive it.
  Access access(int flags, const u16 *threads) const;
  /// An access by an asynchronous unit, ordered after what its issuers knew.
  Access accessByUnit(int flags, int agent, const Vector &vector) const;

private:
  void requireSlowly(int reg, const char *role, int bits) const;
};

/// The threads of a set, in order.
struct ThreadList {
  PerThread<u16> ids;
  int count = 0;

  explicit ThreadList(const Threads &set) {
    for (int warp : BitsOf{set.warps()})
      if (set.lanes(warp) == kFullWarp) {
        for (int lane = 0; lane < kWarp; ++lane)
          ids[count + lane] = u16(warp * kWarp + lane);
        count += kWarp;
      } else {
        for (int lane : BitsOf{set.lanes(warp)})
          ids[count++] = u16(warp * kWarp + lane);
      }
  }
};

} // namespace sim
