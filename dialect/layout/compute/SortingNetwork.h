// A bitonic sorting network along one dimension, cut into parts that each have a layout to suit.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_SORTINGNETWORK_H
#define TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_SORTINGNETWORK_H

#include "dialect/layout/RegisterLayout.h"

namespace tilewright {

/// A step has a *distance* d: positions i and i ^ d meet, and the smaller element takes the lower
/// one. Two sorted runs of n merge in the steps 2n - 1, n / 2, n / 4, ... 1, so no run is ever
/// reversed. A layout that has the distances among its registers, and their highest digits nowhere
/// else, needs just one `min` or `max` for each element and step.
///
/// To keep only the first k, runs of k are sorted. Then each meets the mirror image of another, the
/// half with the larger elements is dropped, and the steps k / 2, ... 1 sort what is left.
struct SortingNetwork {
  struct Part {
    RegisterLayout layout;
    SmallVector<int64_t> distances;
    /// If only the lower half of the axis goes on: the layout in which the part leaves it.
    std::optional<RegisterLayout> half;
  };

  /// Unsorted elements may stand anywhere, so the network first renumbers them, to make neighbours
  /// of those that lie close. See `permutedDigits`.
  Coordinates order;
  SmallVector<Part, 0> parts;

  /// The axis's extent and `kept` are powers of two.
  SortingNetwork(const RegisterLayout &source, unsigned axis, int64_t kept);
};

/// The layout of the tile whose digit `i` along `axis` is digit `order[i]` of this one.
RegisterLayout permutedDigits(const RegisterLayout &layout, unsigned axis, ArrayRef<int64_t> order);

} // namespace tilewright

#endif
