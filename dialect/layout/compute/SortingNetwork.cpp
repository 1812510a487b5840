#include "dialect/layout/compute/SortingNetwork.h"

#include "dialect/layout/compute/AxisLayouts.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <algorithm>

namespace tilewright {

RegisterLayout permutedDigits(const RegisterLayout &layout, unsigned axis,
                              ArrayRef<int64_t> order) {
  const Shape &shape = layout.shape;
  TILEWRIGHT_EXPECTS(order.size() == shape.bits(axis));
  Basis moved = unitVectors(shape.indexBits());
  for (auto [digit, from] : llvm::enumerate(order))
    moved[shape.shift(axis) + from] = shape.digit(axis, digit);
  return {shape, compose(moved, layout.registers), compose(moved, layout.lanes),
          compose(moved, layout.warps)};
}

namespace {

struct NetworkStep {
  Bits distance = 0;
  bool halves = false;
};

/// With fewer register bits, a shuffle for each step is cheaper than a conversion for each group.
constexpr unsigned kLeastGroupOfSteps = 3;

SmallVector<NetworkStep> networkSteps(unsigned digits, unsigned keptDigits) {
  SmallVector<NetworkStep> steps;
  auto merge = [&](NetworkStep mirror, unsigned runDigits) {
    steps.push_back(mirror);
    for (unsigned digit = runDigits; digit--;)
      steps.push_back({bit(digit)});
  };
  for (unsigned digit = 0; digit < keptDigits; ++digit)
    merge({lowBits(digit + 1)}, digit);
  for (unsigned digit = digits; digit-- > keptDigits;)
    merge({bit(digit) | lowBits(keptDigits), /*halves=*/true}, keptDigits);
  return steps;
}

/// The digits that are closest become those that meet first: the lowest, and then the highest.
Coordinates closestDigitsFirst(const RegisterLayout &layout, unsigned axis, unsigned keptDigits) {
  Span inThread(layout.registers), inWarp(join(layout.registers, layout.lanes));
  auto farness = [&](int64_t position) {
    Bits digit = layout.shape.digit(axis, position);
    return !inThread.contains(digit) + !inWarp.contains(digit);
  };
  Coordinates order = llvm::to_vector<5>(llvm::seq<int64_t>(layout.shape.bits(axis)));
  llvm::stable_sort(order, [&](int64_t a, int64_t b) { return farness(a) < farness(b); });
  std::reverse(order.begin() + keptDigits, order.end());
  return order;
}

/// Chooses the layout for the next of `steps`, in a tile that has the layout `now`.
class NetworkLayouts {
public:
  NetworkLayouts(const RegisterLayout &now, unsigned axis, ArrayRef<NetworkStep> steps)
      : now(now), steps(steps), shift(now.shape.shift(axis)) {
    int spare = int(now.shape.indexBits()) - int(now.threads().size());
    registerBits = std::max(spare, int(steps.front().halves));
    shuffles = registerBits < kLeastGroupOfSteps;
  }

  bool canStay() const {
    if (now.registers.size() > registerBits)
      return false;
    Bits next = vectorOf(steps.front());
    if (shuffles && !steps.front().halves)
      return Span(join(now.registers, now.lanes)).contains(next);
    return Span(now.registers).contains(next) && !(reach(now.threads()) & llvm::bit_floor(next));
  }

  RegisterLayout choose() const {
    Basis near = comingSteps();
    Basis others = digitsByNextUse(near);
    Basis warps = takeWarps(near, others);
    // What is left over joins the lanes from the lowest digit, as in a coalesced access.
    llvm::sort(others);
    size_t toLanes = std::min<size_t>(others.size(), kLaneBits);
    if (near.size() > registerBits)
      toLanes = others.size();
    near.append(others.begin() + toLanes, others.end());
    Basis lanes =
        join(ArrayRef(near).drop_front(registerBits), ArrayRef(others).take_front(toLanes));
    llvm::sort(lanes);
    lanes.resize(kLaneBits);
    near.resize(registerBits);
    return {now.shape, near, lanes, warps};
  }

private:
  Bits vectorOf(NetworkStep step) const { return step.distance << shift; }

  /// A basis for as many steps as one layout can serve, those best kept in registers first. The
  /// highest digit of each is in no other, unless that one halves the tile.
  Basis comingSteps() const {
    Span span;
    Basis halving, plain;
    for (NetworkStep step : steps) {
      if (span.contains(vectorOf(step)))
        continue;
      if (span.rank() == registerBits + (shuffles ? kLaneBits : 0) ||
          (shuffles && step.halves && halving.size() == registerBits))
        break;
      span.insert(vectorOf(step));
      Bits vector = vectorOf(step);
      if (shuffles && step.halves) {
        halving.push_back(vector);
        continue;
      }
      for (Bits earlier : plain)
        vector ^= vector & llvm::bit_floor(earlier) ? earlier : 0;
      for (Bits &earlier : plain)
        earlier ^= earlier & llvm::bit_floor(vector) ? vector : 0;
      plain.push_back(vector);
    }
    // Narrow keys share a word along the first register bit, until a step runs along that.
    if (shuffles)
      llvm::sort(plain);
    else
      std::reverse(plain.begin(), plain.end());
    return join(halving, plain);
  }

  /// The digits that complete `near` to a basis. Those that a step changes soonest come first.
  Basis digitsByNextUse(ArrayRef<Bits> near) const {
    Basis digits = unitVectors(now.shape.indexBits());
    for (Bits vector : near)
      llvm::erase(digits, llvm::bit_floor(vector));
    auto nextUse = [&](Bits digit) {
      return llvm::find_if(
          steps, [&](NetworkStep step) { return llvm::bit_floor(vectorOf(step)) == digit; });
    };
    llvm::stable_sort(digits, [&](Bits a, Bits b) { return nextUse(a) < nextUse(b); });
    return digits;
  }

  /// Takes the warps' digits out of `digits`: the present ones if no element need leave its warp,
  /// else those that can stay longest. Warps that get none hold copies.
  Basis takeWarps(ArrayRef<Bits> near, Basis &digits) const {
    size_t inWarp = std::max<size_t>(registerBits + kLaneBits, near.size()) - near.size();
    size_t count = digits.size() - std::min(digits.size(), inWarp);
    Basis rest = digits;
    llvm::erase_if(rest, [&](Bits digit) { return llvm::is_contained(now.warps, digit); });
    if (digits.size() - rest.size() == count &&
        size_t(llvm::count(now.warps, 0)) + count == now.warps.size() &&
        Span(join(now.registers, now.lanes)).containsAll(join(near, rest))) {
      digits = rest;
      return now.warps;
    }
    Basis warps(digits.end() - count, digits.end());
    digits.pop_back_n(count);
    llvm::sort(warps);
    warps.resize(now.warps.size());
    return warps;
  }

  const RegisterLayout &now;
  ArrayRef<NetworkStep> steps;
  unsigned shift;
  /// As few as keep all threads busy.
  unsigned registerBits;
  /// Whether steps may run across lanes.
  bool shuffles;
};

/// What is left of `layout` after `step`, which runs within threads, has halved the axis.
RegisterLayout lowerHalf(RegisterLayout layout, unsigned axis, NetworkStep step) {
  Bits vector = step.distance << layout.shape.shift(axis);
  for (Bits &basis : layout.registers)
    basis ^= basis & llvm::bit_floor(vector) ? vector : 0;
  Coordinates extents(layout.shape.extents());
  extents[axis] /= 2;
  return resized(layout, Shape(extents));
}

} // namespace

SortingNetwork::SortingNetwork(const RegisterLayout &source, unsigned axis, int64_t kept) {
  TILEWRIGHT_EXPECTS(source.shape.odd(axis) == 1 && llvm::has_single_bit(uint64_t(kept)));
  order = closestDigitsFirst(source, axis, trailingZeros(kept));
  RegisterLayout layout = permutedDigits(source, axis, order);
  SmallVector<NetworkStep> all = networkSteps(source.shape.bits(axis), trailingZeros(kept));
  for (ArrayRef<NetworkStep> steps = all; !steps.empty(); steps = steps.drop_front()) {
    NetworkLayouts next(layout, axis, steps);
    if (!next.canStay())
      layout = next.choose();
    if (parts.empty() || !(parts.back().layout == layout))
      parts.push_back({layout, {}, {}});
    parts.back().distances.push_back(steps.front().distance);
    if (steps.front().halves)
      parts.back().half = layout = lowerHalf(layout, axis, steps.front());
  }
}

} // namespace tilewright
