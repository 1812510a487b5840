// A tile of pointers says nothing of its array, so a rectangle is promised as a slice of rows that
// starts wherever the tile does. TMA reaches that through a window, whose launch needs only the
// argument, the rows' stride and their length.
#include "passes/import/Rectangles.h"

#include "passes/analysis/Origins.h"
#include "passes/import/AffineTiles.h"
#include "passes/schedule/Arrays.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

using Comparison = arith::CmpIPredicate;

/// Along one dimension, `position + i` is below `limit + bias`; or is not, for a lower bound.
struct Bound {
  Value position, limit;
  int64_t bias;
  /// The tiles that those scalars start.
  Value positions, limits;
};

/// A mask as a conjunction.
struct Bounds {
  SmallVector<Value> conditions;
  std::array<SmallVector<Bound, 1>, 2> lower, upper;
};

class RectangleFinder {
public:
  explicit RectangleFinder(tile::KernelOp kernel)
      : alignment(kernel), tiles(kernel), b(kernel.getLoc(), kernel.getContext()) {}

  void promise(Operation *op) {
    schedule::Access access(op);
    if (access.array())
      return;
    Value pointers = access.promise ? access.promise.getPointers() : access.pointers;
    SmallVector<Value, 1> origins = originsOf(pointers);
    if (origins.size() != 1 || origins.front().getDefiningOp())
      return;
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    Bounds bounds;
    unsigned budget = 64;
    auto type = dyn_cast<RankedTensorType>(access.type);
    if (type && type.getRank() == 2 && isa<tile::LoadOp, tile::StoreOp>(op) && tiles.of(pointers) &&
        (!access.mask || collect(access.mask, {0, 1}, bounds, budget)))
      for (bool slides : {false, true})
        if (Value promised = rectangle(access, pointers, origins.front(), bounds, slides)) {
          op->setOperand(0, promised);
          if (schedule::Access(op).array())
            return;
        }
    op->setOperand(0, inArgument(pointers, access.mask, origins.front(), {}, {}));
  }

private:
  static constexpr int64_t kUnitBytes = 16;

  /// Adds what `mask` says, whose dimensions are the access's `dims`. False if that is not bounds.
  bool collect(Value mask, Coordinates dims, Bounds &bounds, unsigned &budget) const {
    if (std::optional<AffineTile> uniform = tiles.of(mask)) {
      bounds.conditions.push_back(uniform->first);
      return true;
    }
    Operation *op = mask.getDefiningOp();
    if (!op || !budget--)
      return false;
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return collectBound(compare, dims, bounds);
    if (auto expand = dyn_cast<tile::ExpandDimsOp>(op))
      dims.erase(dims.begin() + expand.getAxis());
    if (auto transpose = dyn_cast<tile::TransposeOp>(op))
      dims = permute(dims, invertOrder(transpose.getOrder()));
    return isa<arith::AndIOp, tile::ExpandDimsOp, tile::TransposeOp, tile::BroadcastOp,
               tile::AssumeOp>(op) &&
           llvm::all_of(op->getOperands(),
                        [&](Value part) { return collect(part, dims, bounds, budget); });
  }

  bool collectBound(arith::CmpIOp compare, ArrayRef<int64_t> dims, Bounds &bounds) const {
    Value positions = compare.getLhs(), limits = compare.getRhs();
    Comparison kind = compare.getPredicate();
    if (!tiles.of(positions) || !tiles.of(limits) ||
        !llvm::is_contained({Comparison::slt, Comparison::sle, Comparison::sgt, Comparison::sge},
                            kind))
      return false;
    bool isUpper = kind == Comparison::slt || kind == Comparison::sle;
    bool isStrict = kind == Comparison::slt || kind == Comparison::sgt;
    if (tiles.of(positions).value_or(AffineTile()).isUniform()) {
      std::swap(positions, limits);
      isUpper = !isUpper;
    }
    AffineTile rising = tiles.of(positions).value_or(AffineTile()),
               fixed = tiles.of(limits).value_or(AffineTile());
    const Slope *slope = llvm::find_if(rising.slopes, [](Slope each) { return each.is(1); });
    if (!fixed.isUniform() || slope == rising.slopes.end() ||
        llvm::count_if(rising.slopes, [](Slope each) { return !each.is(0); }) != 1)
      return false;
    (isUpper ? bounds.upper : bounds.lower)[dims[slope - rising.slopes.begin()]].push_back(
        {rising.first, fixed.first, isUpper != isStrict, positions, limits});
    return true;
  }

  static bool isAtZero(const Bound &bound) {
    return getConstantIntValue(bound.limit) == -bound.bias;
  }

  /// The lower bounds that some element may break.
  SmallVector<Bound> liveIn(ArrayRef<Bound> lower) const {
    return llvm::to_vector(llvm::make_filter_range(lower, [&](const Bound &bound) {
      return !isAtZero(bound) || !alignment.of(bound.positions).nonNegative;
    }));
  }

  Value number(int64_t value, unsigned bits = 32) {
    return b.create<arith::ConstantIntOp>(value, bits);
  }

  Value wide(Value value) {
    return value.getType().isInteger(64) ? value
                                         : b.createOrFold<arith::ExtSIOp>(b.getI64Type(), value);
  }

  Value knownMultiple(Value scalar, unsigned zeros) {
    return b.create<tile::AssumeOp>(scalar, b.getDenseI64ArrayAttr(int64_t(bit(zeros))), nullptr,
                                    nullptr, nullptr);
  }

  unsigned zerosOf(const Bound &bound) const {
    return bound.bias ? 0
                      : std::min(alignment.of(bound.positions).firstTrailingZeros,
                                 alignment.of(bound.limits).firstTrailingZeros);
  }

  /// The index, from 0 to `extent`, at which the tightest of `bounds` lies.
  Value edgeOf(ArrayRef<Bound> bounds, int64_t extent, bool isUpper) {
    Value edge = number(isUpper ? extent : 0);
    for (const Bound &bound : bounds) {
      Value own = b.createOrFold<arith::SubIOp>(
          b.createOrFold<arith::AddIOp>(wide(bound.limit), number(bound.bias, 64)),
          wide(bound.position));
      own = b.createOrFold<arith::MinSIOp>(b.createOrFold<arith::MaxSIOp>(own, number(0, 64)),
                                           number(extent, 64));
      own = knownMultiple(b.createOrFold<arith::TruncIOp>(b.getI32Type(), own),
                          std::min(zerosOf(bound), trailingZeros(extent)));
      edge = isUpper ? b.createOrFold<arith::MinSIOp>(edge, own)
                     : b.createOrFold<arith::MaxSIOp>(edge, own);
    }
    return edge;
  }

  Value inArray(Value pointers, Value mask, Value base, ValueRange shape, ValueRange strides,
                ValueRange at) {
    return b.create<tile::InArrayOp>(pointers.getType(), pointers, mask, base, shape, strides, at);
  }

  /// Only the launch knows where such an array ends.
  Value inArgument(Value pointers, Value mask, Value argument, ValueRange shape,
                   ValueRange strides) {
    Value promised = inArray(pointers, mask, argument, shape, strides, {});
    promised.getDefiningOp()->setAttr(tile::kOpenEnded, b.getUnitAttr());
    return promised;
  }

  /// The length of the rows, and the tile's place in them; null if the mask has no such form.
  /// Either the mask has the array's own bounds, or the tile `slides`: the rows are as long as the
  /// tile's, and start so far before it that they end where the mask does.
  std::pair<Value, Value> columnsOf(ArrayRef<Bound> lower, ArrayRef<Bound> upper, int64_t width,
                                    unsigned size, bool slides) {
    SmallVector<Bound> live = liveIn(lower);
    if (slides) {
      if (!live.empty())
        return {};
      return {number(width),
              b.createOrFold<arith::SubIOp>(number(width), edgeOf(upper, width, /*isUpper=*/true))};
    }
    if (upper.size() != 1 || upper[0].bias)
      return {};
    const Bound &end = upper[0];
    bool startsAtZero = live.empty() ? alignment.of(end.positions).nonNegative
                                     : llvm::all_of(live, [&](const Bound &bound) {
                                         return isAtZero(bound) && bound.position == end.position;
                                       });
    if (!startsAtZero || (live.empty() && zerosOf(end) >= trailingZeros(kUnitBytes / size)))
      return {};
    return {end.limit, knownMultiple(end.position, alignment.of(end.positions).firstTrailingZeros)};
  }

  Value rectangle(const schedule::Access &access, Value pointers, Value argument,
                  const Bounds &bounds, bool slides) {
    auto type = cast<RankedTensorType>(access.type);
    int64_t size = tile::elementBytes(type);
    AffineTile addresses = tiles.of(pointers).value_or(AffineTile());
    unsigned inner = addresses.slopes[1].is(size), outer = 1 - inner;
    Slope step = addresses.slopes[outer];
    unsigned zeros = alignment.of(pointers).firstTrailingZeros;
    if (!addresses.slopes[inner].is(size) || step.factor < 1 || step.factor % size ||
        zeros < trailingZeros(kUnitBytes))
      return {};
    auto [length, column] =
        columnsOf(bounds.lower[inner], bounds.upper[inner], type.getDimSize(inner), size, slides);
    if (!length)
      return {};
    Value stride = number(step.factor / size, 64);
    if (step.symbol)
      stride = b.createOrFold<arith::MulIOp>(wide(step.symbol), stride);

    int64_t height = type.getDimSize(outer);
    Value end = edgeOf(bounds.upper[outer], height, /*isUpper=*/true),
          begin = edgeOf(liveIn(bounds.lower[outer]), height, /*isUpper=*/false);
    for (Value condition : bounds.conditions)
      end = b.createOrFold<arith::SelectOp>(condition, end, number(0));
    Value rows =
        b.createOrFold<arith::MaxSIOp>(b.createOrFold<arith::SubIOp>(end, begin), number(0));
    Value offset = b.createOrFold<arith::SubIOp>(b.createOrFold<arith::MulIOp>(wide(begin), stride),
                                                 wide(column));
    Value base = b.createOrFold<tile::AddPtrOp>(
        argument.getType(), knownMultiple(addresses.first, zeros), offset, type.getElementType());
    auto ordered = [&](Value ofRows, Value ofColumns) {
      return inner ? SmallVector<Value>{ofRows, ofColumns} : SmallVector<Value>{ofColumns, ofRows};
    };
    // The array has more than one row, and that is all that the window needs to know.
    SmallVector<Value> strides = ordered(stride, number(1, 64));
    Value whole = inArgument(pointers, access.mask, argument, ordered(number(2), length), strides);
    return inArray(whole, access.mask, base, ordered(rows, length), strides,
                   ordered(b.createOrFold<arith::SubIOp>(number(0), begin), column));
  }

  AlignmentAnalysis alignment;
  AffineTiles tiles;
  ImplicitLocOpBuilder b;
};

} // namespace

void promiseArrays(tile::KernelOp kernel) {
  RectangleFinder finder(kernel);
  kernel.walk([&](Operation *op) {
    if (schedule::Access(op).pointers)
      finder.promise(op);
  });
}

} // namespace tilewright::triton
