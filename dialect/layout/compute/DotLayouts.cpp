#include "dialect/layout/compute/DotLayouts.h"

#include "dialect/layout/NamedLayouts.h"
#include "dialect/layout/Precondition.h"
#include "dialect/layout/compute/AxisLayouts.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {

bool sameThreads(const RegisterLayout &first, const RegisterLayout &second) {
  TILEWRIGHT_EXPECTS(first.shape == second.shape);
  return first.threads() == second.threads() &&
         Span(first.registers).containsAll(second.registers) &&
         Span(second.registers).containsAll(first.registers);
}

/// The layout of the operand of `shape` that has all of its dimension `k` in registers.
static RegisterLayout wholeOperand(const RegisterLayout &c, const Shape &shape, unsigned k) {
  Coordinates extents(shape.extents());
  extents[k] = 1;
  return resized(resized(c, Shape(extents)), shape);
}

/// Whether the shapes are MxK, KxN and MxN, after the same batch dimensions.
static bool isProduct(const Shape &a, const Shape &b, const Shape &c) {
  if (c.rank() < 2 || a.rank() != c.rank() || b.rank() != c.rank())
    return false;
  unsigned m = c.rank() - 2, n = c.rank() - 1;
  return a.extents().take_front(n) == c.extents().take_front(n) &&
         b.extents().take_front(m) == c.extents().take_front(m) &&
         a.extents()[n] == b.extents()[m] && b.extents()[n] == c.extents()[n];
}

DotLayouts multiplyAddLayouts(const DotLayouts &given) {
  TILEWRIGHT_EXPECTS(isProduct(given.a.shape, given.b.shape, given.c.shape));
  unsigned rank = given.c.shape.rank();
  return {wholeOperand(given.c, given.a.shape, rank - 1),
          wholeOperand(given.c, given.b.shape, rank - 2), given.c};
}

static bool isAccumulator(const RegisterLayout &c) {
  Bits m = c.shape.mask(c.shape.rank() - 2), n = c.shape.mask(c.shape.rank() - 1);
  ArrayRef<Bits> lanes(c.lanes);
  return !(reach(lanes.take_front(2)) & ~n) && !(reach(lanes.drop_front(2)) & ~m) &&
         llvm::all_of(c.registers, llvm::has_single_bit<Bits>);
}

/// An MMA layout whose warps have shares that are as square as possible.
static RegisterLayout freshAccumulator(const Shape &shape, size_t warpBits) {
  unsigned m = shape.rank() - 2, n = shape.rank() - 1;
  Coordinates warps(shape.rank(), 1);
  auto splits = [&](unsigned dim, int64_t least) {
    return bit(shape.bits(dim)) / warps[dim] > least;
  };
  for (size_t i = 0; i < warpBits; ++i) {
    bool taller = shape.extents()[m] / warps[m] >= shape.extents()[n] / warps[n];
    unsigned dim = splits(n, 8) && !(taller && splits(m, 16)) ? n : m;
    warps[m && splits(0, 1) ? 0 : dim] *= 2;
  }
  return mmaLayout(shape, 2, warps, 8).distinct();
}

/// The steps along K that lanes 0 and 1 of the operands take: two digits, or zero for a lane whose
/// share is padding.
using KLanes = std::array<int64_t, 2>;

static RegisterLayout withKLanes(RegisterLayout operand, unsigned k, KLanes steps) {
  for (auto [lane, step] : llvm::zip(operand.lanes, steps)) {
    lane = Bits(step) << operand.shape.shift(k);
    llvm::erase(operand.registers, lane);
  }
  return operand;
}

static DotLayouts fragments(const DotLayouts &given, const RegisterLayout &c, KLanes steps) {
  unsigned m = c.shape.rank() - 2, n = c.shape.rank() - 1;
  // B's lanes 2 to 4 count an instruction's 8 columns, which C counts by a register and two lanes.
  RegisterLayout columns = c;
  columns.lanes = {0, 0, 0, c.lanes[0], c.lanes[1]};
  Bits *pair =
      llvm::find_if(columns.registers, [&](Bits basis) { return basis & c.shape.mask(n); });
  if (pair != columns.registers.end())
    std::swap(*pair, columns.lanes[2]);
  return {withKLanes(wholeOperand(c, given.a.shape, n), n, steps),
          withKLanes(wholeOperand(columns, given.b.shape, m), m, steps), c};
}

DotLayouts tensorCoreLayouts(const DotLayouts &given, unsigned elementBytes) {
  TILEWRIGHT_EXPECTS(isProduct(given.a.shape, given.b.shape, given.c.shape) &&
                     4 % elementBytes == 0);
  RegisterLayout c =
      isAccumulator(given.c) ? given.c : freshAccumulator(given.c.shape, given.c.warps.size());
  unsigned m = c.shape.rank() - 2, n = c.shape.rank() - 1;
  int64_t width = 4 / elementBytes, digits = lowBits(given.a.shape.bits(n));
  KLanes usual = {width & digits, 2 * width & digits};

  for (auto [operand, k] : {std::pair(&DotLayouts::a, n), std::pair(&DotLayouts::b, m)}) {
    const RegisterLayout &layout = given.*operand;
    KLanes steps = {layout.coordinatesOf(0, 1)[k], layout.coordinatesOf(0, 2)[k]};
    int used = llvm::popcount(uint64_t(steps[0] | steps[1]));
    if (used != 2 - llvm::count(steps, 0) || used < 2 - llvm::count(usual, 0) ||
        steps[0] & steps[1])
      continue;
    DotLayouts option = fragments(given, c, steps);
    if (sameThreads(option.*operand, layout))
      return option;
  }
  return fragments(given, c, usual);
}

} // namespace tilewright
