// The cheapest answers to many linked yes-or-no questions, as a minimum cut.
#ifndef TILEWRIGHT_PASSES_INFER_MINCUT_H
#define TILEWRIGHT_PASSES_INFER_MINCUT_H

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SmallVector.h"

#include <vector>

namespace tilewright::infer {

class MinCut {
public:
  static constexpr int64_t kForbidden = INT64_MAX / 4;

  unsigned addQuestion();

  /// A yes to `question` costs `cost` more than a no. It may be negative.
  void priceYes(unsigned question, int64_t cost) { excess[question] += cost; }

  /// A no to `no` together with a yes to `yes` costs `cost`, which is not negative.
  void pricePair(unsigned no, unsigned yes, int64_t cost);

  /// The questions to answer with yes: of the cheapest sets, the smallest.
  llvm::BitVector solve();

private:
  /// Edges `2i` and `2i + 1` are each other's reverse.
  struct Edge {
    unsigned to;
    int64_t capacity;
  };

  std::vector<int64_t> excess;
  std::vector<llvm::SmallVector<unsigned, 4>> outgoing;
  std::vector<Edge> edges;
};

} // namespace tilewright::infer

#endif
