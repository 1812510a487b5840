// The layouts that suit global memory, and what an access costs in any other.
#include "passes/infer/Rule.h"

#include "llvm/ADT/SmallSet.h"

using namespace mlir;

namespace tilewright::infer {

constexpr int64_t kSectorBytes = 32, kCacheLineBytes = 128;

Attribute spreadLayout(MLIRContext *context, const Shape &shape, unsigned warps, Coordinates block,
                       ArrayRef<int64_t> order, bool warpsOutside) {
  // Odd digits count registers, so only the binary ones can keep threads busy.
  int64_t spare = std::max<int64_t>(bit(shape.indexBits()) / (warps * kWarpSize), 1);
  Coordinates left(shape.rank());
  for (int64_t dim : order) {
    block[dim] = std::min({block[dim], spare, int64_t(bit(shape.bits(dim)))});
    spare /= block[dim];
    left[dim] = bit(shape.bits(dim)) / block[dim];
  }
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

Attribute defaultLayout(RankedTensorType type, unsigned warps) {
  Coordinates block(type.getRank(), 1);
  block.back() = 4;
  return spreadLayout(type.getContext(), Shape(type.getShape()), warps, block,
                      rowMajorOrder(type.getRank()));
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
      address += steps[twos(index)];
    pieces.insert(address / bytes);
  }
  return int64_t(pieces.size());
}

void describeGlobalAccess(Rule &rule, Value pointers, Value mask, unsigned elementBytes,
                          bool writes, unsigned maxBytes) {
  Shape shape(rule.key.getShape());
  const AlignmentAnalysis *alignment = rule.alignment;
  SmallVector<int64_t> steps = byteSteps(alignment->of(pointers), shape, elementBytes);

  Coordinates order = rowMajorOrder(shape.rank());
  auto stepOf = [&](int64_t dim) {
    int64_t step = shape.bits(dim) ? steps[shape.shift(dim)] : 0;
    return step ? step : INT64_MAX;
  };
  llvm::stable_sort(order, [&](int64_t a, int64_t b) { return stepOf(a) < stepOf(b); });
  Bits vector = reach(alignment->vectorBits(pointers, mask, elementBytes, ~Bits(0), maxBytes));
  Coordinates block;
  for (unsigned dim = 0; dim < shape.rank(); ++dim)
    block.push_back(bit(llvm::countr_one((vector & shape.mask(dim)) >> shape.shift(dim))));
  // The second keeps each row in few warps, which suits a reduction along it.
  for (bool warpsOutside : {false, true})
    rule.suggest(Anchor::GlobalAccess, spreadLayout(rule.op->getContext(), shape, rule.warps, block,
                                                    order, warpsOutside));

  // L1 looks up one line a cycle. A written sector always goes to L2; a read one often hits.
  rule.cycles = [=, key = rule.key](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    Bits inThread = reach(layout.registers) & ~reach(layout.threads());
    int64_t instructions =
        layout.numRegisters() >>
        alignment->vectorBits(pointers, mask, elementBytes, inThread, maxBytes).size();
    int64_t quarterCycles = 4 + 4 * piecesTouched(layout, steps, kCacheLineBytes) +
                            (writes ? 4 : 1) * piecesTouched(layout, steps, kSectorBytes);
    return instructions * layout.numWarps() * quarterCycles / 4;
  };
}

} // namespace tilewright::infer
