// The route through shared memory: which instructions each side uses, the swizzle that frees both
// of bank conflicts, and the rounds that fit the budget.
//
// A layout of the scratch is a list of indices, one for each address bit. It is built in four
// parts. The *row* is what one access keeps together, at most 16 bytes. The *banks* fill 128 bytes.
// The *lines* count those 128 bytes. Last come registers that both sides have, which make rounds.
#include "dialect/layout/conversion/Conversion.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tilewright {
namespace {

using Form = SharedAccess::Form;

constexpr unsigned kRowBits = 4, kLineBits = 7;

/// Larger slots save no time, and leave room for fewer blocks on an SM.
constexpr int64_t kBlockSlotBytes = 16 << 10, kWarpSlotBytes = 4 << 10;
/// Below this, overlapping two rounds gains less than the second barrier costs.
constexpr int64_t kLeastOverlapBytes = 8 << 10;

/// One side of the route, with the instruction that it hopes to use.
struct Side {
  const ByteLayout *layout;
  Form form;
  unsigned width;

  /// Whether address bit `position` must be one of this side's registers.
  bool wantsRegister(unsigned position) const {
    return position < (form == Form::Vector ? width : form == Form::Matrix ? 2 : 1);
  }

  /// The index that address bit `position` must have, if it is a lane's.
  std::optional<Bits> wantsLane(unsigned position) const {
    if (position >= width || wantsRegister(position))
      return std::nullopt;
    return layout->lanes()[form == Form::Matrix ? position - 2 : position + 1];
  }

  /// The indices that one pass of the crossbar spans, apart from the row.
  Basis onePass(ArrayRef<Bits> row) const {
    ArrayRef<Bits> lanes = layout->lanes();
    if (form == Form::Vector)
      return Basis(lanes.take_front(std::min(kLaneBits, kLineBits - width)));
    if (form == Form::Matrix)
      return Basis(lanes.drop_front(2));
    Span inRow(row);
    Basis halves = extend(inRow, layout->registers);
    return {halves.empty() ? 0 : halves.front(), lanes[0], lanes[1]};
  }

  /// The cost if there were no conflict and no repacking.
  Cost leastCost() const {
    unsigned bits = layout->registers.size();
    int64_t instructions = bit(bits - std::min(bits, width));
    return {std::max<int64_t>(instructions, bit(bits) / 4), instructions};
  }
};

/// The lines: a subspace of `rest`, of dimension `count`, that meets neither `first` nor `second`
/// if that is possible. Two lanes of a pass then never differ in the line alone.
Basis chooseLines(ArrayRef<Bits> rest, unsigned count, Span first, Span second) {
  Basis lines;
  Span chosen;
  while (lines.size() < count) {
    Bits clearOfFirst = 0, clearOfSecond = 0, clearOfBoth = 0, any = 0;
    // The last match wins. Registers come last, and a register line costs no address arithmetic.
    for (Bits index : rest) {
      bool a = !first.contains(index), b = !second.contains(index);
      clearOfBoth = a && b ? index : clearOfBoth;
      clearOfFirst = a ? index : clearOfFirst;
      clearOfSecond = b ? index : clearOfSecond;
      any = chosen.contains(index) ? any : index;
    }
    // If one index lies only in `first` and another only in `second`, their sum lies in neither.
    Bits line = clearOfBoth ? clearOfBoth : clearOfFirst ^ clearOfSecond;
    lines.push_back(line ? line : any);
    for (Span *span : {&first, &second, &chosen})
      span->insert(lines.back());
  }
  return lines;
}

class SharedRoutePlanner {
public:
  SharedRoutePlanner(const ByteLayout &source, const ByteLayout &result, unsigned repeats,
                     bool withinWarps, const ConversionLimits &limits)
      : source(source), result(result), repeats(repeats), withinWarps(withinWarps), limits(limits),
        budget(withinWarps ? int64_t(llvm::bit_floor(uint64_t(limits.budget / source.numWarps())))
                           : std::max(limits.budget, ConversionLimits::kLeastBudget)),
        addressBits(Span(join(source.registers, source.threads)).rank()) {
    int64_t total = int64_t(repeats) << addressBits;
    overlap = !withinWarps && total >= kLeastOverlapBytes && budget >= kLeastOverlapBytes;
    slotBytes = withinWarps ? std::min(budget, kWarpSlotBytes)
                : overlap   ? std::min({budget / 2, kBlockSlotBytes, total / 2})
                            : std::min(budget, 2 * kBlockSlotBytes);
  }

  ConversionPlan plan() {
    SmallVector<std::pair<Side, Side>, 49> pairs;
    for (const Side &store : sides(source, limits.storeMatrices))
      for (const Side &load : sides(result, true))
        pairs.emplace_back(store, load);
    for (const auto &[store, load] : pairs) {
      Cost least = (store.leastCost() + load.leastCost()) * repeats;
      least.latency = latencyOf(1);
      if (!best || std::pair(false, least.cycles(source.numWarps())) < rank(*best))
        growRow(store, load, {});
    }
    return *best;
  }

private:
  /// A conflict also delays the other blocks of the SM, so any plan without one is better.
  static std::pair<bool, int64_t> rank(const ConversionPlan &plan) {
    return {plan.sharedRoute()->store.conflicts || plan.sharedRoute()->load.conflicts, plan.cycles};
  }

  int64_t latencyOf(int64_t barriers) const {
    return 2 * Cost::kTransferLatency + (withinWarps ? 0 : barriers * Cost::kBarrierLatency);
  }

  static SmallVector<Side> sides(const ByteLayout &layout, bool matrices) {
    SmallVector<Side> all{{&layout, Form::Vector, kRowBits}};
    if (matrices)
      all.append({{&layout, Form::Matrix, kRowBits}, {&layout, Form::TransposedMatrix, kRowBits}});
    for (unsigned width = kRowBits; width-- > 0;)
      all.push_back({&layout, Form::Vector, width});
    return all;
  }

  /// The few indices worth trying for the next address bit of the row.
  static Basis candidates(const Side &side, const Side &other, ArrayRef<Bits> row) {
    unsigned position = row.size();
    if (std::optional<Bits> lane = side.wantsLane(position))
      return {*lane};
    if (!side.wantsRegister(position) || other.wantsLane(position))
      return {};
    ArrayRef<Bits> own = side.layout->registers;
    Span inRow(row);
    auto firstNew = [&](ArrayRef<Bits> indices) {
      const Bits *found = llvm::find_if(indices, [&](Bits i) { return !inRow.contains(i); });
      return found == indices.end() ? 0 : *found;
    };
    if (other.wantsRegister(position))
      return {firstNew(intersect(own, other.layout->registers))};
    // The narrower side is free of conflicts only if its lanes cover the rest of the row.
    return {firstNew(own), firstNew(intersect(own, other.onePass(row)))};
  }

  void growRow(const Side &store, const Side &load, const Basis &row) {
    unsigned position = row.size();
    if (position == std::max(store.width, load.width))
      return tryRow(store, load, row);
    Basis tried;
    for (Bits index : join(candidates(store, load, row), candidates(load, store, row))) {
      auto suits = [&](const Side &side) {
        return side.wantsRegister(position) ? Span(side.layout->registers).contains(index)
                                            : side.wantsLane(position).value_or(index) == index;
      };
      if (Span(row).contains(index) || llvm::is_contained(tried, index) || !suits(store) ||
          !suits(load))
        continue;
      tried.push_back(index);
      growRow(store, load, join(row, {index}));
    }
  }

  /// Registers of both sides on which no thread's address depends, to split rounds by.
  Basis roundRegisters(const Side &store, const Side &load, ArrayRef<Bits> row) const {
    Span needed(join(join(row, join(store.onePass(row), load.onePass(row))),
                     join(source.threads, result.threads)));
    Basis common = intersect(source.registers, result.registers);
    std::reverse(common.begin(), common.end());
    Basis spare = extend(needed, common);
    unsigned wanted = addressBits - std::min(addressBits, llvm::Log2_64(slotBytes));
    spare.truncate(std::min<size_t>(spare.size(), wanted));
    return spare;
  }

  void tryRow(const Side &store, const Side &load, Basis row) {
    Basis rounds = roundRegisters(store, load, row);
    // The wider side's threads go first: their addresses must be multiples of the whole row.
    const Side &wide = store.width >= load.width ? store : load;
    Span placed(join(row, rounds));
    Basis rest =
        extend(placed, join(join(wide.layout->threads, join(source.threads, result.threads)),
                            join(source.registers, result.registers)));
    while (row.size() < 2 && !rest.empty()) { // A bank is four bytes wide.
      row.push_back(rest.front());
      rest.erase(rest.begin());
    }

    auto onePass = [&](const Side &side) {
      return Span(join(ArrayRef(row).take_front(std::max(2u, side.width)), side.onePass(row)));
    };
    unsigned lineCount = rest.size() - std::min<size_t>(rest.size(), kLineBits - row.size());
    Basis lines = chooseLines(rest, lineCount, onePass(store), onePass(load));
    Span inLines(lines);
    Basis banks = extend(inLines, rest);
    std::reverse(lines.begin(), lines.end());
    price(Span(join(join(row, banks), join(lines, rounds))), addressBits - rounds.size());
  }

  /// `address` labels each index with its address. Threads' addresses have only `threadBits` bits.
  void price(const Span &address, unsigned threadBits) {
    SharedRoute route;
    route.withinWarps = withinWarps;
    route.addressBits = addressBits;
    route.pieceBits = std::min(threadBits, llvm::Log2_64(budget));
    route.pieces = int64_t(repeats) << (addressBits - route.pieceBits);
    int64_t most = std::max<int64_t>(1, slotBytes >> route.pieceBits);
    route.piecesPerRound = llvm::divideCeil(route.pieces, llvm::divideCeil(route.pieces, most));
    if (overlap && route.rounds() > 1 && 2 * route.slotBytes() <= std::min(budget, 4 * slotBytes))
      route.slots = 2;

    // Where a thread's address decides the round, each access is predicated and repeated.
    unsigned predicated = threadBits - route.pieceBits;
    auto access = [&](const ByteLayout &layout, bool isStore, bool matrices) {
      ByteLayout addresses = layout;
      for (Bits &index : llvm::concat<Bits>(addresses.registers, addresses.threads))
        index = address.project(index);
      AccessLimits allowed{isStore, matrices && !predicated};
      allowed.apartBits = ~lowBits(route.pieceBits);
      allowed.privateThreads = withinWarps ? ~lowBits(kLaneBits) : 0;
      return planAccess(addresses, allowed);
    };
    route.store = access(source, true, limits.storeMatrices);
    route.load = access(result, false, true);

    Cost cost = (route.store.cost + route.load.cost) * repeats;
    cost.transfers <<= predicated;
    int64_t waits = withinWarps || route.slots == 2 ? 1 : 2 * route.rounds();
    cost.latency = latencyOf(waits);
    // A large scratch keeps other blocks, which would hide this one's waits, off the SM.
    cost.latency += std::max<int64_t>(0, route.bytes() - 2 * kBlockSlotBytes) / 256;
    ConversionPlan plan{Route::Shared, std::move(route), cost, cost.cycles(source.numWarps())};
    if (!best || rank(plan) < rank(*best))
      best = std::move(plan);
  }

  const ByteLayout &source, &result;
  unsigned repeats;
  bool withinWarps;
  const ConversionLimits &limits;
  int64_t budget;
  unsigned addressBits;
  bool overlap;
  int64_t slotBytes;
  std::optional<ConversionPlan> best;
};

} // namespace

ConversionPlan planSharedRoute(ByteLayout source, ByteLayout result, unsigned repeats,
                               bool withinWarps, const ConversionLimits &limits) {
  TILEWRIGHT_EXPECTS(!withinWarps || staysInWarps(source, result));
  TILEWRIGHT_EXPECTS(!withinWarps ||
                     limits.budget >= ConversionLimits::kLeastBudget * source.numWarps());
  // A warp's own scratch is addressed relative to the first element that the warp holds.
  for (unsigned i = kLaneBits; withinWarps && i < source.threads.size(); ++i)
    result.threads[i] ^= std::exchange(source.threads[i], 0);
  return SharedRoutePlanner(source, result, repeats, withinWarps, limits).plan();
}

} // namespace tilewright
