// Chooses the layouts.
//
// Each suggestion spreads as far as it can with no conversion, and becomes a *proposal*: a layout
// for every node that it reached. The nodes start with the first proposal that reached them. Then,
// proposal by proposal, a minimum cut finds the set of nodes whose switching to it saves most.
#include "dialect/layout/conversion/Conversion.h"
#include "passes/infer/Graph.h"
#include "passes/infer/MinCut.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tilewright::infer {
namespace {

/// Prices count sixteenths of a cycle, so that a renaming can cost something and next to nothing.
constexpr int64_t kPerCycle = 16;
/// What a conversion through shared memory costs beyond the planner's cycles: it takes scratch,
/// needs a barrier before that is reused, and makes every warp wait for the slowest one's loads.
constexpr int64_t kScratchCycles = 8 * Cost::kBarrierLatency;
/// Bounding the proposals that reach a node keeps the work linear in the size of the kernel.
constexpr size_t kMaxProposalsOfNode = 24;
/// The price of converting a tile that is in flight, which cannot be done.
constexpr int64_t kInFlightPrice = int64_t(1) << 48;
constexpr int kMaxSweeps = 3;

struct Proposal {
  const Node *origin;
  llvm::MapVector<Node *, Attribute> layouts;
};

class Chooser {
public:
  explicit Chooser(Graph &graph) : graph(graph), proposed(graph.nodes.size()) {}

  void run() {
    SmallVector<Node *> order = llvm::map_to_vector(graph.nodes, [](Node &node) { return &node; });
    auto rank = [](const Node *node) {
      return std::pair(node->anchor, -double(node->frequency) * double(node->key.getNumElements()));
    };
    llvm::stable_sort(order, [&](const Node *a, const Node *b) { return rank(a) < rank(b); });
    for (Node *node : order)
      if (node->fixed)
        propose(*node, node->layout);
    for (Node *node : order) {
      if (node->fixed)
        continue;
      for (Attribute layout : node->suggestions)
        propose(*node, layout);
      if (!node->layout)
        propose(*node, defaultLayout(node->key, node->warps));
    }

    bool improved = true;
    for (int sweep = 0; improved && sweep < kMaxSweeps; ++sweep) {
      improved = false;
      for (const Proposal &proposal : proposals)
        improved |= adopt(proposal);
    }
  }

private:
  void propose(Node &start, Attribute first) {
    if (llvm::is_contained(proposed[start.index], first))
      return;
    Proposal &proposal = proposals.emplace_back();
    proposal.origin = start.fixed ? start.origin : &start;
    proposal.layouts[&start] = first;
    auto reach = [&](const End &end, Attribute layout) {
      if (proposal.layouts.contains(end.node) ||
          proposed[end.node->index].size() >= kMaxProposalsOfNode)
        return;
      Attribute key = end.port->keyFor(layout);
      if (end.node->fixed ? key == end.node->layout : end.node->allows(key))
        proposal.layouts[end.node] = key;
    };
    DenseSet<const Link *> crossed;
    for (size_t i = 0; i < proposal.layouts.size(); ++i) {
      auto [node, key] = proposal.layouts.begin()[ptrdiff_t(i)];
      proposed[node->index].push_back(key);
      if (!node->layout) {
        node->layout = key;
        node->origin = proposal.origin;
      }
      for (const Port &port : node->ports) {
        const Link *link = graph.linkOf(port);
        if (!link || !crossed.insert(link).second)
          continue;
        Attribute layout = port.layoutFor(key);
        reach(link->source, layout);
        for (const End &user : link->users)
          reach(user, layout);
      }
    }
  }

  int64_t priceOf(const Node &node, Attribute layout) {
    auto [entry, isNew] = nodePrices.try_emplace({node.index, layout});
    if (isNew)
      entry->second =
          kPerCycle * node.frequency *
          (node.cycles ? node.cycles(layout) : node.issueCycles(node.mapOf(layout).numRegisters()));
    return entry->second;
  }

  /// The price of one conversion, and whether it only changes the name of the layout.
  std::pair<int64_t, bool> priceOf(Type from, Type to) {
    auto [entry, isNew] = conversionPrices.try_emplace({from, to});
    if (isNew) {
      RegisterLayout source = tile::layoutOf(from), result = tile::layoutOf(to);
      entry->second = {1, true};
      if (!(source == result)) {
        ConversionPlan plan = planConversion(source, result, tile::elementBytes(from));
        entry->second = {2 + kPerCycle * (plan.cycles + (plan.sharedRoute() ? kScratchCycles : 0)),
                         false};
      }
    }
    return entry->second;
  }

  /// The price of giving `user` the tile in the layout `wanted`.
  int64_t priceOf(const Link &link, const End &user, Attribute given, Attribute wanted) {
    if (given == wanted)
      return 0;
    Type type = user.port->value.getType();
    auto [price, renames] = priceOf(tile::withLayout(type, given), tile::withLayout(type, wanted));
    if (renames && user.port->takesAnyName)
      return 0;
    if (link.inFlight)
      return kInFlightPrice;
    // If a conversion that must be free cannot be, it should fail rather than move elsewhere.
    if (isa<tile::ConvertLayoutOp>(user.node->op))
      price -= price / 16;
    return price * link.frequency;
  }

  /// Users that want the same layout share one conversion.
  int64_t priceOf(const Link &link) {
    llvm::SmallDenseMap<Attribute, int64_t> conversions;
    Attribute given = link.source.layout();
    int64_t total = 0;
    for (const End &user : link.users) {
      Attribute wanted = user.layout();
      int64_t &paid = conversions[wanted];
      int64_t more = std::max<int64_t>(priceOf(link, user, given, wanted) - paid, 0);
      paid += more;
      total += more;
    }
    return total;
  }

  /// The nodes that a proposal would change, in the order of their questions to the cut.
  using Changes = llvm::MapVector<Node *, Attribute>;

  /// The users of a tile that agree both now and under the proposal share one conversion. Its price
  /// splits into a part that each side pays for itself, and parts for the two sides' disagreeing.
  void addToCut(MinCut &cut, const Link &link, const Changes &changes) {
    auto questionOf = [&](const End &end) -> std::optional<unsigned> {
      auto found = changes.find(end.node);
      return found == changes.end() ? std::nullopt : std::optional(found - changes.begin());
    };
    auto bothLayouts = [&](const End &end) {
      Attribute now = end.layout(), next = changes.lookup(end.node);
      return std::pair(now, next ? end.port->layoutFor(next) : now);
    };
    llvm::MapVector<std::pair<Attribute, Attribute>, SmallVector<End, 2>> groups;
    for (const End &user : link.users)
      groups[bothLayouts(user)].push_back(user);

    std::optional<unsigned> source = questionOf(link.source);
    auto [givenNow, givenNext] = bothLayouts(link.source);
    for (auto &[wanted, users] : groups) {
      const End &first = users.front();
      int64_t neither = priceOf(link, first, givenNow, wanted.first);
      int64_t onlyUsers = priceOf(link, first, givenNow, wanted.second);
      int64_t onlySource = priceOf(link, first, givenNext, wanted.first);
      int64_t both = priceOf(link, first, givenNext, wanted.second);
      int64_t ofUsers = std::min(onlyUsers - neither, both), ofSource = both - neither - ofUsers;
      if (source)
        cut.priceYes(*source, ofSource);
      if (wanted.first == wanted.second)
        continue;
      for (const End &user : users)
        cut.priceYes(*questionOf(user), ofUsers / int64_t(users.size()));
      if (!source)
        continue;
      unsigned someSwitch = cut.addQuestion(), allSwitch = cut.addQuestion();
      cut.pricePair(*source, someSwitch, onlyUsers - neither - ofUsers);
      cut.pricePair(allSwitch, *source, std::max<int64_t>(onlySource - neither - ofSource, 0));
      for (const End &user : users) {
        cut.pricePair(someSwitch, *questionOf(user), MinCut::kForbidden);
        cut.pricePair(*questionOf(user), allSwitch, MinCut::kForbidden);
      }
    }
  }

  SmallVector<const Link *> linksAround(const Changes &changes) const {
    llvm::SetVector<const Link *> links;
    for (auto [node, layout] : changes)
      for (const Port &port : node->ports)
        if (const Link *link = graph.linkOf(port))
          links.insert(link);
    return SmallVector<const Link *>(links.getArrayRef());
  }

  /// Switches the best set of nodes to `proposal`. Returns whether that saved anything.
  bool adopt(const Proposal &proposal) {
    Changes changes;
    MinCut cut;
    for (auto [node, layout] : proposal.layouts)
      if (layout != node->layout) {
        changes[node] = layout;
        cut.priceYes(cut.addQuestion(), priceOf(*node, layout) - priceOf(*node, node->layout));
      }
    for (const Link *link : linksAround(changes))
      addToCut(cut, *link, changes);
    llvm::BitVector yes = cut.solve();
    Changes chosen;
    for (auto [question, change] : llvm::enumerate(changes))
      if (yes[question])
        chosen.insert(change);

    // The cut's prices are not exact where conversions are shared, so the true ones decide.
    SmallVector<const Link *> links = linksAround(chosen);
    auto priceAndSwap = [&] {
      int64_t total = 0;
      for (const Link *link : links)
        total += priceOf(*link);
      for (auto &[node, layout] : chosen) {
        total += priceOf(*node, node->layout);
        std::swap(node->layout, layout);
      }
      return total;
    };
    int64_t before = priceAndSwap();
    if (priceAndSwap() >= before)
      return false;
    for (auto [node, layout] : chosen) {
      node->layout = layout;
      node->origin = proposal.origin;
    }
    return true;
  }

  Graph &graph;
  std::vector<Proposal> proposals;
  /// For each node, the layouts that have been proposed to it.
  std::vector<SmallVector<Attribute, 4>> proposed;
  DenseMap<std::pair<unsigned, Attribute>, int64_t> nodePrices;
  DenseMap<std::pair<Type, Type>, std::pair<int64_t, bool>> conversionPrices;
};

} // namespace

void chooseLayouts(Graph &graph) { Chooser(graph).run(); }

} // namespace tilewright::infer
