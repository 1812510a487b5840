#include "machine/Registers.h"

namespace sim {

Value Origin::toValue() const {
  const char *names[] = {"unset",    "loaded",  "multiplied", "copied",
                         "shuffled", "divided", "shifted"};
  return list(names[kind], op, list(memory, number), offset);
}

Registers::Registers(const Program &program, int threads)
    : threads(threads), warps(threads / kWarp), layout(program.registers.data()),
      planeCount(program.planes), storage(zeros<u32>(planeCount * threads + 16)),
      doubts(program.registers.size()), lanes(doubts.size() * warps), isDetailed(doubts.size()),
      details(doubts.size()) {
  // Planes start at cache lines.
  words = storage.get() + -reinterpret_cast<uintptr_t>(storage.get()) % 64 / sizeof(u32);
}

void Registers::reset() {
  std::fill(doubts.begin(), doubts.end(), u32(lowBits(warps)));
  std::fill(lanes.begin(), lanes.end(), kFullWarp);
  std::fill(isDetailed.begin(), isDetailed.end(), 0);
}

int Registers::firstUnknown(const std::vector<int> &regs, const Threads &set) const {
  int found = -1;
  for (int reg : regs)
    if (isUnknown(reg, set)) {
      if (!origin(reg).isArithmetic())
        return reg;
      found = found < 0 ? reg : found;
    }
  return found;
}

void Registers::setShadow(int reg, int thread, u64 bits, const Origin &origin) {
  if (!isDetailed[reg]) {
    if (!details[reg])
      details[reg] = std::make_unique<Detail>();
    details[reg]->bits.assign(threads, ~u64(0));
    isDetailed[reg] = true;
  }
  details[reg]->origin = origin;
  details[reg]->bits[thread] = bits;
  int warp = thread / kWarp;
  lanes[size_t(reg) * warps + warp] = unknownLanes(reg, warp) | 1u << thread % kWarp;
  doubts[reg] |= 1u << warp;
}

} // namespace sim
