#include "dialect/layout/RegisterLayout.h"

#include "dialect/layout/Precondition.h"

namespace tilewright {

RegisterLayout RegisterLayout::distinct() const {
  Span span;
  return {shape, extend(span, registers), lanes, warps};
}

Bits RegisterLayout::copyBits() const {
  Span span(registers);
  Basis all = threads();
  Bits copies = 0;
  for (unsigned i = 0; i < all.size(); ++i)
    if (!span.insert(all[i]))
      copies |= bit(i);
  return copies;
}

Coordinates RegisterLayout::coordinatesOf(unsigned reg, Bits thread) const {
  TILEWRIGHT_EXPECTS(reg < numRegisters() && thread < numWarps() * kWarpSize);
  Bits index = image(registers, reg & lowBits(registers.size())) ^ image(threads(), thread);
  return shape.coordinatesOf(index, reg >> registers.size());
}

std::optional<unsigned> RegisterLayout::registerOf(ArrayRef<int64_t> coordinates,
                                                   Bits thread) const {
  TILEWRIGHT_EXPECTS(thread < numWarps() * kWarpSize);
  std::optional<Bits> reg =
      Span(registers).labelOf(shape.indexOf(coordinates) ^ image(threads(), thread));
  if (!reg)
    return std::nullopt;
  return shape.repeatOf(coordinates) << registers.size() | *reg;
}

RegisterLayout RegisterLayout::transposed(ArrayRef<int64_t> order) const {
  Shape result(permute(shape.extents(), order));
  Basis moved;
  for (Bits index : unitVectors(shape.indexBits()))
    moved.push_back(result.indexOf(permute(shape.coordinatesOf(index), order)));
  return {result, compose(moved, registers), compose(moved, lanes), compose(moved, warps)};
}

std::optional<SmallVector<unsigned>> matchRegisters(const RegisterLayout &source,
                                                    const RegisterLayout &result, ElementMap map) {
  TILEWRIGHT_EXPECTS(source.lanes.size() == kLaneBits && result.lanes.size() == kLaneBits);
  if (source.warps.size() != result.warps.size())
    return std::nullopt;
  SmallVector<unsigned> supplier;
  for (unsigned reg = 0; reg < result.numRegisters(); ++reg) {
    std::optional<unsigned> from = source.registerOf(map(result.coordinatesOf(reg)));
    if (!from)
      return std::nullopt;
    supplier.push_back(*from);
  }
  // Within a repeat both layouts are linear, so a basis of threads and of registers decides.
  Basis probes = join({0}, unitVectors(result.registers.size()));
  for (unsigned repeat = 0; repeat < result.shape.repeats(); ++repeat)
    for (Bits probe : probes)
      for (Bits thread : unitVectors(kLaneBits + result.warps.size())) {
        unsigned reg = repeat << result.registers.size() | probe;
        if (map(result.coordinatesOf(reg, thread)) != source.coordinatesOf(supplier[reg], thread))
          return std::nullopt;
      }
  return supplier;
}

} // namespace tilewright
