#include "dialect/layout/compute/Parts.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {

/// `layout` with another last extent, which gains or loses the lowest digits of the index.
static RegisterLayout withLastExtent(RegisterLayout layout, int64_t extent) {
  Coordinates extents(layout.shape.extents());
  unsigned from = trailingZeros(std::exchange(extents.back(), extent)), to = trailingZeros(extent);
  layout.shape = Shape(extents);
  for (Bits &basis : llvm::concat<Bits>(layout.registers, layout.lanes, layout.warps))
    basis = to > from ? basis << (to - from) : basis >> (from - to);
  return layout;
}

RegisterLayout partsLayout(const RegisterLayout &wholes, int64_t count) {
  TILEWRIGHT_EXPECTS(llvm::has_single_bit(uint64_t(count)));
  RegisterLayout parts = withLastExtent(wholes, wholes.shape.extents().back() * count);
  parts.registers = join(unitVectors(trailingZeros(count)), parts.registers);
  return parts;
}

RegisterLayout wholesLayout(const RegisterLayout &parts, int64_t count) {
  TILEWRIGHT_EXPECTS(parts.shape.extents().back() % count == 0);
  return withLastExtent(parts, parts.shape.extents().back() / count).distinct();
}

bool holdsWholes(const RegisterLayout &parts, int64_t count) {
  // The registers reach every digit that no thread does, but perhaps only together with others.
  return !(reach(parts.threads()) & (count - 1)) &&
         Span(parts.registers).containsAll(unitVectors(trailingZeros(count)));
}

Suppliers partRegisters(const RegisterLayout &source, const RegisterLayout &result) {
  int64_t from = source.shape.extents().back(), to = result.shape.extents().back();
  auto same = [](Coordinates at) { return at; };
  return from < to ? matchRegisters(partsLayout(source, to / from), result, same)
                   : matchRegisters(source, partsLayout(result, from / to), same);
}

} // namespace tilewright
