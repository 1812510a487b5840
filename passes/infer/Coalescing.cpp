// The layouts that suit global memory, and what an access costs in any other.
#include "passes/infer/Rule.h"

#include "llvm/ADT/SmallSet.h"

using namespace mlir;

namespace tilewright::infer {

constexpr int64_t kSectorBytes = 32, kCacheLineBytes = 128;

/// `block`, shrunk until the tile has one for each thread.
static Coordinates affordableBlock(const Shape &shape, unsigned warps, Coordinates block,
                                   ArrayRef<int64_t> order) {
  // Odd digits count registers, so only the binary ones can keep threads busy.
  int64_t spare = std::max<int64_t>(bit(shape.indexBits()) / (warps * kWarpSize), 1);
  for (int64_t dim : order) {
    block[dim] = std::min({block[dim], spare, int64_t(bit(shape.bits(dim)))});
    spare /= block[dim];
  }
  return block;
}

/// Lanes, then warps, run along `order`. With `warpsOutside`, the warps start at its other end.
static Attribute spreadLayout(MLIRContext *context, const Shape &shape, unsigned warps,
                              ArrayRef<int64_t> block, ArrayRef<int64_t> order, bool warpsOutside) {
  Coordinates left;
  for (unsigned dim = 0; dim < shape.rank(); ++dim)
    left.push_back(bit(shape.bits(dim)) / block[dim]);
  auto deal = [&](int64_t count, auto dims) {
    Coordinates shares(shape.rank());
    for (int64_t dim : dims) {
      shares[dim] = std::min(count, left[dim]);
      count /= shares[dim];
      left[dim] /= shares[dim];
    }
    shares[order.back()] *= count;
    return shares;
  };
  Coordinates lanes = deal(kWarpSize, order);
  Coordinates warpShares = warpsOutside ? deal(warps, llvm::reverse(order)) : deal(warps, order);
  return tile::BlockedAttr::get(context, block, lanes, warpShares, order);
}

Attribute busyLayout(RankedTensorType type, unsigned warps, Coordinates block,
                     ArrayRef<int64_t> order) {
  Shape shape(type.getShape());
  return spreadLayout(type.getContext(), shape, warps,
                      affordableBlock(shape, warps, std::move(block), order), order,
                      /*warpsOutside=*/false);
}

Attribute defaultLayout(RankedTensorType type, unsigned warps) {
  Coordinates block(type.getRank(), 1);
  block.back() = 4;
  return busyLayout(type, warps, block, rowMajorOrder(type.getRank()));
}

/// The bytes between two elements that differ in one index bit, for each bit. One that is not
/// known is taken to be far, and the farther the earlier its dimension.
static SmallVector<int64_t> byteSteps(const Variation &pointers, const Shape &shape,
                                      unsigned elementBytes) {
  constexpr unsigned kFarBits = 32;
  SmallVector<int64_t> steps;
  bool anyNear = false;
  for (unsigned position = 0; position < shape.indexBits(); ++position) {
    std::optional<int64_t> exact = pointers.steps[position].exact;
    bool known = exact && std::abs(*exact / 2) < int64_t(1) << (kFarBits - 1);
    steps.push_back(known ? std::abs(*exact) : int64_t(1) << (kFarBits + position));
    anyNear |= steps.back() && steps.back() < kSectorBytes;
  }
  // With no other evidence, neighbours along the last dimension tend to lie close.
  for (unsigned position = 0; !anyNear && position < shape.bits(shape.rank() - 1); ++position)
    if (!pointers.steps[position].exact)
      steps[position] = int64_t(2 * elementBytes) << position;
  return steps;
}

/// The aligned pieces of `bytes` that one instruction of a warp touches.
static int64_t piecesTouched(const RegisterLayout &layout, ArrayRef<int64_t> steps, int64_t bytes) {
  llvm::SmallSet<int64_t, kWarpSize> pieces;
  for (Bits lane = 0; lane < kWarpSize; ++lane) {
    int64_t address = 0;
    for (Bits index = image(layout.lanes, lane); index; index &= index - 1)
      address += steps[trailingZeros(index)];
    pieces.insert(address / bytes);
  }
  return int64_t(pieces.size());
}

void describeGlobalAccess(Rule &rule, const GlobalAccess &access) {
  Shape shape(rule.key.getShape());
  const AlignmentAnalysis *alignment = rule.alignment;
  SmallVector<int64_t> steps =
      byteSteps(alignment->of(access.pointers), shape, access.elementBytes);
  auto vectorWithin = [=](Bits allowed) {
    return alignment->vectorBits(access.pointers, access.mask, access.elementBytes, allowed,
                                 access.maxBytes);
  };

  Coordinates order = rowMajorOrder(shape.rank());
  auto stepOf = [&](int64_t dim) {
    int64_t step = shape.bits(dim) ? steps[shape.shift(dim)] : 0;
    return step ? step : INT64_MAX;
  };
  llvm::stable_sort(order, [&](int64_t a, int64_t b) { return stepOf(a) < stepOf(b); });
  Basis widest = vectorWithin(~Bits(0));
  Coordinates block;
  for (unsigned dim = 0; dim < shape.rank(); ++dim)
    block.push_back(bit(llvm::countr_one((reach(widest) & shape.mask(dim)) >> shape.shift(dim))));
  if (!access.needsWidth)
    block = affordableBlock(shape, rule.warps, block, order);
  // The second keeps each row in few warps, which suits a reduction along it.
  for (bool warpsOutside : {false, true})
    rule.suggest(Anchor::GlobalAccess, spreadLayout(rule.op->getContext(), shape, rule.warps, block,
                                                    order, warpsOutside));

  auto widthOf = [=](const RegisterLayout &layout) {
    return vectorWithin(reach(layout.registers) & ~reach(layout.threads())).size();
  };
  if (access.needsWidth)
    rule.accepts = [=, key = rule.key,
                    width = widthOf(rule.mapOf(rule.suggestions.front()))](Attribute name) {
      return widthOf(tile::layoutOf(tile::withLayout(key, name))) >= width;
    };
  // L1 looks up one line a cycle. A written sector always goes to L2; a read one often hits.
  rule.cycles = [=, key = rule.key](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    int64_t quarterCycles = 4 + 4 * piecesTouched(layout, steps, kCacheLineBytes) +
                            (access.writes ? 4 : 1) * piecesTouched(layout, steps, kSectorBytes);
    return (layout.numRegisters() >> widthOf(layout)) * layout.numWarps() * quarterCycles / 4;
  };
}

} // namespace tilewright::infer
