// What is known about how integers, pointers and masks vary across a tile. It does not depend on
// layouts, so layout inference and lowering both use it.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_ALIGNMENT_H
#define TILEWRIGHT_PASSES_ANALYSIS_ALIGNMENT_H

#include "dialect/tile/Ops.h"

namespace tilewright {

/// How a value changes when one digit of the element's position (see `Shape`) rises by 1 and the
/// others stay, wherever in the tile that happens. Pointers count bytes.
struct Step {
  /// The change, if it is the same constant everywhere.
  std::optional<int64_t> exact;
  /// The change is a multiple of 2^trailingZeros.
  unsigned trailingZeros = 0;

  bool isZero() const { return exact == 0; }
  bool operator==(const Step &other) const {
    return exact == other.exact && trailingZeros == other.trailingZeros;
  }
};

struct Variation {
  /// A step for each index bit, then one for each dimension's odd digit. None for a scalar.
  SmallVector<Step> steps;
  /// The first element is a multiple of 2^firstTrailingZeros.
  unsigned firstTrailingZeros = 0;
  /// The value of every element, if it is a known constant.
  std::optional<int64_t> constant;
  bool nonNegative = false;

  /// Every element whose index has none of the bits `fixed` is a multiple of 2^result.
  unsigned trailingZeros(Bits fixed = 0) const;
  bool operator==(const Variation &other) const;
};

class AlignmentAnalysis {
public:
  explicit AlignmentAnalysis(tile::KernelOp kernel);

  Variation of(mlir::Value value) const;

  /// The longest run of neighbours in memory that one instruction of at most `maxBytes` can move:
  /// index bits, lowest address first, along which `pointers` rise by whole elements, `mask` (which
  /// may be null) stays the same, and the first address is aligned. Only `allowed` bits are used.
  Basis vectorBits(mlir::Value pointers, mlir::Value mask, unsigned elementBytes,
                   Bits allowed = ~Bits(0), unsigned maxBytes = 16) const;

  /// The same within the layout of `pointers`, as vectors of register bits of `tile::layoutOf`.
  Basis vectorRegisters(mlir::Value pointers, mlir::Value mask, unsigned elementBytes,
                        unsigned maxBytes = 16) const;

private:
  class Walker;

  llvm::DenseMap<mlir::Value, Variation> known;
};

} // namespace tilewright

#endif
