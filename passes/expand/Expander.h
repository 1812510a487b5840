// The rewrites of `tile-expand`, and the builder that they share.
#ifndef TILEWRIGHT_PASSES_EXPAND_EXPANDER_H
#define TILEWRIGHT_PASSES_EXPAND_EXPANDER_H

#include "dialect/tile/Ops.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tilewright::expand {
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;

/// Builds the replacement of one op, in front of it.
class Expander : public mlir::ImplicitLocOpBuilder {
public:
  explicit Expander(mlir::Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  /// A tile in `layout`, with the elements of `like`.
  mlir::RankedTensorType tileType(Type like, const RegisterLayout &layout);
  SmallVector<Type> tileTypes(ValueRange like, const RegisterLayout &layout);

  /// `value` with its elements in the threads that `layout` gives them.
  Value moved(Value value, const RegisterLayout &layout);
  SmallVector<Value> moved(ValueRange values, const RegisterLayout &layout);

  /// `value` with the layout of `type`, under that very name.
  Value converted(Value value, Type type);

  /// A new buffer for the elements of `like`; row-major unless a layout is given.
  Value scratch(Type like, ArrayRef<int64_t> extents, mlir::Attribute layout = {});
  /// A new buffer that holds the tile `value`.
  Value staged(Value value, mlir::Attribute layout = {});

  /// Replaces the op by `results`, converted to the layouts of its own.
  void finish(ValueRange results);

private:
  mlir::Operation *op;
};

void rewrite(tile::ReduceOp op, Expander &b);
void rewrite(tile::ScanOp op, Expander &b);
void rewrite(tile::SortOp op, Expander &b);
void rewrite(tile::ReshapeOp op, Expander &b);
void rewrite(tile::ExtractOp op, Expander &b);
void rewrite(tile::ConcatOp op, Expander &b);
void rewrite(tile::GatherOp op, Expander &b);
void rewrite(tile::HistogramOp op, Expander &b);
void rewrite(tile::DotOp op, Expander &b);
/// For `tile.bitcast` and `tile.unpack`.
void keepPartsTogether(mlir::Operation *op, Expander &b);

} // namespace tilewright::expand

#endif
