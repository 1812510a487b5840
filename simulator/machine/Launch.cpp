#include "machine/Machine.h"

namespace sim {
namespace {

Agents readAgents(Reader &reader, int threads) {
  return {int(reader.number()), int(roundUp(threads, kWarp))};
}

i64 coordinate(i64 index, const std::array<i64, 3> &sizes, int axis) {
  for (int inner = 0; inner < axis; ++inner)
    index /= sizes[inner];
  return index % sizes[axis];
}

} // namespace

ReadOnly::ReadOnly(Space space, const std::string &bytes)
    : memory(space, 0, i64(bytes.size())), window{&memory, 0, 0, i64(bytes.size()), false} {
  std::copy(bytes.begin(), bytes.end(), memory.data);
}

Launch::Launch(Machine &machine, int rank, const Program &program, Reader reader)
    : machine(machine), rank(rank), program(program), firstOp(int(reader.number())),
      startTime(reader.number()), clusterCount(reader.number()), capacity(reader.number()),
      threadCount(int(reader.number())), agents(readAgents(reader, threadCount)),
      sharedEnd(reader.number()), localBytes(reader.number()), localStride(reader.number()),
      entryRegisters(int(reader.number())), hasRegisterBudgets(reader.flag()),
      checksArithmetic(reader.flag()), mayOverlap(reader.flag()),
      parameters(Space::Param, reader.text()), constants(Space::Const, reader.text()),
      counts(program.ops.size()) {
  for (Triple *triple : {&clusters, &clusterShape})
    std::copy_n(reader.numbers<i64>().begin(), 3, triple->begin());
  for (const Value &item : reader.next().items) {
    Reader fields(item);
    int reg = int(fields.number());
    fixed.emplace_back(reg, fields.numbers<u64>());
  }
  for (const Value &item : reader.next().items) {
    Reader fields(item);
    varying.push_back({int(fields.number()), fields.text(), int(fields.number()),
                       u64(fields.number()), u64(fields.number())});
  }
}

std::unique_ptr<Registers> Launch::takeRegisters(i64 cluster, int block) {
  constexpr int multiprocessors = 132;
  std::unique_ptr<Registers> registers;
  if (spareRegisters.empty()) {
    registers = std::make_unique<Registers>(program, agents.perBlock);
    for (const auto &[reg, values] : fixed)
      for (int thread = 0; thread < agents.perBlock; ++thread)
        registers->set(reg, thread, values[values.size() > 1 ? thread : 0]);
    // A block's destructor gives them back, and must not fail.
    spareRegisters.reserve(2 * (resident.size() + 1) * agents.blocks);
  } else {
    registers = std::move(spareRegisters.back());
    spareRegisters.pop_back();
  }
  registers->reset();
  Threads all = Threads::firstOf(agents.perBlock);
  for (const auto &[reg, values] : fixed)
    registers->markKnown(reg, all);
  for (const auto &[reg, kind, axis, base, factor] : varying) {
    i64 outer = coordinate(cluster, clusters, axis), inner = coordinate(block, clusterShape, axis);
    i64 value = kind == "ctaid"           ? outer * clusterShape[axis] + inner
                : kind == "clusterid"     ? outer
                : kind == "cluster_ctaid" ? inner
                : kind == "smid"          ? (cluster * agents.blocks + block) % multiprocessors
                                          : block;
    for (int thread = 0; thread < agents.perBlock; ++thread)
      registers->set(reg, thread, base + factor * value);
    registers->markKnown(reg, all);
  }
  return registers;
}

i64 Launch::nextCluster() {
  constexpr i64 window = 8;
  if (shuffled.empty())
    for (i64 index = 0; index < std::min(window, waiting); ++index)
      shuffled.push_back(clusterCount - waiting + index);
  --waiting;
  auto chosen = shuffled.begin() + machine.choose(shuffled.size());
  i64 index = *chosen;
  shuffled.erase(chosen);
  return index;
}

Value Launch::report() const {
  Value costs = list();
  for (size_t pc = 0; pc < counts.size(); ++pc)
    if (const Counts &c = counts[pc]; c.sharedPasses || c.globalSectors || c.barriers)
      costs.add(list(pc, c.bankConflicts, c.sharedPasses, c.globalSectors, c.barriers));
  return list(costs, steps, timeline, unbalancedBarriers, shieldsNext);
}

void Launch::findOverlap(const Lanes &x, const Memory &memory, const Access &access,
                         Places places) const {
  int agent = x.clocks().agents.previousLaunch(), flags = access.flags();
  // Until this launch has waited, none of their writes need be visible. Their reads are over,
  // except those that a block makes after it has let this launch start.
  std::function<bool(int)> races = [flags](int earlier) {
    return !(earlier & flags & kStrong) &&
           (earlier & kWrite || (flags & kWrite && earlier & kTriggered));
  };
  auto isRead = [](int earlier) { return !(earlier & kWrite); };
  for (int i = 0; i < places.count; ++i) {
    if ((access.vector ? *access.vector : *x.clocks().shareOf(access.threadAt(i)).vector)
            .reached(agent))
      continue;
    i64 address = reinterpret_cast<i64>(memory.data) + places.offsets[i];
    for (size_t age = 0; age < machine.earlier.size(); ++age)
      if (auto [stamp, serial] = machine.earlier[age]->findAccess(address, places.size, races);
          stamp)
        throw Fault{"overlap", list(memory.name(), places.offsets[i], age,
                                    machine.earlier[age]->ledger.describe(stamp, serial),
                                    x.ledger().describe(access.stampAt(i), x.cluster().serial))};
    // In another schedule, such a read may come after the trigger.
    for (Machine *earlier : machine.earlier)
      if (flags & kWrite && earlier->hasTriggered &&
          earlier->findAccess(address, places.size, isRead).first)
        x.ledger().doubt("trigger", x.op());
  }
}

} // namespace sim
