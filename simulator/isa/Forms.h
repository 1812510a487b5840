// The meanings of instructions that compute registers from registers.
#pragma once

#include "machine/Program.h"

#include <utility>

namespace sim {

constexpr int kMostOperands = 4;

/// The words of `count` neighbouring threads, which are whole warps. A result may lie where a
/// source does.
struct Planes {
  const u32 *low[kMostOperands], *high[kMostOperands];
  u32 *lowOut[kMostOperands], *highOut[kMostOperands];
  int count;
};
using Kernel = std::function<void(const Planes &)>;

struct Form {
  /// How unknown bits pass from the sources to the results.
  enum Rule {
    Whole,   ///< Any unknown bit spoils the result; in packed pairs, only its own half.
    Packed,  ///< The first source makes the high half, the second the low half.
    Upward,  ///< Carries run only towards the high bits.
    Bitwise, ///< A bit is known if it comes out the same whatever the unknown bits are.
    Moved,   ///< The first `dataSources` are only moved about, under the control of the others.
  };

  explicit Form(const Value &description);
  bool has(const char *word) const {
    return std::find(words.begin(), words.end(), word) != words.end();
  }
  /// From `rn`, `rni` and their kin.
  Rounding rounding() const;

  std::string name;
  std::vector<Type> results, sources;
  Rule rule;
  size_t dataSources;
  std::vector<std::string> words; ///< The modifiers that matter.
  i64 number;                     ///< What it means depends on the name.
  Kernel kernel;
};

// Each returns an empty kernel for a name that is not its own.
Kernel integerKernel(const Form &form);
Kernel floatKernel(const Form &form);
Kernel conversionKernel(const Form &form);

template <class T>
T laneOf(const u32 *low, const u32 *high, int i) {
  if constexpr (sizeof(T) == 8)
    return bitCast<T>(u64(high[i]) << 32 | low[i]);
  else if constexpr (std::is_same_v<T, float>)
    return bitCast<float>(low[i]);
  else
    return T(low[i]);
}

template <class T>
void setLane(u32 *low, u32 *high, int i, T value) {
  if constexpr (sizeof(T) == 8) {
    low[i] = u32(bitCast<u64>(value));
    high[i] = u32(bitCast<u64>(value) >> 32);
  } else if constexpr (std::is_same_v<T, float>) {
    low[i] = canonical(value);
  } else {
    low[i] = u32(value);
  }
}

template <class Result, class... Sources, class Compute, size_t... Index>
[[gnu::flatten]] void mapLanes(const Planes &given, Compute compute,
                               std::index_sequence<Index...>) {
  const Planes p = given;
#pragma GCC ivdep
  for (int i = 0; i < (p.count & -kWarp); ++i)
    setLane<Result>(p.lowOut[0], p.highOut[0], i,
                    Result(compute(laneOf<Sources>(p.low[Index], p.high[Index], i)...)));
}

/// A loop that the C++ compiler can vectorise. A float result that is NaN becomes the GPU's NaN.
template <class Result, class... Sources, class Compute>
Kernel map(Compute compute) {
  return [compute](const Planes &p) {
    mapLanes<Result, Sources...>(p, compute, std::index_sequence_for<Sources...>());
  };
}

/// For the rarer forms. `compute` gets each source's bits, extended as its type asks, and sets the
/// results'.
Kernel mapSlowly(const Form &form, std::function<void(const i64 *sources, u64 *results)> compute);
/// The same, with one result. It works on each half of packed pairs in turn.
Kernel mapElements(const Form &form, std::function<u64(i64, i64, i64, i64)> compute);
/// Runs a kernel with the CPU's rounding mode set.
Kernel inMode(Rounding mode, bool flushes, Kernel kernel);

/// Calls `make` with a value of the C++ type of an integer type of 16 bits or more.
template <class Make>
Kernel byInteger(const Type &type, Make make) {
  if (type.isSigned)
    return type.size == 8 ? make(i64()) : type.size == 4 ? make(i32()) : make(i16());
  return type.size == 8 ? make(u64()) : type.size == 4 ? make(u32()) : make(u16());
}

/// The same, where the low bits of a result depend only on the low bits of the sources.
template <class Make>
Kernel byWidth(const Type &type, Make make) {
  return type.size == 8 ? make(u64()) : make(u32());
}

} // namespace sim
