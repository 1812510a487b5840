#include "dialect/layout/compute/AxisLayouts.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>

namespace tilewright {

static Shape withExtent(const Shape &shape, unsigned axis, int64_t extent) {
  Coordinates extents(shape.extents());
  extents[axis] = extent;
  return Shape(extents);
}

/// `layout` with `change` applied to the coordinates of each basis, which then lie in `shape`.
static RegisterLayout mapBases(const RegisterLayout &layout, const Shape &shape,
                               llvm::function_ref<void(Coordinates &)> change) {
  Basis columns;
  for (Bits index : unitVectors(layout.shape.indexBits())) {
    Coordinates at = layout.shape.coordinatesOf(index);
    change(at);
    columns.push_back(shape.indexOf(at));
  }
  return {shape, compose(columns, layout.registers), compose(columns, layout.lanes),
          compose(columns, layout.warps)};
}

/// `layout` with registers for the digits that it does not reach.
static RegisterLayout completed(RegisterLayout layout) {
  Span held(join(layout.registers, layout.threads()));
  layout.registers.append(extend(held, unitVectors(layout.shape.indexBits())));
  return layout.distinct();
}

RegisterLayout resized(const RegisterLayout &layout, const Shape &shape) {
  TILEWRIGHT_EXPECTS(layout.shape.rank() == shape.rank());
  return completed(mapBases(layout, shape, [](Coordinates &) {}));
}

WarpReduction::WarpReduction(const RegisterLayout &source, unsigned axis) {
  TILEWRIGHT_EXPECTS(axis < source.shape.rank());
  const Shape &shape = source.shape;
  Basis inWarp = join(source.registers, source.lanes), across;
  for (Bits basis : inWarp)
    across.push_back(basis & ~shape.mask(axis));

  Span sides, joined;
  for (Bits pick : kernel(across)) {
    if (!sides.insert(image(inWarp, pick), bit(steps.size())))
      continue;
    joined.insert(image(inWarp, pick));
    steps.push_back({pick & lowBits(source.registers.size()), pick >> source.registers.size(),
                     Basis(), Basis()});
  }
  extend(sides, join(inWarp, source.warps));
  for (auto [position, step] : llvm::enumerate(steps)) {
    for (Bits basis : source.registers)
      step.registerSides.push_back(sides.project(basis) >> position & 1);
    for (Bits basis : source.threads())
      step.threadSides.push_back(sides.project(basis) >> position & 1);
  }

  unsigned left = 0;
  for (unsigned position = 0; position < shape.bits(axis); ++position)
    left += joined.insert(shape.digit(axis, position), bit(left));
  RegisterLayout all = mapBases(source, withExtent(shape, axis, bit(left)), [&](Coordinates &at) {
    at[axis] = joined.project(Bits(at[axis]) << shape.shift(axis));
  });
  rest = all.distinct();
  Span registers(rest.registers);
  for (Bits basis : all.registers)
    restRegisters.push_back(registers.project(basis));
}

RegisterLayout WarpReduction::dealt() const {
  RegisterLayout layout = rest;
  for (const Step &step : steps) {
    if (!step.lanes)
      continue;
    if (step.registers || reach(step.registerSides) || !llvm::has_single_bit(step.lanes))
      return rest;
    if (!layout.registers.empty())
      layout.lanes[trailingZeros(step.lanes)] = layout.registers.pop_back_val();
  }
  return layout;
}

/// Gives the digits of `axis` from `first` on, in turn, to the lanes that only make copies.
/// Returns the number of digits that were given.
static unsigned giveToIdleLanes(RegisterLayout &layout, unsigned axis, unsigned first) {
  unsigned position = first;
  for (Bits &lane : layout.lanes)
    if (!lane && position < layout.shape.bits(axis))
      lane = layout.shape.digit(axis, position++);
  return position - first;
}

/// A layout that spreads the other dimensions over as many threads as it can.
static RegisterLayout spreadAcross(const Shape &shape, unsigned axis, size_t warpBits) {
  Basis digits = unitVectors(shape.indexBits());
  llvm::erase_if(digits, [&](Bits digit) { return digit & shape.mask(axis); });
  digits.resize(kLaneBits + warpBits);
  ArrayRef<Bits> threads(digits);
  RegisterLayout layout{
      shape, {}, Basis(threads.take_front(kLaneBits)), Basis(threads.drop_front(kLaneBits))};
  giveToIdleLanes(layout, axis, std::min(2U, shape.bits(axis)));
  return completed(layout);
}

RegisterLayout gatheredPartials(const Shape &partials, unsigned axis,
                                const RegisterLayout &result) {
  TILEWRIGHT_EXPECTS(partials.rank() == result.shape.rank() && result.shape.extents()[axis] == 1);
  // One or two wide loads and a tree of adds are quicker than the shuffles that they replace.
  RegisterLayout layout = mapBases(result, partials, [](Coordinates &) {});
  giveToIdleLanes(layout, axis,
                  std::min(result.numRegisters() == 1 ? 3U : 2U, partials.bits(axis)));
  layout = completed(layout);

  // Past this many loads a thread, it pays to share the work and convert once more.
  constexpr int64_t kMostLoads = 64;
  RegisterLayout spread = spreadAcross(partials, axis, result.warps.size());
  bool share = layout.numRegisters() > kMostLoads && spread.numRegisters() < layout.numRegisters();
  return share ? spread : layout;
}

bool isScannable(const RegisterLayout &layout, unsigned axis) {
  TILEWRIGHT_EXPECTS(axis < layout.shape.rank());
  Bits mask = layout.shape.mask(axis), seen = 0;
  for (Bits basis : join(layout.registers, layout.threads())) {
    if (basis & mask && (!llvm::has_single_bit(basis) || basis & seen))
      return false;
    seen |= basis & mask;
  }
  return true;
}

/// A layout close to `layout` in which every basis is zero or a digit of its own.
static RegisterLayout untangled(RegisterLayout layout) {
  Bits unused = lowBits(layout.shape.indexBits());
  SmallVector<Bits *> tangled;
  for (Basis *bases : {&layout.lanes, &layout.warps, &layout.registers})
    for (Bits &basis : *bases) {
      if (llvm::has_single_bit(basis) && basis & unused)
        unused ^= basis;
      else if (basis)
        tangled.push_back(&basis);
    }
  for (Bits *basis : tangled) {
    *basis = llvm::bit_floor(*basis & unused ? *basis & unused : unused);
    unused ^= *basis;
  }
  return layout.distinct();
}

/// A scannable `layout` whose warps have traded the digits of the axis for digits of registers:
/// those of other dimensions if there are any, else the axis's highest.
static RegisterLayout withLongChunks(RegisterLayout layout, unsigned axis) {
  Bits mask = layout.shape.mask(axis);
  auto rank = [&](Bits basis) { return basis & mask ? basis : ~Bits(0); };
  auto lower = [&](Bits a, Bits b) { return rank(a) < rank(b); };
  while (!layout.registers.empty()) {
    Bits *warp = llvm::min_element(layout.warps, lower);
    Bits *reg = llvm::max_element(layout.registers, lower);
    if (!lower(*warp, *reg))
      break;
    std::swap(*warp, *reg);
  }
  return layout;
}

RegisterLayout scanLayout(const RegisterLayout &layout, unsigned axis) {
  RegisterLayout plain = isScannable(layout, axis) ? layout : untangled(layout);
  auto totals = [&](const RegisterLayout &option) {
    bool crosses = digitsInWarp(option, axis) < option.shape.bits(axis);
    return crosses ? gatheredTotals(option, axis).numRegisters() : 0;
  };
  // Every warp reads all totals. Once they outnumber the elements, two conversions cost less.
  if (totals(plain) <= std::max<int64_t>(16, plain.numRegisters()))
    return plain;
  RegisterLayout other = withLongChunks(plain, axis);
  return totals(other) < totals(plain) ? other : plain;
}

unsigned digitsInWarp(const RegisterLayout &layout, unsigned axis) {
  TILEWRIGHT_EXPECTS(isScannable(layout, axis));
  Bits inWarps = reach(layout.warps) & layout.shape.mask(axis);
  return inWarps ? trailingZeros(inWarps) - layout.shape.shift(axis) : layout.shape.bits(axis);
}

RegisterLayout chunkTotals(const RegisterLayout &layout, unsigned axis) {
  unsigned digits = digitsInWarp(layout, axis);
  Shape totals = withExtent(layout.shape, axis, layout.shape.extents()[axis] >> digits);
  return mapBases(layout, totals, [&](Coordinates &at) { at[axis] >>= digits; }).distinct();
}

RegisterLayout gatheredTotals(const RegisterLayout &layout, unsigned axis) {
  RegisterLayout totals = chunkTotals(layout, axis);
  const Shape &shape = totals.shape;
  for (Bits &warp : totals.warps)
    warp &= ~shape.mask(axis);
  llvm::erase_if(totals.registers, [&](Bits basis) { return basis & shape.mask(axis); });
  // A few totals are quickest in registers. Many are spread over the lanes of a chunk.
  if (completed(totals).numRegisters() > 8)
    for (unsigned position = 0; position < shape.bits(axis); ++position) {
      Bits *idle = llvm::find(totals.lanes, 0);
      Bits digit = shape.digit(axis, position);
      if (idle != totals.lanes.end() && !llvm::is_contained(totals.lanes, digit))
        *idle = digit;
    }
  return completed(totals);
}

} // namespace tilewright
