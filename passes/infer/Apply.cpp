// Writes the chosen layouts into the IR.
#include "passes/infer/Graph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;

namespace tilewright::infer {
namespace {

/// "the pin at line 12"
std::string nameWithLine(StringRef name, Operation *op) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return ("the " + name + (place ? " at line " + std::to_string(place.getLine()) : "")).str();
}

/// Completes "the layout ...".
std::string reasonFor(const Node &node) {
  Operation *op = node.origin->op;
  StringRef name = op->getName().stripDialect();
  switch (node.origin->anchor) {
  case Anchor::Pin:
    return "of " + nameWithLine("pin", op);
  case Anchor::GlobalAccess:
    return "that coalesces " + nameWithLine(name, op);
  case Anchor::Product:
  case Anchor::SharedAccess:
    return "that suits " + nameWithLine(name, op);
  case Anchor::None:
    break;
  }
  return "that " + nameWithLine(name, op) + " has by default";
}

class LayoutWriter {
public:
  explicit LayoutWriter(Graph &graph) : graph(graph) {}

  void run(tile::KernelOp kernel) {
    SmallVector<Operation *> ops, obsolete;
    kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
      bool isCheap = op->getNumResults() == 1 && graph.cheap.contains(op->getResult(0));
      (isCheap ? obsolete : ops).push_back(op);
    });
    DenseMap<OpOperand *, End> users;
    for (Node &node : graph.nodes)
      for (const Port &port : node.ports) {
        Value value = port.value;
        if (port.use)
          users[port.use] = {&node, &port};
        else if (lacksLayout(value.getType()))
          value.setType(tile::withLayout(value.getType(), port.layoutFor(node.layout)));
      }

    SmallVector<Operation *> identities;
    for (Operation *op : ops) {
      auto convert = dyn_cast<tile::ConvertLayoutOp>(op);
      bool inferred = convert && (graph.links.contains(convert.getResult()) ||
                                  graph.links.contains(convert.getSource()) ||
                                  graph.cheap.contains(convert.getSource()));
      for (OpOperand &operand : op->getOpOperands())
        operand.set(supply(operand, users.lookup(&operand)));
      if (isa<tile::PinOp>(op) || (inferred && convert.getSource().getType() == convert.getType()))
        identities.push_back(op);
      else if (inferred && !op->hasAttr(tile::kCause))
        op->setAttr(tile::kCause, StringAttr::get(op->getContext(), "the kernel asks for it"));
    }
    for (Operation *op : identities) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
    for (Operation *op : llvm::reverse(obsolete))
      op->erase();
  }

private:
  /// The value that an operand gets. `user` is empty if its op takes any layout.
  Value supply(OpOperand &operand, const End &user) {
    Value value = operand.get();
    Operation *op = operand.getOwner();
    auto convert = dyn_cast<tile::ConvertLayoutOp>(op);
    if (graph.cheap.contains(value)) {
      tile::WarpScope scope = scopeAround(op);
      if (convert)
        return recompute(value, convert.getType().getEncoding(), op);
      return recompute(
          value,
          user.node ? user.layout()
                    : defaultLayout(cast<RankedTensorType>(value.getType()), scope.getScopeWarps()),
          op);
    }
    auto link = graph.links.find(value);
    if (!user.node || convert || link == graph.links.end())
      return value;
    RankedTensorType wanted = tile::withLayout(value.getType(), user.layout());
    if (wanted == value.getType() ||
        (user.port->takesAnyName && tile::layoutOf(wanted) == tile::layoutOf(value.getType())))
      return value;
    return converted(value, wanted, *link->second.source.node, user, op);
  }

  Value converted(Value value, Type wanted, const Node &source, const End &user, Operation *op) {
    SmallVector<Value, 1> &earlier = conversions[{value, wanted}];
    for (Value conversion : earlier)
      if (conversion.getParentBlock()->findAncestorOpInBlock(*op))
        return conversion;
    // Outside every loop that does not change the tile, but inside the branches around those.
    Operation *place = op;
    for (Operation *outer = op; outer->getBlock() != value.getParentBlock();) {
      outer = outer->getParentOp();
      if (isa<LoopLikeOpInterface>(outer))
        place = outer;
    }
    auto conversion = OpBuilder(place).create<tile::ConvertLayoutOp>(op->getLoc(), wanted, value);
    std::string cause = "the tile comes in the layout " + reasonFor(source) +
                        ", and is needed in the one " + reasonFor(*user.node);
    if (source.origin == user.node->origin)
      cause = "the layout " + reasonFor(source) + " reaches " +
              nameWithLine(op->getName().stripDialect(), op) + " in two forms";
    conversion->setAttr(tile::kCause, StringAttr::get(op->getContext(), cause));
    return earlier.emplace_back(conversion);
  }

  /// The cheap tile `value` in `layout`, for use by `user`.
  Value recompute(Value value, Attribute layout, Operation *user) {
    Operation *op = value.getDefiningOp();
    if (isa<tile::ConvertLayoutOp>(op))
      return recompute(op->getOperand(0), layout, user);
    // Each scope has its own warps, and so its own copy, in front of the tile's first use there.
    tile::WarpScope scope = scopeAround(user);
    Operation *place = op;
    if (scopeAround(op) != scope)
      for (place = user; place->getParentOp() != scope;)
        place = place->getParentOp();
    std::tuple key(value, layout, place->getBlock());
    if (Value known = copies.lookup(key))
      return known;

    Rule rule;
    rule.op = op;
    rule.warps = scope.getScopeWarps();
    describeOp(rule);
    Operation *copy = op->clone();
    for (const Port &port : rule.ports)
      if (port.use)
        copy->setOperand(port.use->getOperandNumber(),
                         recompute(port.value, port.layoutFor(layout), user));
    RankedTensorType type = tile::withLayout(value.getType(), layout);
    copy->getResult(0).setType(type);
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      if (auto elements = dyn_cast<DenseElementsAttr>(constant.getValue()))
        constant.setValueAttr(elements.reshape(type));
    OpBuilder(place).insert(copy);
    return copies[key] = copy->getResult(0);
  }

  Graph &graph;
  DenseMap<std::pair<Value, Type>, SmallVector<Value, 1>> conversions;
  DenseMap<std::tuple<Value, Attribute, Block *>, Value> copies;
};

} // namespace

void applyLayouts(tile::KernelOp kernel, Graph &graph) { LayoutWriter(graph).run(kernel); }

} // namespace tilewright::infer
