// The rules for Triton's ops that compute, cut and join tiles, and for debugging.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

LogicalResult translate(Importer &b, FpToFpOp op) {
  bool truncates = op.getRounding() == Rounding::TowardZero;
  return b.replaceWith<tile::CastOp>(op, b.typeOf(op), b.get(op.getSource()),
                                     truncates ? tile::Rounding::TowardZero
                                               : tile::Rounding::NearestEven);
}

/// `tile.unpack` works along the last axis, so any other trades places with that for a moment.
LogicalResult translate(Importer &b, Fp4ToFpOp op) {
  Value source = b.get(op.getSource());
  auto result = cast<RankedTensorType>(b.typeOf(op));
  int64_t axis = op.getAxisAttr().getInt(), rank = result.getRank();
  if (axis < 0 || axis >= rank || op.getSource().getType().getRank() != rank)
    return op.emitOpError() << "cannot unpack " << op.getSource().getType() << " to "
                            << op.getType() << " along axis " << axis
                            << "; give both one rank, and an axis below it";
  if (axis == rank - 1)
    return b.replaceWith<tile::UnpackOp>(op, result, tile::PackedFormat::Fp4, source);
  Coordinates order(llvm::reverse(rowMajorOrder(rank)));
  std::swap(order[axis], order.back());
  auto swapped = [&](Type type) {
    auto given = cast<RankedTensorType>(type);
    Attribute layout = given.getEncoding();
    return RankedTensorType::get(permute(given.getShape(), order), given.getElementType(),
                                 layout ? tile::transposeLayout(layout, given.getShape(), order)
                                        : layout);
  };
  source = b.create<tile::TransposeOp>(swapped(source.getType()), source, order);
  Value unpacked = b.create<tile::UnpackOp>(swapped(result), tile::PackedFormat::Fp4, source);
  return b.replaceWith<tile::TransposeOp>(op, result, unpacked, order);
}

// Our square root and division are always correctly rounded.

LogicalResult translate(Importer &b, PreciseSqrtOp op) {
  return b.replaceWith<math::SqrtOp>(op, b.get(op.getX()));
}

LogicalResult translate(Importer &b, PreciseDivFOp op) {
  return b.replaceWith<arith::DivFOp>(op, b.get(op.getX()), b.get(op.getY()));
}

LogicalResult translate(Importer &b, MulHiUIOp op) {
  return b.replace(op,
                   b.create<arith::MulUIExtendedOp>(b.get(op.getX()), b.get(op.getY())).getHigh());
}

LogicalResult translate(Importer &b, ClampFOp op) {
  Value x = b.get(op.getX()), low = b.get(op.getLow()), high = b.get(op.getHigh());
  if (op.getPropagateNan() == NanRule::All)
    return b.replaceWith<arith::MinimumFOp>(op, b.create<arith::MaximumFOp>(x, low), high);
  return b.replaceWith<arith::MinNumFOp>(op, b.create<arith::MaxNumFOp>(x, low), high);
}

LogicalResult translate(Importer &b, ExternOp op) {
  if (!op.getSymbol().starts_with("__nv_"))
    return op.emitOpError() << "calls '" << op.getSymbol()
                            << "', but only libdevice is linked; write it as inline assembly";
  return b.replaceWith<tile::LibdeviceOp>(op, b.typeOf(op), op.getSymbolAttr(),
                                          b.get(op.getInputs()));
}

LogicalResult translate(Importer &b, InlineAsmOp op) {
  return b.replaceWith<tile::InlinePtxOp>(
      op, b.typesOf(op.getOutputs()), op.getAsmStringAttr(), b.get(op.getInputs()),
      b.getI64IntegerAttr(op.getPackedElementAttr().getInt()),
      op.getPure() ? b.getUnitAttr() : nullptr, op.getConstraintsAttr());
}

LogicalResult translate(Importer &b, DotOp op) {
  if (op.getTransA() == true || op.getTransB() == true)
    return op.emitOpError() << "transposes an operand itself; use tt.trans before it";
  // The precisions that take several products stand for an exact one.
  bool tf32 = op.getA().getType().getElementType().isF32() &&
              (op.getInputPrecision() == Precision::TF32 || op.getAllowTF32() == true);
  return b.replaceWith<tile::DotOp>(op, b.typeOf(op), b.get(op.getA()), b.get(op.getB()),
                                    b.get(op.getC()), tf32);
}

LogicalResult translate(Importer &b, ReshapeOp op) {
  return b.replaceWith<tile::ReshapeOp>(op, b.typeOf(op), b.get(op.getSource()));
}

/// Reduces each dimension of extent 1 in turn, so the combiner never runs.
LogicalResult translate(Importer &b, UnsplatOp op) {
  if (op.getSource().getType().getNumElements() != 1)
    return op.emitOpError() << "takes a tensor of one element, not " << op.getSource().getType();
  Value value = b.get(op.getSource());
  Type element = b.typeOf(op);
  while (auto type = dyn_cast<RankedTensorType>(value.getType())) {
    Type smaller = element;
    if (Attribute layout = type.getEncoding(); type.getRank() > 1)
      smaller =
          RankedTensorType::get(type.getShape().drop_front(), element,
                                layout ? tile::SliceAttr::get(b.getContext(), 0, layout) : layout);
    auto reduce = b.create<tile::ReduceOp>(smaller, value, 0);
    OpBuilder::InsertionGuard guard(b);
    Block *combiner =
        b.createBlock(&reduce.getCombiner(), {}, {element, element}, {b.getLoc(), b.getLoc()});
    b.create<tile::YieldOp>(combiner->getArgument(0));
    value = reduce.getResult(0);
  }
  return b.replace(op, value);
}

/// The type of one half of a tile whose last extent is 2. Null after an error.
RankedTensorType halfOf(Operation *op, Type whole) {
  auto pairs = dyn_cast<RankedTensorType>(whole);
  if (!pairs || pairs.getShape().back() != 2) {
    op->emitOpError() << "needs a tensor whose last extent is 2, not " << whole;
    return {};
  }
  Coordinates shape(pairs.getShape());
  shape.back() = 1;
  return pairs.clone(shape);
}

LogicalResult translate(Importer &b, JoinOp op) {
  RankedTensorType half = halfOf(op, b.typeOf(op));
  if (!half)
    return failure();
  SmallVector<Value> halves;
  for (Value source : op.getOperands())
    halves.push_back(b.create<tile::ReshapeOp>(half, b.get(source)));
  return b.replaceWith<tile::ConcatOp>(op, b.typeOf(op), halves, half.getRank() - 1);
}

LogicalResult translate(Importer &b, SplitOp op) {
  RankedTensorType half = halfOf(op, b.typeOf(op.getSource()));
  if (!half)
    return failure();
  SmallVector<Value> halves;
  Coordinates offsets(half.getRank(), 0);
  for (Value result : op.getResults()) {
    Value piece = b.create<tile::ExtractOp>(half, b.get(op.getSource()), offsets);
    halves.push_back(b.create<tile::ReshapeOp>(b.typeOf(result), piece));
    ++offsets.back();
  }
  return b.replace(op, halves);
}

LogicalResult translate(Importer &b, CatOp op) {
  return b.replaceWith<tile::ConcatOp>(op, b.typeOf(op), b.get(op.getOperands()), 0);
}

LogicalResult translate(Importer &b, GatherOp op) {
  return b.replaceWith<tile::GatherOp>(
      op, b.typeOf(op), b.get(op.getSource()),
      b.inLayout(b.get(op.getIndices()), op.getType().getEncoding()), op.getAxisAttr().getInt());
}

LogicalResult translate(Importer &b, HistogramOp op) {
  Value values = b.get(op.getSource());
  if (!getElementTypeOrSelf(values).isInteger(32))
    return op.emitOpError() << "counts " << getElementTypeOrSelf(values)
                            << "; convert the values with .to(tl.int32) first";
  return b.replaceWith<tile::HistogramOp>(op, b.typeOf(op), values, b.get(op.getMask()),
                                          IntegerAttr());
}

tile::AtomicKind importUpdate(Update update) {
  using Kind = tile::AtomicKind;
  constexpr Kind kinds[] = {Kind::And, Kind::Or,  Kind::Xor,  Kind::Add,  Kind::Add,
                            Kind::Max, Kind::Min, Kind::UMax, Kind::UMin, Kind::Exchange};
  return kinds[int(update) - int(Update::And)];
}

tile::MemoryOrder importOrder(std::optional<Order> order) {
  return tile::MemoryOrder(int(order.value_or(Order::AcqRel)) - int(Order::Relaxed));
}

tile::MemoryScope importScope(std::optional<Scope> scope) {
  if (scope == Scope::Cta)
    return tile::MemoryScope::Block;
  return scope == Scope::System ? tile::MemoryScope::System : tile::MemoryScope::Gpu;
}

LogicalResult translate(Importer &b, AtomicRmwOp op) {
  return b.replaceWith<tile::AtomicRmwOp>(op, b.typeOf(op), importUpdate(op.getAtomicRmwOp()),
                                          b.get(op.getPointers()), b.get(op.getValue()),
                                          b.get(op.getMask()), importOrder(op.getSem()),
                                          importScope(op.getScope()));
}

LogicalResult translate(Importer &b, AtomicCasOp op) {
  return b.replaceWith<tile::AtomicCasOp>(op, b.typeOf(op), b.get(op.getPointers()),
                                          b.get(op.getExpected()), b.get(op.getValue()), Value(),
                                          importOrder(op.getSem()), importScope(op.getScope()));
}

/// Triton prints each value on lines of its own.
LogicalResult translate(Importer &b, PrintOp op) {
  std::string prefix;
  for (char c : op.getPrefix().ltrim())
    prefix.append(c == '{' || c == '}' ? 2 : 1, c);
  if (op.getValues().empty())
    b.create<tile::PrintOp>(prefix, ValueRange());
  for (auto [index, value] : llvm::enumerate(op.getValues())) {
    bool isUnsigned = index < op.getIsSigned().size() && !op.getIsSigned()[index] &&
                      getElementTypeOrSelf(value).isInteger();
    b.create<tile::PrintOp>(prefix + (op.getHex() ? "{x}" : (isUnsigned ? "{u}" : "{}")),
                            b.get(value));
  }
  return success();
}

LogicalResult translate(Importer &b, AssertOp op) {
  return b.replaceWith<tile::AssertOp>(op, b.get(op.getCondition()), op.getMessageAttr());
}

} // namespace

Outcome importComputeOp(Importer &importer, Operation *op) {
  // Triton's exp2 is one instruction, which gives 0 for a subnormal result. Ours takes four.
  if (auto power = dyn_cast<math::Exp2Op>(op);
      power && getElementTypeOrSelf(power.getType()).isF32())
    return importer.replaceWith<tile::ApproxOp>(op, tile::ApproxFunction::Exp2,
                                                importer.get(power.getOperand()));
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<FpToFpOp, Fp4ToFpOp, PreciseSqrtOp, PreciseDivFOp, MulHiUIOp, ClampFOp, ExternOp,
            InlineAsmOp, DotOp, ReshapeOp, UnsplatOp, JoinOp, SplitOp, CatOp, GatherOp, HistogramOp,
            AtomicRmwOp, AtomicCasOp, PrintOp, AssertOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
