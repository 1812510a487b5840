// The choices that inference makes in one kernel, and the tiles that link them.
#ifndef TILEWRIGHT_PASSES_INFER_GRAPH_H
#define TILEWRIGHT_PASSES_INFER_GRAPH_H

#include "passes/infer/Rule.h"

#include <deque>

namespace tilewright::infer {

/// One choice of a layout: that of an op, or of a tile which a loop or a branch carries.
struct Node : Rule {
  unsigned index = 0;
  /// How often it runs, by a guess where a loop's bounds are not constants.
  int64_t frequency = 1;
  mlir::Attribute layout;
  /// The node that suggested the layout.
  const Node *origin = nullptr;
  /// Whether the author has decided the layout.
  bool fixed = false;

  bool allows(mlir::Attribute choice) const { return choice && (!accepts || accepts(choice)); }
};

struct End {
  Node *node = nullptr;
  const Port *port = nullptr;

  mlir::Attribute layout() const { return port->layoutFor(node->layout); }
};

/// A tile: where it is made, and where some layout is wanted of it.
struct Link {
  End source;
  SmallVector<End, 2> users;
  int64_t frequency = 1;
  /// Whether the hardware may still be writing it.
  bool inFlight = false;
};

struct Graph {
  std::deque<Node> nodes;
  /// The tiles with no layout that are not `cheap`.
  llvm::DenseMap<mlir::Value, Link> links;
  /// The tiles that are computed again in each layout that is wanted, with the length of the
  /// longest chain of ops that this takes. Their ops have no node.
  llvm::DenseMap<mlir::Value, unsigned> cheap;

  const Link *linkOf(const Port &port) const {
    auto found = links.find(port.value);
    return found == links.end() ? nullptr : &found->second;
  }
};

/// Whether `type` is a tile that has no layout yet.
inline bool lacksLayout(mlir::Type type) {
  return mlir::isa<mlir::RankedTensorType>(type) && !tile::hasLayout(type);
}

/// The scope whose warps run `op`.
inline tile::WarpScope scopeAround(mlir::Operation *op) {
  return op->getParentOfType<tile::WarpScope>();
}

// The steps of the pass, in order.

/// Makes each loop that advances a tile by a scalar carry that scalar instead, so that the tile can
/// be recomputed in any layout.
void carryScalars(tile::KernelOp kernel);

/// Builds the graph, and fixes the layouts that the author has decided. Fails if pins clash.
mlir::LogicalResult buildGraph(tile::KernelOp kernel, const AlignmentAnalysis &alignment,
                               Graph &graph);

void chooseLayouts(Graph &graph);

/// Writes the layouts into the IR, with the conversions and the recomputed tiles that they need.
void applyLayouts(tile::KernelOp kernel, Graph &graph);

} // namespace tilewright::infer

#endif
