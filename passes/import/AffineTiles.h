// Tiles of integers and pointers that rise evenly along each dimension.
#ifndef TILEWRIGHT_PASSES_IMPORT_AFFINETILES_H
#define TILEWRIGHT_PASSES_IMPORT_AFFINETILES_H

#include "dialect/tile/Ops.h"

namespace tilewright::triton {

/// `factor` times `symbol`, or `factor` alone if that scalar is null. Pointers count bytes.
struct Slope {
  int64_t factor = 0;
  mlir::Value symbol = {};

  bool is(int64_t constant) const { return factor == constant && !symbol; }
};

/// Element (i, j) is `first + i * slopes[0] + j * slopes[1]`, unless the tile straddles an
/// overflow.
struct AffineTile {
  mlir::Value first;
  SmallVector<Slope, 2> slopes;

  bool isUniform() const {
    return llvm::all_of(slopes, [](Slope slope) { return slope.is(0); });
  }
};

/// Finds all such tiles of a kernel, and computes the first element of each as a scalar beside it.
/// A loop must carry scalars, and no tiles, for those to be found.
class AffineTiles {
public:
  explicit AffineTiles(tile::KernelOp kernel);

  /// A scalar is a uniform tile of rank 0.
  std::optional<AffineTile> of(mlir::Value value) const;

private:
  std::optional<AffineTile> compute(mlir::Operation *op) const;

  llvm::DenseMap<mlir::Value, AffineTile> known;
};

} // namespace tilewright::triton

#endif
