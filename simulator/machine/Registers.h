// A block's registers, and which of their bits derive from something never written.
#pragma once

#include "machine/Program.h"

namespace sim {

/// Where unknown bits come from.
struct Origin {
  /// The last two are results that the hardware gives, but that the source language leaves
  /// undefined.
  enum Kind { Unset, Loaded, Multiplied, Copied, Shuffled, Divided, Shifted } kind = Unset;
  int op = 0;     ///< For `Unset`, the register.
  int memory = 0; ///< As `Memory::name` has them: the space, and the number.
  int number = 0;
  i64 offset = 0;

  bool isArithmetic() const { return kind >= Divided; }
  Value toValue() const;
};

class Registers {
public:
  Registers(const Program &program, int threads);
  /// Makes every register unset. The planes keep their words.
  void reset();

  u32 *plane(int index) const { return words + size_t(index) * threads; }
  u32 *low(int reg) const { return plane(layout[reg].low); }
  const u32 *high(int reg) const { return plane(layout[reg].high); }
  u32 *highOut(int reg) const { return plane(layout[reg].highOut); }
  bool isWide(int reg) const { return layout[reg].isWide(); }
  u64 get(int reg, int thread) const { return u64(high(reg)[thread]) << 32 | low(reg)[thread]; }
  void set(int reg, int thread, u64 value) {
    low(reg)[thread] = u32(value);
    highOut(reg)[thread] = u32(value >> 32);
  }

  /// The warps in which some lane has an unknown bit.
  u32 unknownWarps(int reg) const { return doubts[reg]; }
  u32 unknownLanes(int reg, int warp) const {
    return doubts[reg] >> warp & 1 ? lanes[size_t(reg) * warps + warp] : 0;
  }
  bool isUnknown(int reg, const Threads &set) const {
    for (int warp : BitsOf{doubts[reg] & set.warps()})
      if (unknownLanes(reg, warp) & set.lanes(warp))
        return true;
    return false;
  }
  /// The first that has unknown bits, or -1. One that was never written comes before an undefined
  /// one.
  int firstUnknown(const std::vector<int> &regs, const Threads &set) const;
  u64 shadow(int reg, int thread) const {
    if (!(unknownLanes(reg, thread / kWarp) >> thread % kWarp & 1))
      return 0;
    return isDetailed[reg] ? details[reg]->bits[thread] : ~u64(0);
  }
  Origin origin(int reg) const {
    return isDetailed[reg] ? details[reg]->origin : Origin{Origin::Unset, reg};
  }

  void markKnown(int reg, const Threads &set) {
    u32 &doubt = doubts[reg];
    doubt &= ~set.warps() | set.partialWarps();
    for (int warp : BitsOf{doubt & set.partialWarps()})
      if (!(lanes[size_t(reg) * warps + warp] &= ~set.lanes(warp)))
        doubt &= ~(1u << warp);
  }
  /// Gives one thread's register unknown bits. Call it after `markKnown`.
  void spoil(int reg, int thread, u64 bits, const Origin &origin) {
    if (bits)
      setShadow(reg, thread, bits, origin);
  }

  u64 fingerprint(u64 seed) const {
    return hashBytes(seed, words, planeCount * threads * sizeof(u32));
  }

  const int threads, warps;

private:
  struct Detail {
    Origin origin;
    std::vector<u64> bits;
  };
  void setShadow(int reg, int thread, u64 bits, const Origin &origin);

  const RegisterPlanes *layout;
  size_t planeCount;
  Zeros<u32> storage;
  u32 *words;
  std::vector<u32> doubts, lanes;
  /// Without details, all bits of an unknown lane are unknown.
  std::vector<u8> isDetailed;
  std::vector<std::unique_ptr<Detail>> details;
};

} // namespace sim
