// Brings the operands of a product to the threads that multiply them.
#include "dialect/layout/compute/AxisLayouts.h"
#include "dialect/layout/compute/DotLayouts.h"
#include "passes/expand/Expander.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::expand {

/// Operands that need more values than this in a thread wait in shared memory.
constexpr int64_t kMostOperandValues = 64;

/// The slice of `buffer` that is `length` long from `start` along `k`, in the threads of `layout`.
static Value loadStretch(Value buffer, unsigned k, Value start, int64_t length,
                         const RegisterLayout &layout, Expander &b) {
  auto whole = cast<tile::SharedType>(buffer.getType());
  Coordinates extents(whole.getShape());
  extents[k] = length;
  SmallVector<Value> offsets(extents.size(), b.create<arith::ConstantIntOp>(0, 32));
  offsets[k] = start;
  auto type = tile::SharedType::get(b.getContext(), extents, whole.getElementType(),
                                    whole.getLayout(), 0, whole.getShape());
  return b.create<tile::SharedLoadOp>(
      b.tileType(whole.getElementType(), resized(layout, Shape(extents))),
      b.create<tile::SharedSliceOp>(type, buffer, offsets));
}

/// A thread's whole rows and columns can far exceed its registers, so it takes K in stretches.
static void multiplyInStretches(tile::DotOp op, const DotLayouts &layouts, Expander &b) {
  unsigned rank = layouts.c.shape.rank();
  int64_t k = layouts.a.shape.extents().back(), length = bit(trailingZeros(k));
  int64_t perStep = (layouts.a.numRegisters() + layouts.b.numRegisters()) / k;
  while (length > 1 && length * perStep > kMostOperandValues)
    length /= 2;

  // Lanes read the same K of different rows of A, which a swizzle sends to different banks.
  int64_t vector = 16 / tile::elementBytes(op.getA().getType().getElementType());
  Value rows = b.staged(op.getA(),
                        tile::SwizzledAttr::get(b.getContext(), vector, 1, 8, rowMajorOrder(rank)));
  Value columns = b.staged(op.getB());
  auto number = [&](int64_t value) -> Value { return b.create<arith::ConstantIntOp>(value, 32); };
  Value first = number(0), end = number(k), step = number(length);
  auto loop = b.create<scf::ForOp>(first, end, step, ValueRange(op.getC()));
  b.setInsertionPointToStart(loop.getBody());
  Value left = loadStretch(rows, rank - 1, loop.getInductionVar(), length, layouts.a, b);
  Value right = loadStretch(columns, rank - 2, loop.getInductionVar(), length, layouts.b, b);
  auto product =
      b.create<tile::DotOp>(op.getType(), ValueRange{left, right, loop.getRegionIterArg(0)});
  b.create<scf::YieldOp>(product.getResult());
  b.finish(loop.getResults());
}

void rewrite(tile::DotOp op, Expander &b) {
  DotLayouts given{tile::layoutOf(op.getA().getType()), tile::layoutOf(op.getB().getType()),
                   tile::layoutOf(op.getType())};
  DotLayouts needed =
      op.usesTensorCores()
          ? tensorCoreLayouts(given, tile::elementBytes(op.getA().getType().getElementType()))
          : multiplyAddLayouts(given);
  if (!op.usesTensorCores() &&
      needed.a.numRegisters() + needed.b.numRegisters() > kMostOperandValues &&
      !(sameThreads(given.a, needed.a) && sameThreads(given.b, needed.b)))
    return multiplyInStretches(op, needed, b);

  SmallVector<Value> operands = {b.moved(op.getA(), needed.a), b.moved(op.getB(), needed.b),
                                 b.moved(op.getC(), needed.c)};
  b.finish(b.create<tile::DotOp>(operands.back().getType(), operands, op->getAttrs()).getResult());
}

} // namespace tilewright::expand
