// The routes that need no memory: renaming, selects, shuffles and movmatrix.
#include "dialect/layout/conversion/Conversion.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {
namespace {

/// A place within a warp of the source.
struct Place {
  Bits reg = 0, lane = 0;
  Place operator^(Place other) const { return {reg ^ other.reg, lane ^ other.lane}; }
};

/// Finds where a warp of the source holds an index, in the thread's own registers if possible.
class Finder {
public:
  explicit Finder(const ByteLayout &source)
      : generators(join(source.registers, source.lanes())), span(generators),
        registerBits(source.registers.size()) {}

  Place operator()(Bits index) const { return split(span.project(index)); }

  /// The differences between places that hold the same element.
  SmallVector<Place> copies() const {
    SmallVector<Place> places;
    for (Bits relation : kernel(generators))
      places.push_back(split(relation));
    return places;
  }

private:
  Place split(Bits label) const { return {label & lowBits(registerBits), label >> registerBits}; }

  Basis generators;
  Span span;
  unsigned registerBits;
};

/// The registers that both layouts hold in the same thread, as indices, in the order of `first`.
Basis commonRegisters(const ByteLayout &first, const ByteLayout &second) {
  return intersect(first.registers, second.registers);
}

void setBytes(Exchange &exchange, const ByteLayout &source, const ByteLayout &result,
              ArrayRef<Bits> sourceIndices, ArrayRef<Bits> resultIndices) {
  Span inSource(source.registers), inResult(result.registers);
  for (Bits index : sourceIndices)
    exchange.sourceBytes.push_back(inSource.project(index));
  for (Bits index : resultIndices)
    exchange.resultBytes.push_back(inResult.project(index));
}

int64_t wordsIn(const ByteLayout &layout) { return std::max(1u, bit(layout.registers.size()) / 4); }

ConversionPlan priced(Exchange exchange, const ByteLayout &source, const ByteLayout &result) {
  int64_t steps = bit(exchange.resultSteps.size());
  Cost cost;
  cost.arithmetic = Span(exchange.before).rank() * wordsIn(source) +
                    Span(exchange.after).rank() * wordsIn(result);
  if (exchange.mover == Exchange::Mover::None) {
    if (exchange.sourceBytes != exchange.resultBytes)
      cost.arithmetic += steps * repackingCost(exchange.sourceBytes);
    return {cost.arithmetic ? Route::Permute : Route::Rename, std::move(exchange), cost};
  }
  cost.arithmetic +=
      steps * (repackingCost(exchange.sourceBytes) + repackingCost(exchange.resultBytes));
  cost.passes = cost.transfers = steps;
  cost.latency = Cost::kTransferLatency;
  Route route = exchange.mover == Exchange::Mover::Shuffle ? Route::Shuffle : Route::Movmatrix;
  return {route, std::move(exchange), cost};
}

} // namespace

/// In one shuffle a lane sends one word, so the register that it sends must follow from its own
/// number. Lanes that would ask the same sender for different words are spread over other senders:
/// those that hold a copy, or those of another step, which costs selects afterwards.
std::optional<ConversionPlan> planExchange(const ByteLayout &source, const ByteLayout &result) {
  TILEWRIGHT_EXPECTS(staysInWarps(source, result));
  Finder find(source);
  Exchange exchange;
  exchange.after.assign(source.threads.size(), 0);
  bool local = staysInThreads(source, result);
  exchange.mover = local ? Exchange::Mover::None : Exchange::Mover::Shuffle;

  SmallVector<Place> asked;
  for (unsigned i = 0; i < source.threads.size(); ++i) {
    bool fromItself = local || i >= kLaneBits;
    asked.push_back(find(result.threads[i] ^ (fromItself ? source.threads[i] : 0)));
    if (local && i < kLaneBits)
      asked.back().lane = bit(i);
  }

  Span sends; // From the sender's lane to the register that it sends.
  SmallVector<unsigned> clashing;
  for (unsigned i = 0; i < kLaneBits; ++i)
    if (!sends.insert(asked[i].lane, asked[i].reg))
      clashing.push_back(i);
  for (unsigned i : clashing) {
    if (sends.labelOf(asked[i].lane) == asked[i].reg)
      continue;
    auto spread = [&](Place by) {
      Place moved = asked[i] ^ by;
      if (!sends.insert(moved.lane, moved.reg))
        return false;
      asked[i] = moved;
      return true;
    };
    if (llvm::any_of(find.copies(), spread))
      continue;
    auto *step = llvm::find_if(result.registers, [&](Bits index) { return spread(find(index)); });
    if (step == result.registers.end())
      return std::nullopt;
    exchange.after[i] = bit(step - result.registers.begin());
  }
  extend(sends, unitVectors(kLaneBits));

  auto sentBy = [&](Place place) { return place.reg ^ sends.project(place.lane); };
  for (unsigned i = 0; i < source.threads.size(); ++i) {
    exchange.sourceLane.push_back(asked[i].lane);
    exchange.before.push_back(i < kLaneBits ? sends.project(bit(i)) : sentBy(asked[i]));
  }

  Basis word = commonRegisters(result, source);
  word.truncate(std::min<size_t>(2, word.size()));
  setBytes(exchange, source, result, word, word);
  Span moved(exchange.resultBytes);
  exchange.resultSteps = extend(moved, unitVectors(result.registers.size()));
  for (Bits step : exchange.resultSteps) {
    Place place = find(image(result.registers, step));
    exchange.sourceSteps.push_back(sentBy(place));
    exchange.laneSteps.push_back(place.lane);
  }
  return priced(std::move(exchange), source, result);
}

/// `movmatrix` transposes 8x8 halves: it swaps (half, lane bit 0, lane bit 1) with lane bits 2
/// to 4.
std::optional<ConversionPlan> planMovmatrix(const ByteLayout &source, const ByteLayout &result) {
  TILEWRIGHT_EXPECTS(staysInWarps(source, result));
  ArrayRef<Bits> from = source.lanes(), to = result.lanes();
  Bits sourceHalf = to[2], resultHalf = from[2];
  Span inSource(source.registers), inResult(result.registers);
  Basis common = commonRegisters(result, source);
  if (to[0] != from[3] || to[1] != from[4] || to[3] != from[0] || to[4] != from[1] ||
      source.warps() != result.warps() || !inSource.contains(sourceHalf) ||
      !inResult.contains(resultHalf) || common.empty() ||
      Span(join(common, {resultHalf})).rank() != result.registers.size() ||
      common.size() + 1 != result.registers.size())
    return std::nullopt;

  Exchange exchange;
  exchange.mover = Exchange::Mover::Transpose;
  exchange.before.assign(source.threads.size(), 0);
  exchange.after = exchange.before;
  setBytes(exchange, source, result, {common[0], sourceHalf}, {common[0], resultHalf});
  for (Bits index : llvm::drop_begin(common)) {
    exchange.sourceSteps.push_back(inSource.project(index));
    exchange.resultSteps.push_back(inResult.project(index));
  }
  return priced(std::move(exchange), source, result);
}

} // namespace tilewright
