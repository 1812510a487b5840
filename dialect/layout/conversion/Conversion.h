// The conversion planner. A plan is data: a cost model ranks it, a checker proves it, the lowering
// emits it and `explain` prints it. Register vectors are those of a `ByteLayout`.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_CONVERSION_CONVERSION_H
#define TILEWRIGHT_DIALECT_LAYOUT_CONVERSION_CONVERSION_H

#include "dialect/layout/conversion/SharedAccess.h"

#include <variant>

namespace tilewright {

/// A conversion within each warp's registers, the same for every repeat. In thread `t`:
///
///     X[r] = source[r ^ before(t)]
///     Y[resultSteps(s) ^ resultBytes(i)] =
///         X[sourceSteps(s) ^ sourceBytes(i)] of lane laneSteps(s) ^ sourceLane(t)
///     result[r] = Y[r ^ after(t)]
///
/// Each step `s` moves one word. The first and last lines are selects, where they are needed.
struct Exchange {
  enum class Mover {
    /// Every lane is its own source.
    None,
    Shuffle,
    /// `movmatrix`, whose pattern of lanes and halves replaces the choice of lane.
    Transpose,
  };

  Mover mover = Mover::None;
  Basis before, after, sourceLane;
  Basis sourceBytes, resultBytes;
  Basis sourceSteps, resultSteps, laneSteps;
};

/// A conversion through shared memory. One repeat has 2^addressBits bytes. It is cut into *pieces*
/// by its highest address bits. A *round* writes some pieces to a *slot* of the scratch, and reads
/// them back after a barrier. With two slots, a round's reads overlap the next one's writes.
struct SharedRoute {
  SharedAccess store, load;
  unsigned addressBits = 0, pieceBits = 0;
  int64_t pieces = 1, piecesPerRound = 1, slots = 1;
  /// Whether each warp has a scratch of its own, and needs only its own barrier.
  bool withinWarps = false;

  int64_t rounds() const { return (pieces + piecesPerRound - 1) / piecesPerRound; }
  int64_t slotBytes() const { return piecesPerRound << pieceBits; }
  /// The size of the scratch: of one warp's, if `withinWarps`.
  int64_t bytes() const { return slots * slotBytes(); }
  /// Where a piece lies in the scratch. Piece `p` belongs to repeat `p >> (addressBits -
  /// pieceBits)`.
  int64_t offsetOf(int64_t piece) const { return piece % (slots * piecesPerRound) << pieceBits; }

  struct Stage {
    enum Kind { Write, Barrier, Read } kind;
    int64_t firstPiece = 0, endPiece = 0;
  };
  SmallVector<Stage> schedule() const;
};

enum class Route { Rename, Permute, Shuffle, Movmatrix, Shared };
llvm::StringRef nameOf(Route route);

struct ConversionPlan {
  Route route = Route::Rename;
  std::variant<Exchange, SharedRoute> steps;
  /// For the whole tile.
  Cost cost;
  /// The cost model's estimate; 0 for a renaming.
  int64_t cycles = 0;

  const SharedRoute *sharedRoute() const { return std::get_if<SharedRoute>(&steps); }
  bool leavesThreads() const { return route != Route::Rename && route != Route::Permute; }
};

struct ConversionLimits {
  /// The least budget with which every conversion is possible.
  static constexpr int64_t kLeastBudget = 128;

  /// The bytes of shared memory that the conversion may use, for all warps together.
  int64_t budget = 1 << 16;
  /// Whether the target has `stmatrix`.
  bool storeMatrices = true;
};

/// The cheapest plan. The layouts have the same shape and warps, and no repeated registers.
ConversionPlan planConversion(const RegisterLayout &source, const RegisterLayout &result,
                              unsigned elementBytes, const ConversionLimits &limits = {});

/// Runs `plan` on a model of the hardware, and fails unless every register of every thread gets
/// its element, within the scratch and with a barrier between accesses that conflict.
Error checkConversion(const ConversionPlan &plan, const RegisterLayout &source,
                      const RegisterLayout &result, unsigned elementBytes);

/// Whether every thread, or every warp, already holds all that it must get.
bool staysInThreads(const ByteLayout &source, const ByteLayout &result);
bool staysInWarps(const ByteLayout &source, const ByteLayout &result);

// The routes, for `planConversion` to choose from. The first two need `staysInWarps`.

std::optional<ConversionPlan> planExchange(const ByteLayout &source, const ByteLayout &result);
std::optional<ConversionPlan> planMovmatrix(const ByteLayout &source, const ByteLayout &result);
ConversionPlan planSharedRoute(ByteLayout source, ByteLayout result, unsigned repeats,
                               bool withinWarps, const ConversionLimits &limits);

} // namespace tilewright

#endif
