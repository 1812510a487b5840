#include "passes/analysis/Runs.h"

#include "passes/analysis/Variations.h"

using namespace mlir;

namespace tilewright {

Bits registerDigits(const RegisterLayout &layout) {
  Span inRegisters(layout.registers);
  Bits digits = 0;
  for (Bits index : unitVectors(layout.shape.indexBits()))
    digits |= inRegisters.contains(index) ? index : 0;
  return digits & ~reach(layout.threads());
}

Basis runInRegisters(Type type, Basis run) {
  if (run.empty())
    return run;
  Span inRegisters(tile::layoutOf(type).registers);
  for (Bits &index : run)
    index = inRegisters.project(index);
  return run;
}

/// The index bits along which `value` stays the same.
static Bits constantDigits(const AlignmentAnalysis &alignment, Value value) {
  Variation variation = alignment.of(value);
  Bits digits = 0;
  for (unsigned i = 0; i < variations::shapeOf(value).indexBits(); ++i)
    digits |= variation.steps[i].isZero() ? bit(i) : 0;
  return digits;
}

/// Whether each aligned group of 2^digits elements along `dim` lies in order at an aligned address.
static bool liesTogether(const AddressMap &map, unsigned dim, unsigned digits) {
  const Shape &shape = map.shape;
  if (digits > shape.bits(dim))
    return false;
  Bits others = map.swizzleXorBits;
  for (auto [position, column] : llvm::enumerate(map.columns)) {
    size_t digit = position - shape.shift(dim);
    if (digit >= digits)
      others |= column;
    else if (!llvm::has_single_bit(column) || map.addressOfBits(column) != bit(digit))
      return false;
  }
  int64_t steps = map.granule;
  for (; others; others &= others - 1)
    steps |= map.addressOfBits(others & -others);
  for (unsigned each = 0; each < shape.rank(); ++each)
    steps |= shape.odd(each) > 1 ? map.oddStrides[each] : 0;
  return steps % bit(digits) == 0;
}

Basis bufferRun(const AlignmentAnalysis &alignment, tile::SharedType buffer, ValueRange positions,
                Value mask, Bits allowed) {
  constexpr unsigned kWidestBytes = 16;
  AddressMap map = buffer.getAddresses();
  for (auto [dim, rising] : llvm::enumerate(positions)) {
    Bits usable = allowed;
    for (auto [other, position] : llvm::enumerate(positions))
      usable &= other == dim ? usable : constantDigits(alignment, position);
    Basis run = alignment.vectorBits(rising, mask, /*elementBytes=*/1, usable,
                                     kWidestBytes / tile::elementBytes(buffer.getElementType()));
    while (!run.empty() && !liesTogether(map, dim, run.size()))
      run.pop_back();
    if (!run.empty())
      return run;
  }
  return {};
}

RandomRun::RandomRun(const AlignmentAnalysis &alignment, Value seeds, Value positions,
                     Bits allowed) {
  Variation variation = alignment.of(positions);
  allowed &= constantDigits(alignment, seeds);
  auto digits = llvm::seq(variations::shapeOf(positions).indexBits());
  while (true) {
    auto next = llvm::find_if(digits, [&](unsigned i) {
      return allowed & bit(i) && variation.steps[i].exact == bit(bits.size());
    });
    if (next == digits.end())
      break;
    bits.push_back(bit(*next));
  }
  startBits = (kBlockWords - 1) & ~lowBits(variation.trailingZeros(reach(bits)));
}

} // namespace tilewright
