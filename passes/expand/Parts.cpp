// Splitting elements and joining their parts, in layouts that keep each element in one thread.
#include "dialect/layout/compute/Parts.h"
#include "passes/expand/Expander.h"

using namespace mlir;

namespace tilewright::expand {

void keepPartsTogether(Operation *op, Expander &b) {
  Type type = op->getResult(0).getType();
  RegisterLayout source = tile::layoutOf(op->getOperand(0).getType());
  RegisterLayout result = tile::layoutOf(type);
  if (partRegisters(source, result))
    return;
  bool splits = source.shape.elements() < result.shape.elements();
  RegisterLayout &wholes = splits ? source : result, &parts = splits ? result : source;
  int64_t count = parts.shape.elements() / wholes.shape.elements();
  // Wholes are the cheaper to move: they are fewer, and packed numbers take fewer bytes.
  if (holdsWholes(parts, count))
    wholes = wholesLayout(parts, count);
  else
    parts = partsLayout(wholes, count);

  op->setOperand(0, b.moved(op->getOperand(0), source));
  if (result == tile::layoutOf(type))
    return;
  Operation *copy = b.clone(*op);
  copy->getResult(0).setType(b.tileType(type, result));
  b.finish(copy->getResults());
}

} // namespace tilewright::expand
