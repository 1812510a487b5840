// What the rules for reductions and scans share.
#ifndef TILEWRIGHT_PASSES_LOWER_TILE_COMBINER_H
#define TILEWRIGHT_PASSES_LOWER_TILE_COMBINER_H

#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// One plain value for each of the tiles that are combined together.
using Tuple = SmallVector<Value, 2>;

/// Computes with tuples, through the region of a reduction or scan.
class Combiner {
public:
  Combiner(Operation *op, Lowering &b);

  Tuple combine(const Tuple &first, const Tuple &second);
  /// Combines two tuples that other threads may see swapped, to the same bits in all of them. The
  /// i1 `isFirst` says whether `own` comes first.
  Tuple combineInOrder(const Tuple &own, const Tuple &other, Value isFirst);
  /// A null condition is true.
  Tuple select(Value condition, const Tuple &ifTrue, const Tuple &ifFalse);
  /// The `tuples` of the lane whose number is this one's XOR the i32 `lanes`.
  SmallVector<Tuple> exchange(ArrayRef<Tuple> tuples, Value lanes);

  /// The combiner's one op, if that takes just its two arguments; else null.
  Operation *onlyOp() const;
  /// What leaves every tuple as it is; empty if that is unknown.
  Tuple identity();

  /// The tuple in each register of `tiles`, and back.
  SmallVector<Tuple> read(ValueRange tiles);
  void define(ValueRange tiles, ArrayRef<Tuple> tuples);

  /// Failure if the region could not be lowered, which has been reported.
  LogicalResult status() const { return outcome; }

private:
  mlir::Block &body;
  Lowering &b;
  LogicalResult outcome = mlir::success();
};

/// Reports an op whose data would have to change warps.
LogicalResult refuseUnexpanded(Operation *op);

} // namespace tilewright::lower

#endif
