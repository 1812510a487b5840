// What the emitted code shows of an integer's range.
#ifndef TILEWRIGHT_PASSES_LOWER_POSSIBLEBITS_H
#define TILEWRIGHT_PASSES_LOWER_POSSIBLEBITS_H

#include "passes/lower/Emitter.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace tilewright::lower {

/// The bits that an i32 can have set, as far as the masks and shifts of `linearMap` show.
inline Bits possibleBits(Value value, unsigned depth = 16) {
  using namespace mlir;
  Operation *op = value.getDefiningOp();
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant;
  if (!depth || !isa_and_present<arith::AndIOp, arith::XOrIOp, arith::ShLIOp, arith::ShRUIOp>(op))
    return ~Bits(0);
  Bits left = possibleBits(op->getOperand(0), depth - 1);
  Bits right = possibleBits(op->getOperand(1), depth - 1);
  if (isa<arith::AndIOp, arith::XOrIOp>(op))
    return isa<arith::AndIOp>(op) ? left & right : left | right;
  if (!getConstantIntValue(op->getOperand(1)) || right > 31)
    return ~Bits(0);
  return isa<arith::ShLIOp>(op) ? left << right : left >> right;
}

} // namespace tilewright::lower

#endif
