#include "passes/analysis/Variations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace tilewright {

unsigned Variation::trailingZeros(Bits fixed) const {
  unsigned least = firstTrailingZeros;
  for (auto [i, step] : llvm::enumerate(steps))
    if (!(fixed & bit(i)))
      least = std::min(least, step.trailingZeros);
  return least;
}

bool Variation::operator==(const Variation &other) const {
  return steps == other.steps && firstTrailingZeros == other.firstTrailingZeros &&
         constant == other.constant && nonNegative == other.nonNegative;
}

namespace variations {
namespace {

/// More factors of two than any access needs. Zero has this many.
constexpr unsigned kManyZeros = 30;

unsigned cappedZeros(int64_t value) { return std::min(trailingZeros(value), kManyZeros); }
Step exactly(int64_t change) { return {change, cappedZeros(change)}; }
Step multipleOfPower(unsigned power) { return {std::nullopt, std::min(power, kManyZeros)}; }

unsigned widthOf(Value value) {
  Type type = getElementTypeOrSelf(value);
  return type.isIntOrFloat() ? type.getIntOrFloatBitWidth() : 64;
}

Variation scaled(Variation a, int64_t factor, unsigned width) {
  for (Step &step : a.steps)
    step = step.exact ? exactly(llvm::SignExtend64(uint64_t(*step.exact) * factor, width))
                      : multipleOfPower(step.trailingZeros + cappedZeros(factor));
  a.firstTrailingZeros = std::min(a.firstTrailingZeros + cappedZeros(factor), kManyZeros);
  a.constant.reset();
  a.nonNegative &= factor >= 0;
  return a;
}

Variation sum(Variation a, const Variation &b, unsigned width) {
  for (auto [step, other] : llvm::zip(a.steps, b.steps))
    step = step.exact && other.exact
               ? exactly(llvm::SignExtend64(uint64_t(*step.exact) + *other.exact, width))
               : multipleOfPower(std::min(step.trailingZeros, other.trailingZeros));
  a.firstTrailingZeros = std::min(a.firstTrailingZeros, b.firstTrailingZeros);
  a.constant.reset();
  a.nonNegative &= b.nonNegative;
  return a;
}

Variation product(const Variation &a, const Variation &b, unsigned width) {
  if (a.constant || b.constant)
    return a.constant ? scaled(b, *a.constant, width) : scaled(a, *b.constant, width);
  Variation result{{},
                   std::min(a.firstTrailingZeros + b.firstTrailingZeros, kManyZeros),
                   std::nullopt,
                   a.nonNegative && b.nonNegative};
  for (auto [x, y] : llvm::zip(a.steps, b.steps))
    result.steps.push_back(x.isZero() && y.isZero()
                               ? exactly(0)
                               : multipleOfPower(std::min(x.trailingZeros + b.trailingZeros(),
                                                          y.trailingZeros + a.trailingZeros())));
  return result;
}

/// Digits that only fill the lowest bits of a value: it is a multiple of 2^power that does not
/// depend on them, plus their steps, which sum to less than 2^power.
struct Run {
  Bits digits = 0;
  unsigned power = 0;
};

Run longestRun(const Variation &a, const Shape &shape, unsigned mostPower) {
  for (unsigned power = std::min(mostPower, a.firstTrailingZeros); power > 0; --power) {
    Run run{0, power};
    int64_t total = 0, limit = bit(power);
    for (auto [i, step] : llvm::enumerate(a.steps)) {
      if (step.trailingZeros >= power)
        continue;
      int64_t times = i < shape.indexBits() ? 1 : shape.odd(i - shape.indexBits()) - 1;
      total += step.exact > 0 && step.exact < limit ? *step.exact * times : limit;
      run.digits |= bit(i);
    }
    if (total < limit)
      return run;
  }
  return {};
}

/// The digits of `run` along which `other` stays the same.
Bits steadyDigits(Run run, const Variation &other) {
  for (auto [i, step] : llvm::enumerate(other.steps))
    if (!step.isZero())
      run.digits &= ~bit(i);
  return run.digits;
}

/// Says that every element is a multiple of 2^power, plus the steps of `source` along `kept`.
void setMultiple(Variation &result, unsigned power, Bits kept = 0,
                 const Variation *source = nullptr) {
  result.firstTrailingZeros = std::max(result.firstTrailingZeros, std::min(power, kManyZeros));
  for (auto [i, step] : llvm::enumerate(result.steps))
    if (kept & bit(i))
      step = source->steps[i];
    else if (!step.exact)
      step = multipleOfPower(std::max(power, step.trailingZeros));
}

void setSteady(Variation &result, Bits digits) {
  for (auto [i, step] : llvm::enumerate(result.steps))
    if (digits & bit(i))
      step = exactly(0);
}

/// For an op that moves whole dimensions: `from[d]` is the source's dimension for the result's `d`,
/// or -1 if the result repeats along it.
Variation rearranged(const Variation &source, Operation *op, ArrayRef<int64_t> from) {
  Shape before = shapeOf(op->getOperand(0)), after = shapeOf(op->getResult(0));
  Variation result = source;
  result.steps = uniform(op->getResult(0)).steps;
  for (auto [dim, old] : llvm::enumerate(from)) {
    if (old < 0 || before.extents()[old] == 1)
      continue;
    for (unsigned position = 0; position < after.bits(dim); ++position)
      result.steps[after.shift(dim) + position] = source.steps[before.shift(old) + position];
    result.steps[after.indexBits() + dim] = source.steps[before.indexBits() + old];
  }
  return result;
}

Variation assumed(tile::AssumeOp op, Variation result) {
  Shape shape = shapeOf(op);
  bool isPointer = isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(op.getType()));
  int64_t unit = isPointer && op.getElement() ? tile::elementBytes(*op.getElement()) : 1;
  if (shape.rank() == 0 && op.getMultipleOf())
    setMultiple(result, trailingZeros(op.getMultipleOf()->front()));
  for (unsigned dim = 0; dim < shape.rank(); ++dim) {
    MutableArrayRef<Step> steps =
        MutableArrayRef(result.steps).slice(shape.shift(dim), shape.bits(dim));
    for (auto [position, step] : llvm::enumerate(steps)) {
      if (op.getContiguous() && bit(position) < (*op.getContiguous())[dim])
        step = exactly(unit << position);
      if (op.getConstant() && bit(position) < (*op.getConstant())[dim])
        step = exactly(0);
    }
    if (!op.getMultipleOf())
      continue;
    // Without the pointers' type, a run is taken to be whatever rises evenly.
    int64_t first =
        isPointer && !op.getElement() && !steps.empty() && steps[0].exact > 0 && steps[0].exact <= 8
            ? *steps[0].exact
            : unit;
    Bits run = 0;
    for (unsigned position = 0;
         position < steps.size() && steps[position].exact == first << position; ++position)
      run |= shape.digit(dim, position);
    setMultiple(result, trailingZeros((*op.getMultipleOf())[dim]), run, &result);
  }
  return result;
}

/// `a < b` and `a >= b` are the same throughout a run of `a` that does not straddle a value of `b`.
void refineComparison(Variation &result, arith::CmpIOp op, Variation a, Variation b) {
  using P = arith::CmpIPredicate;
  P predicate = op.getPredicate();
  if (predicate == P::eq || predicate == P::ne)
    return;
  if (llvm::is_contained({P::sgt, P::sle, P::ugt, P::ule}, predicate))
    std::swap(a, b);
  unsigned most = std::min(b.trailingZeros(), widthOf(op.getLhs()) - 1);
  setSteady(result, steadyDigits(longestRun(a, shapeOf(op), most), b));
}

/// Refines `result`, which has only the steps that are zero in all operands, for one op of arith.
void refineArithmetic(Variation &result, Operation *op, ArrayRef<Variation> in) {
  Shape shape = shapeOf(op->getResult(0));
  unsigned width = widthOf(op->getResult(0));
  const Variation &a = in.front(), &b = in.back();
  auto runBelow = [&](unsigned power) {
    return longestRun(a, shape, std::min(power, widthOf(op->getOperand(0)) - 1));
  };
  bool isSigned = isa<arith::DivSIOp, arith::RemSIOp>(op);
  std::optional<unsigned> distance;
  if (b.constant && uint64_t(*b.constant) < width)
    distance = *b.constant;

  if (isa<arith::AddIOp>(op)) {
    result = sum(a, b, width);
  } else if (isa<arith::SubIOp>(op)) {
    result = sum(a, scaled(b, -1, width), width);
  } else if (isa<arith::MulIOp>(op)) {
    result = product(a, b, width);
  } else if (isa<arith::ShLIOp>(op) && distance) {
    result = scaled(a, int64_t(uint64_t(1) << *distance), width);
  } else if (isa<arith::ShRUIOp, arith::ShRSIOp>(op) && distance) {
    setMultiple(result, a.trailingZeros() - std::min(a.trailingZeros(), *distance));
    setSteady(result, runBelow(*distance).digits);
    result.nonNegative = a.nonNegative;
  } else if (isa<arith::DivUIOp, arith::DivSIOp>(op)) {
    if (a.nonNegative || !isSigned)
      setSteady(result, steadyDigits(runBelow(b.trailingZeros()), b));
    result.nonNegative = a.nonNegative && b.nonNegative;
  } else if (isa<arith::RemUIOp, arith::RemSIOp>(op)) {
    Run run = a.nonNegative || !isSigned ? runBelow(b.trailingZeros()) : Run();
    if (run.digits && steadyDigits(run, b) == run.digits)
      setMultiple(result, run.power, run.digits, &a);
    else
      setMultiple(result, std::min(a.trailingZeros(), b.trailingZeros()));
    result.nonNegative = a.nonNegative;
  } else if (isa<arith::AndIOp>(op)) {
    Run run = b.constant ? runBelow(trailingZeros(~*b.constant)) : Run();
    setMultiple(result, run.digits ? run.power : std::max(a.trailingZeros(), b.trailingZeros()),
                run.digits, &a);
    result.nonNegative = a.nonNegative || b.nonNegative;
  } else if (isa<arith::OrIOp, arith::XOrIOp, arith::MinSIOp, arith::MaxSIOp, arith::MinUIOp,
                 arith::MaxUIOp>(op)) {
    setMultiple(result, std::min(a.trailingZeros(), b.trailingZeros()));
    result.nonNegative =
        isa<arith::MaxSIOp>(op) ? a.nonNegative || b.nonNegative : a.nonNegative && b.nonNegative;
  } else if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::IndexCastOp>(op)) {
    // Only within a run is a step sure not to cross the overflow of the narrower type.
    Run run = runBelow(width - 1);
    for (auto [step, old] : llvm::zip(result.steps, a.steps))
      step = step.isZero() ? step : multipleOfPower(old.trailingZeros);
    setMultiple(result, 0, run.digits, &a);
    result.firstTrailingZeros = a.firstTrailingZeros;
    result.nonNegative = isa<arith::ExtUIOp>(op) || (isa<arith::ExtSIOp>(op) && a.nonNegative);
  } else if (auto comparison = dyn_cast<arith::CmpIOp>(op)) {
    refineComparison(result, comparison, a, b);
  } else if (isa<arith::SelectOp>(op)) {
    result = either(in[1], b);
    for (auto [step, choice] : llvm::zip(result.steps, a.steps))
      if (!choice.isZero())
        step = multipleOfPower(std::min(in[1].trailingZeros(), b.trailingZeros()));
  }
}

} // namespace

Shape shapeOf(Value value) {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  return tile ? Shape(tile.getShape()) : Shape();
}

Variation uniform(Value value) {
  Shape shape = shapeOf(value);
  Variation result;
  result.steps.assign(shape.indexBits() + shape.rank(), exactly(0));
  return result;
}

Variation unknown(Value value) {
  Shape shape = shapeOf(value);
  Variation result = uniform(value);
  for (unsigned i = 0; i < result.steps.size(); ++i)
    if (i < shape.indexBits() || shape.odd(i - shape.indexBits()) > 1)
      result.steps[i] = Step();
  return result;
}

Variation either(Variation a, const Variation &b) {
  for (auto [step, other] : llvm::zip(a.steps, b.steps))
    if (!(step == other))
      step = multipleOfPower(std::min(step.trailingZeros, other.trailingZeros));
  a.firstTrailingZeros = std::min(a.firstTrailingZeros, b.firstTrailingZeros);
  a.constant = a.constant == b.constant ? a.constant : std::nullopt;
  a.nonNegative &= b.nonNegative;
  return a;
}

Variation ofResult(Operation *op, ArrayRef<Variation> in) {
  Value value = op->getResult(0);
  Variation result = uniform(value);
  Shape shape = shapeOf(value);
  if (APInt number; matchPattern(op, m_ConstantInt(&number)))
    return {result.steps, cappedZeros(number.getSExtValue()), number.getSExtValue(),
            number.isNonNegative()};
  if (op->hasTrait<OpTrait::ConstantLike>())
    return isa<SplatElementsAttr>(op->getAttr("value")) ? result : unknown(value);
  if (isa<tile::ProgramIdOp, tile::NumProgramsOp>(op))
    return {{}, 0, std::nullopt, true};
  if (auto range = dyn_cast<tile::RangeOp>(op)) {
    for (unsigned i = 0; i < shape.bits(0) + (shape.odd(0) > 1); ++i)
      result.steps[i] = exactly(bit(i));
    return {result.steps, cappedZeros(range.getStart()), std::nullopt,
            int32_t(range.getStart()) >= 0};
  }
  if (isa<tile::SplatOp>(op))
    return {result.steps, in[0].firstTrailingZeros, in[0].constant, in[0].nonNegative};
  if (isa<tile::ConvertLayoutOp, tile::PinOp, tile::PtrToIntOp, tile::IntToPtrOp, tile::InArrayOp>(
          op))
    return in[0];
  if (auto assume = dyn_cast<tile::AssumeOp>(op))
    return assumed(assume, in[0]);
  if (auto add = dyn_cast<tile::AddPtrOp>(op))
    return sum(in[0], scaled(in[1], tile::elementBytes(add.getElement()), 64), 64);

  Coordinates dims = llvm::to_vector<5>(llvm::seq<int64_t>(shape.rank()));
  if (auto transpose = dyn_cast<tile::TransposeOp>(op))
    return rearranged(in[0], op, transpose.getOrder());
  if (auto expand = dyn_cast<tile::ExpandDimsOp>(op)) {
    dims.pop_back();
    dims.insert(dims.begin() + expand.getAxis(), -1);
  }
  if (isa<tile::ExpandDimsOp, tile::BroadcastOp>(op))
    return rearranged(in[0], op, dims);

  result = unknown(value);
  if (isa<tile::ReshapeOp>(op) && shape.repeats() == 1) {
    std::copy_n(in[0].steps.begin(), shape.indexBits(), result.steps.begin());
    return {result.steps, in[0].firstTrailingZeros, in[0].constant, in[0].nonNegative};
  }
  if (!op->hasTrait<OpTrait::Elementwise>() || !isMemoryEffectFree(op) || in.empty())
    return result;
  for (unsigned i = 0; i < result.steps.size(); ++i)
    if (llvm::all_of(in, [&](const Variation &each) {
          return each.steps.empty() || each.steps[i].isZero();
        }))
      result.steps[i] = exactly(0);
  if (isa<arith::ArithDialect>(op->getDialect()))
    refineArithmetic(result, op, in);
  return result;
}

} // namespace variations
} // namespace tilewright
