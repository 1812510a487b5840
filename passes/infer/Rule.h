// What an op tells layout inference about its tiles.
//
// An op makes one choice: the layout of its *key* tile. The layouts of its other tiles follow from
// that. The rule says how, which choices it suggests, and what each would cost. To teach inference
// a new op, write a `describe` for it in Rules.cpp. An op with none ties all its tiles of one
// shape.
#ifndef TILEWRIGHT_PASSES_INFER_RULE_H
#define TILEWRIGHT_PASSES_INFER_RULE_H

#include "passes/analysis/Alignment.h"

#include <functional>

namespace tilewright::infer {

/// Sends the layout of one tile to that of another; to null if no layout would be a natural one.
using LayoutMap = std::function<mlir::Attribute(mlir::Attribute)>;

/// An operand or a result, and how its layout relates to the key's.
struct Port {
  mlir::Value value;
  /// Null for a result.
  mlir::OpOperand *use = nullptr;
  /// Both are empty if the tile has the key's layout. `fromKey` never gives null.
  LayoutMap fromKey, toKey;
  /// Whether a pin on one side binds the other.
  bool carriesPins = true;
  /// Whether the operand may have another name for the same map.
  bool takesAnyName = false;

  mlir::Attribute layoutFor(mlir::Attribute key) const { return fromKey ? fromKey(key) : key; }
  mlir::Attribute keyFor(mlir::Attribute layout) const { return toKey ? toKey(layout) : layout; }
};

/// Suggestions of an earlier kind spread first, and win ties.
enum class Anchor { Pin, Product, GlobalAccess, SharedAccess, None };

struct Rule {
  mlir::Operation *op = nullptr;
  /// The warps of the op's scope.
  unsigned warps = 0;
  const AlignmentAnalysis *alignment = nullptr;

  /// The type of the first tile that was tied.
  mlir::RankedTensorType key;
  /// An operand with no port may have any layout.
  SmallVector<Port, 3> ports;
  Anchor anchor = Anchor::None;
  SmallVector<mlir::Attribute, 2> suggestions;
  /// The layouts that the key can have; all, if empty. Such a rule must suggest one.
  std::function<bool(mlir::Attribute)> accepts;
  /// The cycles that the op takes with the key in a layout; if empty, one for each register.
  std::function<int64_t(mlir::Attribute)> cycles;

  /// Says that a tile has the key's layout.
  Port &tie(mlir::OpOperand &operand);
  Port &tie(mlir::Value result);
  /// Ties every operand and result that has the shape of `like`.
  void tieAll(mlir::Type like);

  /// Says that a tile's layout is `fromKey` of the key's. `toKey` is the way back.
  Port &derive(mlir::OpOperand &operand, LayoutMap fromKey, LayoutMap toKey);
  Port &derive(mlir::Value result, LayoutMap fromKey, LayoutMap toKey);

  void suggest(Anchor kind, mlir::Attribute layout);

  /// The map of the key tile in `layout`.
  RegisterLayout mapOf(mlir::Attribute layout) const {
    return tile::layoutOf(tile::withLayout(key, layout));
  }
  /// The cycles in which the scope issues `instructions` for each thread.
  int64_t issueCycles(int64_t instructions) const { return instructions * ((warps + 3) / 4); }
};

/// Fills in the rule of `rule.op`.
void describeOp(Rule &rule);

/// Suggests coalesced layouts for an access through `pointers`, which have the key's shape, and
/// prices every other. `mask` may be null. One instruction moves at most `maxBytes`.
void describeGlobalAccess(Rule &rule, mlir::Value pointers, mlir::Value mask, unsigned elementBytes,
                          bool writes, unsigned maxBytes = 16);

/// A blocked layout that gives each thread up to `block` neighbours, but wastes no thread on that.
/// Lanes, then warps, run along `order`; with `warpsOutside`, the warps start at its other end.
mlir::Attribute spreadLayout(mlir::MLIRContext *context, const Shape &shape, unsigned warps,
                             Coordinates block, ArrayRef<int64_t> order, bool warpsOutside = false);

/// The layout of a tile about which nothing is known.
mlir::Attribute defaultLayout(mlir::RankedTensorType type, unsigned warps);

} // namespace tilewright::infer

#endif
