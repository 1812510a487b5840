// A kernel as Python has decoded it: an entry with all its calls inlined, whose operands are all
// registers.
#pragma once

#include "base/Numbers.h"
#include "base/Value.h"

#include <functional>

namespace sim {

struct Lanes;
using Run = std::function<void(Lanes &)>;

/// A register's words lie in *planes*, each of which has 32 bits for every thread. Reading the high
/// half of a narrow register gives the plane of zeros, and writing it goes to a plane that nobody
/// reads.
struct RegisterPlanes {
  static constexpr int kZeros = 0, kSink = 1, kFirstFree = 2;
  int low, high, highOut;
  bool isWide() const { return highOut != kSink; }
};

struct Op {
  Run run;
  int pc = 0;
  int guard = -1;
  int gathers =
      0; ///< How many neighbouring threads must run it together: 0, a warp or a warpgroup.
  int members = -1; ///< The register whose lane mask narrows that.
  bool isNegated = false;
  bool isTarget = false;   ///< Of a branch, so diverged threads may meet here.
  bool isPure = false;     ///< It touches registers alone.
  bool isMov = false;      ///< It sets a register to a constant, or copies one.
  bool isRenaming = false; ///< It copies registers, which ptxas does by renaming.
  bool isWgmma = false;
  bool usesMbarrier = false;
  std::vector<int> reads, writes;
};

struct Program {
  std::vector<Op> ops;
  std::vector<RegisterPlanes> registers;
  int planes = RegisterPlanes::kFirstFree;
  bool hasMbarriers = false;
};

} // namespace sim
