#include "passes/infer/MinCut.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright::infer {

unsigned MinCut::addQuestion() {
  excess.push_back(0);
  outgoing.emplace_back();
  return excess.size() - 1;
}

void MinCut::pricePair(unsigned no, unsigned yes, int64_t cost) {
  outgoing[no].push_back(edges.size());
  edges.push_back({yes, cost});
  outgoing[yes].push_back(edges.size());
  edges.push_back({no, 0});
}

// A preflow, pushed in waves. Each wave measures every vertex's distance to a deficit, then moves
// all excess downhill, farthest first. A long chain of ops drains in one wave, where augmenting
// paths would take a step for each op.
llvm::BitVector MinCut::solve() {
  constexpr unsigned kCutOff = ~0U;
  std::vector<unsigned> distance, order;
  for (bool pushed = true; pushed;) {
    distance.assign(excess.size(), kCutOff);
    order.clear();
    for (unsigned vertex = 0; vertex < excess.size(); ++vertex)
      if (excess[vertex] < 0) {
        distance[vertex] = 0;
        order.push_back(vertex);
      }
    for (size_t i = 0; i < order.size(); ++i)
      for (unsigned edge : outgoing[order[i]])
        if (unsigned from = edges[edge].to; edges[edge ^ 1].capacity && distance[from] == kCutOff) {
          distance[from] = distance[order[i]] + 1;
          order.push_back(from);
        }

    pushed = false;
    for (unsigned vertex : llvm::reverse(order))
      for (unsigned edge : outgoing[vertex]) {
        int64_t flow = std::min(excess[vertex], edges[edge].capacity);
        if (flow <= 0 || distance[edges[edge].to] >= distance[vertex])
          continue;
        excess[vertex] -= flow;
        excess[edges[edge].to] += flow;
        edges[edge].capacity -= flow;
        edges[edge ^ 1].capacity += flow;
        pushed = true;
      }
  }
  llvm::BitVector yes(excess.size());
  for (unsigned vertex : order)
    yes.set(vertex);
  return yes;
}

} // namespace tilewright::infer
