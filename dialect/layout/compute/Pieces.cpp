#include "dialect/layout/compute/Pieces.h"

#include "dialect/layout/Precondition.h"
#include "dialect/layout/SharedLayout.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {

/// `matchRegisters` probes a basis, which proves nothing about a map with carries between digits.
static Suppliers matchExactly(const RegisterLayout &source, const RegisterLayout &result,
                              ElementMap map, bool carries) {
  Suppliers suppliers = matchRegisters(source, result, map);
  if (!suppliers || !carries)
    return suppliers;
  for (auto [reg, supplier] : llvm::enumerate(*suppliers))
    for (Bits thread = 0; thread < result.numWarps() * kWarpSize; ++thread)
      if (map(result.coordinatesOf(reg, thread)) != source.coordinatesOf(supplier, thread))
        return std::nullopt;
  return suppliers;
}

Suppliers reshapeRegisters(const RegisterLayout &source, const RegisterLayout &result) {
  TILEWRIGHT_EXPECTS(source.shape.elements() == result.shape.elements());
  auto map = [&](const Coordinates &at) {
    int64_t number = 0;
    for (auto [coordinate, extent] : llvm::zip(at, result.shape.extents()))
      number = number * extent + coordinate;
    Coordinates from(source.shape.extents());
    for (int64_t &coordinate : llvm::reverse(from))
      number /= std::exchange(coordinate, number % coordinate);
    return from;
  };
  return matchExactly(source, result, map, !reshapeKeepsDigits(source.shape, result.shape));
}

Suppliers pieceRegisters(const RegisterLayout &whole, const RegisterLayout &piece,
                         ArrayRef<int64_t> offsets) {
  TILEWRIGHT_EXPECTS(piece.shape.rank() == whole.shape.rank() &&
                     offsets.size() == whole.shape.rank());
  auto map = [&](Coordinates at) {
    for (auto [coordinate, offset] : llvm::zip(at, offsets))
      coordinate += offset;
    return at;
  };
  return matchExactly(whole, piece, map, piece.shape.indexOf(offsets) != 0);
}

Suppliers concatRegisters(ArrayRef<RegisterLayout> pieces, const RegisterLayout &whole,
                          unsigned axis) {
  TILEWRIGHT_EXPECTS(axis < whole.shape.rank());
  TILEWRIGHT_EXPECTS(!pieces.empty());
  constexpr unsigned kNone = ~0U;
  SmallVector<unsigned> suppliers(whole.numRegisters(), kNone);
  Coordinates offsets(whole.shape.rank());
  unsigned supplier = 0;
  for (const RegisterLayout &piece : pieces) {
    Suppliers places = pieceRegisters(whole, piece, offsets);
    if (!places)
      return std::nullopt;
    for (unsigned place : *places)
      suppliers[place] = supplier++;
    offsets[axis] += piece.shape.extents()[axis];
  }
  TILEWRIGHT_EXPECTS(offsets[axis] == whole.shape.extents()[axis]);
  if (llvm::is_contained(suppliers, kNone))
    return std::nullopt;
  return suppliers;
}

} // namespace tilewright
