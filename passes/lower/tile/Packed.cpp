// Reading a thread's bytes as elements of another width.
#include "dialect/layout/compute/Parts.h"
#include "passes/lower/Nibbles.h"
#include "passes/lower/tile/Combiner.h"

using namespace mlir;

namespace tilewright::lower {

static Suppliers suppliersOfParts(Operation *op) {
  return partRegisters(tile::layoutOf(op->getOperand(0).getType()),
                       tile::layoutOf(op->getResult(0).getType()));
}

static LogicalResult lowerBitcast(tile::BitcastOp op, Lowering &b) {
  Suppliers suppliers = suppliersOfParts(op);
  if (!suppliers)
    return refuseUnexpanded(op);
  Type from = op.getSource().getType(), to = op.getType();
  size_t size = std::min(tile::elementBytes(from), tile::elementBytes(to));
  SmallVector<Byte> held = bytesOf(b, b.elements(op.getSource()), from), picked;
  for (unsigned part : *suppliers)
    llvm::append_range(picked, ArrayRef(held).slice(part * size, size));
  b.define(op, elementsOf(b, picked, to));
  return success();
}

static LogicalResult lowerUnpack(tile::UnpackOp op, Lowering &b) {
  Suppliers suppliers = suppliersOfParts(op);
  if (!suppliers)
    return refuseUnexpanded(op);
  SmallVector<Byte> held = bytesOf(b, b.elements(op.getSource()), op.getSource().getType());
  auto nibbles = llvm::map_to_vector(*suppliers, [&](unsigned part) {
    return Nibble{held[part / 2].word, 2 * held[part / 2].index + part % 2};
  });
  b.define(op, unpackNibbles(b, nibbles, op.getFormat(), op.getType().getElementType()));
  return success();
}

void addPackedRules(Rules &rules) {
  rules.add(lowerBitcast);
  rules.add(lowerUnpack);
}

} // namespace tilewright::lower
