// Hands out many small arrays of zeros, and frees them all at once.
#pragma once

#include "base/Basics.h"

#include <sys/mman.h>

namespace sim {

class Arena {
public:
  /// `words` is a power of two, up to 1024.
  u64 *take(size_t words) {
    if (std::vector<u64 *> &spare = spares[lowestBit(words)]; !spare.empty()) {
      u64 *array = spare.back();
      spare.pop_back();
      std::fill_n(array, words, 0);
      return array;
    }
    if (words > left)
      grow();
    left -= words;
    std::fill_n(next, words, 0);
    return std::exchange(next, next + words);
  }
  void giveBack(u64 *array, size_t words) { spares[lowestBit(words)].push_back(array); }

private:
  /// A large arena takes huge pages, since faults would otherwise cost more than the checks.
  void grow() {
    constexpr size_t small = 32 << 10, huge = 2 << 20;
    size_t bytes = chunks.size() * small < huge ? small : huge;
    void *chunk = std::aligned_alloc(bytes == huge ? huge : 64, bytes);
    if (!chunk)
      throw std::bad_alloc();
    chunks.emplace_back(next = static_cast<u64 *>(chunk));
    left = bytes / sizeof(u64);
    if (bytes == huge)
      madvise(chunk, bytes, MADV_HUGEPAGE);
  }

  std::vector<Zeros<u64>> chunks;
  std::vector<u64 *> spares[11];
  u64 *next = nullptr;
  size_t left = 0;
};

} // namespace sim
