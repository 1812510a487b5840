// From a kernel to its graph, and from pins to the layouts that they fix.
#include "passes/infer/Graph.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;

namespace tilewright::infer {
namespace {

constexpr int64_t kGuessedTrips = 16, kMaxFrequency = 1 << 16;
/// A longer chain of ops is real work, such as a random number generator.
constexpr unsigned kMaxCheapDepth = 48;

int64_t frequencyInside(Operation *op, int64_t outside) {
  auto loop = dyn_cast<LoopLikeOpInterface>(op);
  if (!loop)
    return outside;
  int64_t trips = kGuessedTrips;
  std::optional<OpFoldResult> first = loop.getSingleLowerBound(), end = loop.getSingleUpperBound(),
                              step = loop.getSingleStep();
  if (first && end && step) {
    std::optional<int64_t> from = getConstantIntValue(*first), to = getConstantIntValue(*end),
                           by = getConstantIntValue(*step);
    if (from && to && by > 0)
      trips = int64_t(
          std::clamp((double(*to) - double(*from)) / double(*by), 1.0, 1.0 * kMaxFrequency));
  }
  return std::min(outside * trips, kMaxFrequency);
}

bool isRare(Region &region) {
  return region.getRegionNumber() == 1 && region.getParentOp()->hasAttr(tile::kLikely);
}

/// Whether an op takes a few instructions for each element, and works in every layout.
bool isLight(Operation *op) {
  if (op->getNumResults() != 1)
    return false;
  if (auto reshape = dyn_cast<tile::ReshapeOp>(op))
    return reshapeKeepsDigits(Shape(reshape.getSource().getType().getShape()),
                              Shape(reshape.getType().getShape()));
  if (isa_and_present<arith::ArithDialect>(op->getDialect()))
    return !isa<arith::DivFOp, arith::RemFOp>(op);
  return isa<tile::RangeOp, tile::SplatOp, tile::ExpandDimsOp, tile::BroadcastOp, tile::TransposeOp,
             tile::ConvertLayoutOp, tile::AddPtrOp, tile::PtrToIntOp, tile::IntToPtrOp,
             tile::AssumeOp, tile::CastOp>(op);
}

class GraphBuilder {
public:
  GraphBuilder(Graph &graph, const AlignmentAnalysis &alignment)
      : graph(graph), alignment(alignment) {}

  LogicalResult visit(Operation *op, int64_t frequency) {
    int64_t inside = frequencyInside(op, frequency);
    for (Value result : op->getResults())
      frequencies[result] = frequency;
    if (involvesTiles(op) && !markCheap(op) &&
        (failed(checkScope(op)) || failed(addOp(op, frequency))))
      return failure();
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        for (Value argument : block.getArguments())
          frequencies[argument] = inside;
        for (Operation &inner : block)
          if (failed(visit(&inner, isRare(region) ? 0 : inside)))
            return failure();
      }
    return success();
  }

  void link() {
    for (Node &node : graph.nodes)
      for (const Port &port : node.ports) {
        if (!lacksLayout(port.value.getType()) || graph.cheap.contains(port.value))
          continue;
        Link &link = graph.links[port.value];
        link.frequency = frequencies.lookup(port.value);
        if (port.use)
          link.users.push_back({&node, &port});
        else
          link.source = {&node, &port};
      }
  }

private:
  static bool involvesTiles(Operation *op) {
    auto takesTiles = [](Region &region) {
      return llvm::any_of(
          region, [](Block &block) { return llvm::any_of(block.getArgumentTypes(), lacksLayout); });
    };
    return llvm::any_of(op->getResultTypes(), lacksLayout) ||
           llvm::any_of(op->getOperandTypes(), lacksLayout) ||
           llvm::any_of(op->getRegions(), takesTiles);
  }

  LogicalResult checkScope(Operation *op) {
    tile::WarpScope scope = scopeAround(op);
    for (Value operand : op->getOperands())
      if (lacksLayout(operand.getType()) && !graph.cheap.contains(operand) &&
          operand.getParentRegion()->getParentOfType<tile::WarpScope>() != scope) {
        InFlightDiagnostic error = op->emitError() << "this tile lies in the registers of other "
                                                      "warps; pass it through a shared buffer";
        error.attachNote(operand.getLoc()) << "the tile is made here";
        return error;
      }
    int64_t warps = scope.getScopeWarps();
    if (!llvm::has_single_bit(uint64_t(warps)))
      return op->emitError() << warps << " warps run here, but a tile needs a power of two; use "
                             << llvm::bit_floor(uint64_t(warps)) << ", or split them into roles";
    auto pin = dyn_cast<tile::PinOp>(op);
    int64_t pinned = pin ? cast<tile::RegisterLayoutAttr>(pin.getLayout()).getNumWarps() : warps;
    if (pinned != warps)
      return op->emitError() << "the pinned layout spans " << pinned << " warps, but " << warps
                             << " warps run here; make the product of its warpsPerCTA " << warps;
    return success();
  }

  bool markCheap(Operation *op) {
    if (!isLight(op) || !lacksLayout(op->getResult(0).getType()))
      return false;
    unsigned depth = 0;
    for (Value operand : op->getOperands()) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      if (!graph.cheap.contains(operand))
        return false;
      depth = std::max(depth, graph.cheap.lookup(operand));
    }
    if (depth >= kMaxCheapDepth)
      return false;
    graph.cheap[op->getResult(0)] = depth + 1;
    return true;
  }

  Node &addNode(Operation *op, int64_t frequency) {
    Node &node = graph.nodes.emplace_back();
    node.index = graph.nodes.size() - 1;
    node.op = op;
    node.warps = scopeAround(op).getScopeWarps();
    node.alignment = &alignment;
    node.frequency = frequency;
    return node;
  }

  LogicalResult addOp(Operation *op, int64_t frequency) {
    if (auto branch = dyn_cast<RegionBranchOpInterface>(op))
      addCarried(branch, frequency);
    else if (!op->hasTrait<OpTrait::IsTerminator>())
      addDescribed(op, frequency);

    SmallVector<Value> made(op->getResults());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        llvm::append_range(made, block.getArguments());
    for (Value value : made)
      if (lacksLayout(value.getType()) && !nodeOf.contains(value))
        return op->emitOpError() << "makes a tile whose layout cannot be inferred; write one into "
                                    "its type";
    return success();
  }

  void addDescribed(Operation *op, int64_t frequency) {
    for (unsigned part = 0, parts = 1; part < parts; ++part) {
      Node &node = addNode(op, frequency);
      node.part = part;
      describeOp(node);
      parts = node.parts;
      for (const Port &port : node.ports)
        if (!port.use)
          nodeOf[port.value] = &node;
      if (!node.key)
        graph.nodes.pop_back();
    }
  }

  /// Gives a node to each tile that passes between the regions of `op`.
  void addCarried(RegionBranchOpInterface op, int64_t frequency) {
    llvm::MapVector<OpOperand *, SmallVector<Value, 2>> flows;
    auto addFlows = [&](Operation *from, RegionBranchPoint point, auto operandsFor) {
      SmallVector<RegionSuccessor> successors;
      op.getSuccessorRegions(point, successors);
      for (RegionSuccessor &successor : successors) {
        OperandRange operands = operandsFor(successor);
        for (auto [i, input] : llvm::enumerate(successor.getSuccessorInputs()))
          if (lacksLayout(input.getType()))
            flows[&from->getOpOperand(operands.getBeginOperandIndex() + i)].push_back(input);
      }
    };
    addFlows(op, RegionBranchPoint::parent(),
             [&](RegionSuccessor to) { return op.getEntrySuccessorOperands(to); });
    for (Region &region : op->getRegions())
      for (Block &block : region)
        if (auto last = dyn_cast<RegionBranchTerminatorOpInterface>(block.back()))
          addFlows(last, &region,
                   [&](RegionSuccessor to) { return last.getSuccessorOperands(to); });

    for (auto &[operand, inputs] : flows) {
      Node *node = nullptr;
      for (Value input : inputs)
        node = node ? node : nodeOf.lookup(input);
      node = node ? node : &addNode(op, frequency);
      node->tie(*operand);
      for (Value input : inputs)
        if (nodeOf.try_emplace(input, node).second)
          node->tie(input);
    }
  }

  Graph &graph;
  const AlignmentAnalysis &alignment;
  DenseMap<Value, int64_t> frequencies;
  DenseMap<Value, Node *> nodeOf;
};

/// Marks the tiles that may still be written asynchronously. The loops and branches that carry one,
/// and the op that waits for it, can only have the layouts that its maker can.
void markInFlight(Graph &graph, const Node &maker, Value start) {
  for (SmallVector<Value> work{start}; !work.empty();) {
    auto link = graph.links.find(work.pop_back_val());
    if (link == graph.links.end() || std::exchange(link->second.inFlight, true))
      continue;
    for (const End &user : link->second.users) {
      if (!user.node->accepts && !user.port->fromKey && user.node->anchor == Anchor::None) {
        user.node->accepts = maker.accepts;
        user.node->suggestions = maker.suggestions;
      }
      if (isa<RegionBranchOpInterface>(user.node->op))
        for (const Port &port : user.node->ports)
          if (!port.use)
            work.push_back(port.value);
    }
  }
}

LogicalResult reportClash(const Node &node, const Node &pin) {
  const Node *first = node.origin, *second = &pin;
  if (first->index > second->index)
    std::swap(first, second);
  // Where one of the pins is itself the meeting place, it is the place to show.
  bool atPin = first == &node || second == &node || second->index > node.index;
  InFlightDiagnostic error = emitError((atPin ? second : &node)->op->getLoc())
                             << "two pinned layouts clash here; convert one tile to the other's "
                                "layout, or remove a pin";
  for (const Node *one : {first, second})
    error.attachNote(one->op->getLoc()) << "pinned to " << one->suggestions.front() << " here";
  return error;
}

/// Fixes the layout of `pin`, and of all nodes that it binds.
LogicalResult spreadPin(const Graph &graph, Node &pin) {
  std::deque<std::pair<Node *, Attribute>> work{{&pin, pin.suggestions.front()}};
  if (isa<tile::PinOp>(pin.op)) {
    auto source = graph.links.find(pin.op->getOperand(0));
    if (source != graph.links.end() && source->second.source.port->carriesPins)
      work.emplace_back(source->second.source.node, pin.suggestions.front());
  }
  for (; !work.empty(); work.pop_front()) {
    auto [node, layout] = work.front();
    if (!node->allows(layout))
      continue;
    if (node->fixed) {
      if (node->layout != layout && !(node->mapOf(node->layout) == node->mapOf(layout)))
        return reportClash(*node, pin);
      // A pin keeps the name that it was given.
      if (node == &pin)
        node->layout = layout;
      continue;
    }
    node->fixed = true;
    node->layout = layout;
    node->origin = &pin;
    for (const Port &port : node->ports)
      if (const Link *link = graph.linkOf(port); link && !port.use && port.carriesPins)
        for (const End &user : link->users)
          if (user.port->carriesPins)
            work.emplace_back(user.node, user.port->keyFor(port.layoutFor(layout)));
  }
  return success();
}

/// A layout in the type of one of the op's tiles acts as a pin if that is the key's.
void adoptWrittenLayouts(Node &node) {
  for (const Port &port : node.ports) {
    if (!tile::hasLayout(port.value.getType()))
      continue;
    Attribute layout = port.keyFor(cast<RankedTensorType>(port.value.getType()).getEncoding());
    if (!port.fromKey && port.carriesPins) {
      // The op's verifier has taken this layout, so the op's other tiles need no particular one.
      if (!node.allows(layout))
        llvm::erase_if(node.ports, [](const Port &other) { return other.fromKey && other.use; });
      node.accepts = nullptr;
      node.suggestions.clear();
      node.suggest(Anchor::Pin, layout);
      return;
    }
    if (node.allows(layout))
      node.suggest(std::min(node.anchor, Anchor::SharedAccess), layout);
  }
}

} // namespace

LogicalResult buildGraph(tile::KernelOp kernel, const AlignmentAnalysis &alignment, Graph &graph) {
  GraphBuilder builder(graph, alignment);
  if (failed(builder.visit(kernel, 1)))
    return failure();
  for (Node &node : graph.nodes)
    adoptWrittenLayouts(node);
  builder.link();
  for (const Node &node : graph.nodes)
    for (const Port &port : node.ports)
      if (port.startsFlight)
        markInFlight(graph, node, port.value);
  for (Node &node : graph.nodes)
    if (node.anchor == Anchor::Pin && failed(spreadPin(graph, node)))
      return failure();
  return success();
}

} // namespace tilewright::infer
