#include "machine/Machine.h"

namespace sim {

Warpgroups::Warpgroups(Block &block)
    : block(block),
      groups((block.threads + kWarpgroup - 1) / kWarpgroup, {block.launch.entryRegisters}) {}

void Warpgroups::check(const Lanes &x, const Op &op) {
  for (u32 warps = busy & x.set.warps(); warps;) {
    int first = lowestBit(warps) / 4 * 4;
    warps &= ~(15u << first);
    Group &group = groups[first / 4];
    Tick latest = 0;
    for (int reg : op.reads)
      latest = std::max(latest, group.results[reg].tick);
    for (int reg : op.writes)
      latest =
          std::max({latest, op.isWgmma ? 0 : group.results[reg].tick, group.operands[reg].tick});
    if (latest > group.awaited)
      check(x.part(x.set.within(15u << first)), op, group);
  }
}

void Warpgroups::check(const Lanes &x, const Op &op, Group &group) {
  auto firstIn = [&](const std::vector<int> &regs, const std::vector<Use> &uses) {
    auto found = std::find_if(regs.begin(), regs.end(),
                              [&](int reg) { return uses[reg].tick > group.awaited; });
    return found == regs.end() ? -1 : *found;
  };
  // It runs the move, which may then run again.
  auto changesOperand = [&] {
    auto words = [&] {
      std::vector<u32> all;
      for (int reg : op.writes)
        if (group.operands[reg].tick > group.awaited)
          x.set.forEach([&](int thread) { all.push_back(x.registers.low(reg)[thread]); });
      return all;
    };
    std::vector<u32> before = words();
    Lanes movers = x;
    if (!before.empty())
      op.run(movers);
    return words() != before;
  };
  if ((op.isRenaming || (op.isMov && firstIn(op.writes, group.results) < 0)) && !changesOperand()) {
    // ptxas turns a move into a new name for the register, so the copy is in flight too.
    int source = firstIn(op.reads, group.results);
    Use use = source < 0 ? Use() : group.results[source];
    for (int reg : op.writes)
      group.results[reg] = use;
    return;
  }
  if (int reg = firstIn(op.reads, group.results); reg >= 0)
    throw x.fault("register_in_flight", list(reg, false, true, group.results[reg].op));
  if (int reg = firstIn(op.writes, group.results); reg >= 0 && !op.isWgmma)
    throw x.fault("register_in_flight", list(reg, true, true, group.results[reg].op));
  if (int reg = firstIn(op.writes, group.operands); reg >= 0)
    throw x.fault("register_in_flight", list(reg, true, false, group.operands[reg].op));
}

void Warpgroups::issue(const Lanes &x, Tick tick, const std::vector<int> &results,
                       const std::vector<int> &operands) {
  Group &group = of(x);
  group.results.resize(block.launch.program.registers.size());
  group.operands.resize(group.results.size());
  Use use{tick, x.op()};
  for (int reg : results)
    group.results[reg] = use;
  for (int reg : operands)
    group.operands[reg] = use;
  group.issued = tick;
  busy |= x.set.warps();
}

void Warpgroups::commit(const Lanes &x) { of(x).committed.push_back(of(x).issued); }

void Warpgroups::wait(const Lanes &x, i64 newest) {
  Group &group = of(x);
  if (i64(group.committed.size()) <= newest)
    return;
  group.committed.erase(group.committed.begin(), group.committed.end() - 1 - newest);
  group.awaited = group.committed.front();
  x.clocks().observe(x, x.clocks().agents.warpgroup(x.firstAgent()), group.awaited);
  if (group.awaited == group.issued)
    busy &= ~(15u << x.set.first() / kWarpgroup * 4);
}

/// In another schedule, this warpgroup may come before each that it is not ordered after. That one
/// must then still find its registers.
void Warpgroups::noteGrowth(const Lanes &x, int taken) {
  constexpr size_t kept = 64;
  Vector vector = x.clocks().release(x);
  for (Growth &earlier : growths) {
    bool isKnown = false;
    for (int thread = earlier.thread; thread < earlier.thread + kWarpgroup; ++thread)
      isKnown |= vector.reached(thread) >= earlier.tick;
    if (!isKnown && (earlier.slack -= taken) < 0)
      x.ledger().doubt("registers", x.op(), earlier.op);
  }
  growths.push_back({x.firstAgent(), x.op(), spare, x.ledger().nextTick()});
  if (growths.size() > kept) {
    x.ledger().doubt("registers", x.op(), growths.front().op);
    growths.pop_front();
  }
}

void Warpgroups::setBudget(const Lanes &x, int registers, bool grows) {
  Group &group = of(x);
  if (!block.launch.hasRegisterBudgets)
    return;
  if (registers != group.registers && grows != (registers > group.registers))
    throw x.fault("register_budget", list(grows, group.registers, registers));
  if (registers - group.registers > spare) {
    waits.push_back(block.park(x.set, [this, &group, registers] {
      Value held = list();
      for (const Group &other : groups)
        held.add(other.registers);
      return list("registers", registers, group.registers, held, block.launch.entryRegisters,
                  spare);
    }));
    return;
  }
  spare -= registers - group.registers;
  if (registers > group.registers)
    noteGrowth(x, registers - group.registers);
  group.registers = registers;
  if (!grows)
    for (Waiting wait : std::exchange(waits, {}))
      block.wake(wait, true);
}

} // namespace sim
