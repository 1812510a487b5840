// The cost model that ranks ways of moving data.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_CONVERSION_COST_H
#define TILEWRIGHT_DIALECT_LAYOUT_CONVERSION_COST_H

#include "dialect/layout/Bits.h"

namespace tilewright {

/// The work of one warp.
struct Cost {
  /// Passes through the SM's shared-memory crossbar, which shuffles use too. One moves 128 bytes.
  int64_t passes = 0;
  /// Shared-memory and shuffle instructions.
  int64_t transfers = 0;
  /// Selects and byte permutations.
  int64_t arithmetic = 0;
  /// Cycles in which the warp waits for a transfer or a barrier.
  int64_t latency = 0;

  static constexpr int64_t kTransferLatency = 25;
  static constexpr int64_t kBarrierLatency = 25;

  Cost operator+(const Cost &other) const {
    return {passes + other.passes, transfers + other.transfers, arithmetic + other.arithmetic,
            latency + other.latency};
  }
  Cost operator*(int64_t times) const {
    return {passes * times, transfers * times, arithmetic * times, latency};
  }

  /// An estimate for a block of `warps` warps. Each of an SM's four schedulers issues for its own
  /// warps, and all share one crossbar: with other blocks, if this one has fewer than four warps.
  /// Issuing and crossing overlap, but not perfectly.
  int64_t cycles(unsigned warps) const {
    int64_t crossbar = passes * std::max(warps, 4u);
    int64_t issue = (warps + 3) / 4 * (2 * passes + 2 * transfers + 2 * arithmetic);
    return std::max(crossbar, issue) + std::min(crossbar, issue) / 4 + latency;
  }
};

/// The byte permutations needed for each word whose bytes are the registers `bytes`, in a tile
/// that is packed in register order. See `ByteLayout`.
inline int64_t repackingCost(ArrayRef<Bits> bytes) {
  if (bytes.size() < 2)
    return 1;
  return bytes[0] != 1 ? 2 : bytes[1] != 2;
}

} // namespace tilewright

#endif
