// Sets of one block's threads.
#pragma once

#include "base/Basics.h"

#include <immintrin.h>

namespace sim {

/// The lanes of a warp whose word is not zero.
inline u32 nonzeroLanes(const u32 *words) {
  u32 zero = 0;
  for (int i = 0; i < 4; ++i) {
    __m256i part = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(words) + i);
    __m256i equal = _mm256_cmpeq_epi32(part, _mm256_setzero_si256());
    zero |= u32(_mm256_movemask_ps(_mm256_castsi256_ps(equal))) << 8 * i;
  }
  return ~zero;
}

class Threads {
public:
  static Threads firstOf(int count) {
    Threads set;
    for (int warp = 0; warp * kWarp < count; ++warp)
      set.put(warp, u32(lowBits(count - warp * kWarp)));
    return set;
  }
  static Threads inWarp(int warp, u32 lanes) {
    Threads set;
    set.put(warp, lanes);
    return set;
  }
  static Threads only(int thread) { return inWarp(thread / kWarp, 1u << thread % kWarp); }

  /// A bit for each warp that has a thread in the set.
  u32 warps() const { return present; }
  /// The same, for the warps that are not wholly in it.
  u32 partialWarps() const { return partial; }
  u32 lanes(int warp) const { return words[warp]; }
  explicit operator bool() const { return present; }
  bool has(int thread) const { return words[thread / kWarp] >> thread % kWarp & 1; }
  int first() const { return lowestBit(present) * kWarp + lowestBit(words[lowestBit(present)]); }
  int count() const {
    int total = 0;
    for (int warp : BitsOf{present})
      total += countBits(words[warp]);
    return total;
  }
  /// Whether the set is whole warps with no gap between them.
  bool isRange() const { return !partial && !((present + (present & -present)) & present); }

  void put(int warp, u32 lanes) {
    u32 bit = 1u << warp;
    words[warp] = lanes;
    present = lanes ? present | bit : present & ~bit;
    partial = lanes && lanes != kFullWarp ? partial | bit : partial & ~bit;
  }
  void add(int thread) { put(thread / kWarp, words[thread / kWarp] | 1u << thread % kWarp); }

  Threads &operator|=(const Threads &other) {
    for (int warp : BitsOf{other.present})
      put(warp, words[warp] | other.words[warp]);
    return *this;
  }
  Threads &operator-=(const Threads &other) {
    for (int warp : BitsOf{present & other.present})
      put(warp, words[warp] & ~other.words[warp]);
    return *this;
  }
  Threads operator|(const Threads &other) const { return Threads(*this) |= other; }
  Threads operator-(const Threads &other) const { return Threads(*this) -= other; }
  Threads operator&(const Threads &other) const {
    Threads both;
    for (int warp : BitsOf{present & other.present})
      both.put(warp, words[warp] & other.words[warp]);
    return both;
  }
  bool operator==(const Threads &other) const {
    return !std::memcmp(words, other.words, sizeof words);
  }

  /// The part of the set in some warps.
  Threads within(u32 chosen) const {
    Threads part;
    for (int warp : BitsOf{present & chosen})
      part.put(warp, words[warp]);
    return part;
  }

  template <class Visit>
  void forEach(Visit visit) const {
    for (int warp : BitsOf{present}) {
      int base = warp * kWarp;
      if (words[warp] == kFullWarp)
        for (int lane = 0; lane < kWarp; ++lane)
          visit(base + lane);
      else
        for (int lane : BitsOf{words[warp]})
          visit(base + lane);
    }
  }

  template <class Test>
  Threads where(Test test) const {
    Threads chosen;
    for (int warp : BitsOf{present}) {
      u32 lanes = 0;
      for (int lane : BitsOf{words[warp]})
        lanes |= u32(bool(test(warp * kWarp + lane))) << lane;
      chosen.put(warp, lanes);
    }
    return chosen;
  }

  u64 hash(u64 seed) const {
    for (int warp : BitsOf{present})
      seed = mix(seed, u64(warp) << 32 | words[warp]);
    return seed;
  }

private:
  u32 words[kMaxThreads / kWarp] = {};
  u32 present = 0, partial = 0;
};

/// Threads as a cluster sees them: `base` is the number there of their block's thread 0.
struct Crew {
  Threads set;
  int base = 0;

  Crew part(const Threads &threads) const { return {threads, base}; }
  int firstAgent() const { return base + set.first(); }
};

} // namespace sim
