#include "machine/Machine.h"

namespace sim {

Lanes::Lanes(Block &block, const Threads &threads)
    : Crew{threads, block.firstAgent}, block(block), registers(*block.registers) {}

Cluster &Lanes::cluster() const { return block.cluster; }
Machine &Lanes::machine() const { return block.launch.machine; }
Clocks &Lanes::clocks() const { return block.cluster.clocks; }
Ledger &Lanes::ledger() const { return machine().ledger; }
int Lanes::op() const { return block.launch.firstOp + block.op->pc; }

Fault Lanes::fault(const char *name, Value details, int thread) const {
  return {name, std::move(details), list(block.name(), thread < 0 ? set.first() : thread, op())};
}

void Lanes::requireSlowly(int reg, const char *role, int bits) const {
  Threads unknown =
      set.where([&](int thread) { return registers.shadow(reg, thread) & lowBits(bits); });
  Origin origin = registers.origin(reg);
  // Library code branches on padding too, so an undefined result is a fault only in memory.
  if (unknown && !(origin.isArithmetic() && !std::strcmp(role, "a branch")))
    cluster().suspect(fault("never_written", list(role, origin.toValue()), unknown.first()));
}

void Lanes::needWhole(int width) const {
  bool isWhole = !set.partialWarps();
  for (int first = 0; width > kWarp && first < kWarp; first += 4)
    isWhole &= (set.warps() >> first & 15) % 15 == 0;
  if (!isWhole)
    throw fault("not_whole", list(width, set));
}

Access Lanes::access(int flags, const u16 *threads) const {
  return {clocks(), cluster().updates, ledger().stamp(op(), flags | block.siteFlags), threads,
          base};
}

Access Lanes::accessByUnit(int flags, int agent, const Vector &vector) const {
  Stamp stamp = ledger().stamp(op(), flags | block.siteFlags, firstAgent());
  return {clocks(), cluster().updates, stamp, nullptr, 0, &vector, agent};
}

} // namespace sim
