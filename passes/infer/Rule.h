// What an op tells layout inference about its tiles.
//
// An op makes one choice: the layout of its *key* tile. The layouts of its other tiles follow from
// that. The rule says how, which choices it suggests, and what each would cost. To teach inference
// a new op, write a `describe` for it in Rules.cpp or
// HopperRules.cpp. An op with none ties all its tiles of one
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
  /// Whether the result is written asynchronously, and so cannot be converted before its next use.
  bool startsFlight = false;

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
  /// An op that makes several choices sets `parts`, and is described once for each.
  unsigned part = 0, parts = 1;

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

/// The same for the hopper dialect. Returns false if the op needs no rule of its own.
bool describeHopperOp(Rule &rule);

/// An access to global memory through pointers of the key's shape.
struct GlobalAccess {
  /// `mask` may be null.
  mlir::Value pointers, mask;
  unsigned elementBytes = 1;
  bool writes = false;
  /// The most that one instruction moves.
  unsigned maxBytes = 16;
  /// Whether instructions must be as wide as the pointers allow, even if threads then idle.
  bool needsWidth = false;
};

/// Suggests coalesced layouts for the access, and prices every other.
void describeGlobalAccess(Rule &rule, const GlobalAccess &access);

/// The way back from a product's operand: a dot operand's parent, and any other layout itself.
mlir::Attribute parentOfOperand(mlir::Attribute layout);

/// A blocked layout that gives each thread up to `block` neighbours, but leaves no thread idle for
/// that. Lanes, then warps, run along `order`.
mlir::Attribute busyLayout(mlir::RankedTensorType type, unsigned warps, Coordinates block,
                           ArrayRef<int64_t> order);

/// The layout of a tile about which nothing is known.
mlir::Attribute defaultLayout(mlir::RankedTensorType type, unsigned warps);

} // namespace tilewright::infer

#endif
