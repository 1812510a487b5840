// The rules for Triton's ops that compute, cut and join tiles, and for debugging.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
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

LogicalResult translate(Importer &b, Fp4ToFpOp op) {
  auto result = cast<RankedTensorType>(b.typeOf(op));
  int64_t axis = op.getAxisAttr().getInt(), rank = result.getRank();
  if (axis < 0 || axis >= rank || op.getSource().getType().getRank() != rank)
    return op.emitOpError() << "cannot unpack " << op.getSource().getType() << " to "
                            << op.getType() << " along axis " << axis
                            << "; give both one rank, and an axis below it";
  return b.replace(op, unpackFp4(b, b.get(op.getSource()), result, axis));
}

// Our square root and division are correctly rounded, unless they are marked.

LogicalResult translate(Importer &b, PreciseSqrtOp op) {
  return b.replaceWith<math::SqrtOp>(op, b.get(op.getX()));
}

LogicalResult translate(Importer &b, PreciseDivFOp op) {
  return b.replaceWith<arith::DivFOp>(op, b.get(op.getX()), b.get(op.getY()));
}

LogicalResult translate(Importer &b, ApproxDivFOp op) {
  return b.replaceWith<arith::MulFOp>(
      op, b.get(op.getX()),
      b.create<tile::ApproxOp>(tile::ApproxFunction::Reciprocal, b.get(op.getY())));
}

/// Triton approximates some functions of f32, and its programs count on their speed.
Outcome importApproximation(Importer &b, Operation *op) {
  using Function = tile::ApproxFunction;
  if (!isa<arith::DivFOp, math::ExpOp, math::Exp2Op, math::SqrtOp, math::RsqrtOp>(op) ||
      !getElementTypeOrSelf(op->getResult(0)).isF32())
    return std::nullopt;
  Value x = b.get(op->getOperand(0));
  if (isa<arith::DivFOp>(op))
    return b.replaceWith<arith::DivFOp>(op, x, b.get(op->getOperand(1)), arith::FastMathFlags::afn);
  if (isa<math::ExpOp>(op)) {
    // The instruction gives 0 for a subnormal result. Squaring keeps those, at half of what
    // Triton's test and its two scalings cost.
    Value factor = b.create<arith::ConstantOp>(b.getF32FloatAttr(llvm::numbers::log2ef / 2));
    if (isa<TensorType>(x.getType()))
      factor = b.createOrFold<tile::SplatOp>(x.getType(), factor);
    Value root = b.create<tile::ApproxOp>(Function::Exp2, b.create<arith::MulFOp>(x, factor));
    return b.replaceWith<arith::MulFOp>(op, root, root);
  }
  if (b.settings.keepsSubnormals)
    return std::nullopt;
  return b.replaceWith<tile::ApproxOp>(op,
                                       isa<math::Exp2Op>(op)   ? Function::Exp2
                                       : isa<math::SqrtOp>(op) ? Function::Sqrt
                                                               : Function::Rsqrt,
                                       x);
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

/// The text and the constraints, with no clobbers and no input that is tied to a result. Such an
/// input gets a register of its own, which is moved to the result's first.
std::pair<std::string, std::string> withPlainConstraints(StringRef text, StringRef given) {
  SmallVector<StringRef> constraints;
  given.split(constraints, ',');
  llvm::erase_if(constraints, [](StringRef each) { return each.trim().starts_with("~"); });
  std::string plain;
  DenseMap<size_t, size_t> tiedTo;
  for (auto [index, constraint] : llvm::enumerate(constraints)) {
    size_t result = 0;
    if (constraint.trim().getAsInteger(10, result) || result >= index ||
        !constraints[result].contains('='))
      continue;
    constraint = constraints[result].trim().take_back();
    StringRef type = llvm::StringSwitch<StringRef>(constraint)
                         .Case("b", "pred")
                         .Cases("c", "h", "b16")
                         .Cases("l", "d", "b64")
                         .Default("b32");
    plain += ("mov." + type + " $" + Twine(result) + ", $" + Twine(index) + ";\n").str();
    tiedTo[index] = result;
  }
  while (!text.empty()) {
    StringRef piece = text.take_front(text.starts_with("$$") ? 2 : 1);
    plain += piece;
    text = text.drop_front(piece.size());
    if (uint32_t number = 0; piece == "$" && !text.consumeInteger(10, number))
      plain += std::to_string(tiedTo.contains(number) ? tiedTo[number] : number);
  }
  return {plain, llvm::join(constraints, ",")};
}

LogicalResult translate(Importer &b, InlineAsmOp op) {
  // Until Triton 3.8, `gdc_wait` and `gdc_launch_dependents` are these texts, with a dummy result.
  StringRef text = op.getAsmString();
  bool waits = text == "griddepcontrol.wait; // dummy $0";
  if ((waits || text == "griddepcontrol.launch_dependents; // dummy $0") && op->use_empty() &&
      op.getInputs().empty()) {
    waits ? (void)b.create<tile::DependencyWaitOp>() : (void)b.create<tile::DependencyTriggerOp>();
    return success();
  }
  auto [plainText, constraints] = withPlainConstraints(text, op.getConstraints());
  return b.replaceWith<tile::InlinePtxOp>(
      op, b.typesOf(op.getOutputs()), b.getStringAttr(plainText), b.get(op.getInputs()),
      b.getI64IntegerAttr(op.getPackedElementAttr().getInt()),
      op.getPure() ? b.getUnitAttr() : nullptr, b.getStringAttr(constraints));
}

LogicalResult translate(Importer &b, ReshapeOp op) {
  Value source = b.get(op.getSource());
  if (tile::isTileType(source.getType()) && tile::isTileType(b.typeOf(op)) &&
      !tile::hasLayout(b.typeOf(op)))
    return b.replace(op, b.reshaped(source, op.getType().getShape()));
  return b.replaceWith<tile::ReshapeOp>(op, b.typeOf(op), source);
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

/// `tile.unpack` works along the last axis, so any other trades places with that for a moment.
Value unpackFp4(Importer &b, Value source, RankedTensorType result, int64_t axis) {
  if (axis == result.getRank() - 1)
    return b.create<tile::UnpackOp>(result, tile::PackedFormat::Fp4, source);
  Coordinates order(llvm::reverse(rowMajorOrder(result.getRank())));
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
  return b.create<tile::TransposeOp>(result, unpacked, order);
}

Outcome importComputeOp(Importer &importer, Operation *op) {
  if (Outcome outcome = importApproximation(importer, op))
    return outcome;
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<FpToFpOp, Fp4ToFpOp, PreciseSqrtOp, PreciseDivFOp, MulHiUIOp, ClampFOp, ExternOp,
            InlineAsmOp, ApproxDivFOp, ReshapeOp, UnsplatOp, JoinOp, SplitOp, CatOp, GatherOp,
            HistogramOp, PrintOp, AssertOp>([&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
