// The elements of a tile that share an instruction or a computation, because their positions are
// neighbours. Layout inference prices these runs, and the lowering emits them.
#ifndef TILEWRIGHT_PASSES_ANALYSIS_RUNS_H
#define TILEWRIGHT_PASSES_ANALYSIS_RUNS_H

#include "passes/analysis/Alignment.h"

namespace tilewright {

/// The index bits that only count registers. A run must lie within them.
Bits registerDigits(const RegisterLayout &layout);

/// A run of such bits as vectors of register bits, for a scalar or a tile of `type`.
Basis runInRegisters(mlir::Type type, Basis run);

/// Like `AlignmentAnalysis::vectorBits`, for the elements of `buffer` at `positions`. A run lies
/// wholly inside the buffer or wholly outside.
Basis bufferRun(const AlignmentAnalysis &alignment, tile::SharedType buffer,
                mlir::ValueRange positions, mlir::Value mask, Bits allowed);

/// Consecutive positions of random numbers that have one seed.
struct RandomRun {
  /// Philox gives a block of this many words for each counter.
  static constexpr unsigned kBlockWords = 4;

  RandomRun(const AlignmentAnalysis &alignment, mlir::Value seeds, mlir::Value positions,
            Bits allowed);

  /// The blocks that a run may reach into.
  unsigned blocks() const { return llvm::divideCeil(bit(bits.size()) + startBits, kBlockWords); }

  /// The index bits along which the position rises by 1, 2, 4 and so on.
  Basis bits;
  /// The bits that the first position's place in its block may have.
  Bits startBits = 0;
};

} // namespace tilewright

#endif
