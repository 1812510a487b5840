// Chooses the instruction for each product, and where its operands lie.
#include "passes/analysis/Buffers.h"
#include "passes/schedule/Arrays.h"
#include "passes/schedule/Plain.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/Pass.h"

#include <numeric>

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHOOSEPRODUCTS
#include "passes/schedule/Passes.h.inc"

namespace schedule {
namespace {

/// wgmma keeps some 14 bits of a sum of fp8 products, so no sum of its own is longer than this.
constexpr int64_t kLongestFp8Sum = 128;

bool isZero(Value tile) {
  if (auto splat = tile.getDefiningOp<tile::SplatOp>())
    tile = splat.getSource();
  return matchPattern(tile, m_AnyZeroFloat()) || matchPattern(tile, m_Zero());
}

bool isFp8(tile::DotOp dot) {
  Type element = dot.getA().getType().getElementType();
  return isa<FloatType>(element) && tile::elementBytes(element) == 1;
}

/// How many fp8 products wgmma may sum before they are added in f32. Nothing if the kernel allows
/// longer sums than this product's own, which may then go on in the next one.
std::optional<int64_t> lengthOfSums(tile::DotOp dot) {
  if (!isFp8(dot))
    return std::nullopt;
  int64_t depth = dot.getA().getType().getShape().back(), longest = kLongestFp8Sum;
  if (auto given =
          dot->getParentOfType<tile::KernelOp>()->getAttrOfType<IntegerAttr>(tile::kFp8Wgmma)) {
    if (given.getInt() > depth)
      return std::nullopt;
    longest = std::max<int64_t>(llvm::bit_floor(uint64_t(given.getInt())), 32);
  }
  return depth <= longest ? depth : std::gcd(depth, longest);
}

/// Whether `value` is a product, or a sum that a loop carries, scaled or not.
bool isRunningSum(Value value) {
  if (auto scaled = value.getDefiningOp<arith::MulFOp>())
    return isRunningSum(scaled.getLhs()) || isRunningSum(scaled.getRhs());
  return isa<BlockArgument>(value) || value.getDefiningOp<tile::DotOp>() ||
         (value.getDefiningOp<scf::IfOp>() && followsProduct(value));
}

/// Rewrites `total + a @ b` as one product.
void foldSum(tile::DotOp dot) {
  Operation *add = dot->hasOneUse() ? *dot->user_begin() : nullptr;
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(add) || !isZero(dot.getC()) || isFp8(dot) ||
      dot.getType().getElementType().isF16() || add->getBlock() != dot->getBlock())
    return;
  Value total = add->getOperand(add->getOperand(0) == dot ? 1 : 0);
  // Of two products, the later one takes the sum.
  auto other = total.getDefiningOp<tile::DotOp>();
  if (!isRunningSum(total) || total == dot ||
      (other && other->getBlock() == dot->getBlock() && dot->isBeforeInBlock(other)))
    return;
  dot->moveBefore(add);
  dot.getCMutable().set(total);
  add->replaceAllUsesWith(dot);
  add->erase();
}

/// One operand of a wgmma.
struct Operand {
  /// The operand is this tile or, if `isFlipped`, its transpose.
  Value source;
  bool isFlipped = false;
  /// The type of the buffer that holds `source`; null if it stays in registers.
  tile::SharedType buffer;
  /// The author's buffer, if that serves.
  Value given;

  tile::SharedType view() const { return isFlipped ? transposed(buffer) : buffer; }
};

struct Choice {
  Operand a, b;
  /// Whether the wgmma computes the transposed result, from the transposed operands.
  bool isTransposed = false;
};

class ProductChooser {
public:
  explicit ProductChooser(tile::KernelOp kernel)
      : kernel(kernel), alignment(kernel), pinned(findPinned(kernel)) {}

  void run() {
    bool onlyBuffers = findExplicit(kernel) != nullptr;
    SmallVector<tile::DotOp> dots;
    kernel.walk([&](tile::DotOp dot) {
      auto isBuffer = [](Value operand) {
        Operation *op = operand.getDefiningOp();
        return op && op->hasAttr(tile::kBufferOperand);
      };
      if (!tile::hasLayout(dot.getType()) &&
          (!onlyBuffers || llvm::any_of(dot->getOperands(), isBuffer)))
        dots.push_back(dot);
    });
    for (tile::DotOp dot : dots)
      if (dot.usesTensorCores() && !pinned.contains(dot))
        foldSum(dot);
    // All choices come first, because the analyses know only the ops that are here now.
    SmallVector<std::pair<tile::DotOp, Choice>> chosen;
    for (tile::DotOp dot : dots) {
      std::string reason = whyNoWgmma(dot);
      std::optional<Choice> choice = reason.empty() ? choose(dot) : std::nullopt;
      if (choice)
        chosen.emplace_back(dot, *choice);
      else
        remark(dot, "product",
               (dot.usesTensorCores() ? "mma.sync, because " : "multiply-adds, because ") +
                   (reason.empty() ? "wgmma cannot read B as it lies in memory; make B contiguous "
                                     "along K, or its rows a multiple of 32 bytes"
                                   : reason));
    }
    // In reverse, so that each operand is still the value that was chosen.
    for (auto &[dot, choice] : llvm::reverse(chosen))
      rewrite(dot, choice);
    kernel.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (isa<tile::TransposeOp, tile::SharedLoadOp>(op) && op->use_empty())
        op->erase();
    });
  }

private:
  static int64_t warpsAt(Operation *op) {
    return op->getParentOfType<tile::WarpScope>().getScopeWarps();
  }

  std::string whyNoWgmma(tile::DotOp dot) const {
    ArrayRef<int64_t> shape = dot.getType().getShape();
    int64_t step = 32 / tile::elementBytes(dot.getA().getType());
    if (!dot.usesTensorCores())
      return "tensor cores would drop bits of these operands; for float32, tf32=True allows that";
    if (Target::of(kernel).capability != 90)
      return "only sm_90a has wgmma";
    if (pinned.contains(dot))
      return "its layout is pinned; remove the layouts to let the compiler choose";
    if (warpsAt(dot) % kWarpgroupWarps || !llvm::has_single_bit(uint64_t(warpsAt(dot))))
      return "wgmma needs whole warpgroups; use 4, 8 or 16 warps";
    if (shape.size() != 2)
      return "wgmma has no batch dimension; give each block one matrix";
    if (shape[0] % 64 || shape[1] % 8 || dot.getA().getType().getDimSize(1) % step)
      return llvm::formatv("wgmma needs M, N and K to be multiples of 64, 8 and {0}", step);
    if (isFp8(dot) && !kernel->hasAttr(tile::kFp8Wgmma))
      return "wgmma keeps only some 14 bits of a sum of fp8 products; fp8_wgmma=True allows it, "
             "with a float32 addition every 128 products, and is several times as fast";
    if (!hasRegistersFor(dot, /*isTransposed=*/false))
      return llvm::formatv(
          "one wgmma would take {0} registers a thread; use a narrower tile, fewer "
          "warps or a larger max_registers",
          registersOfInstruction(dot.getType(), warpsAt(dot)));
    return {};
  }

  static bool hasRegistersFor(tile::DotOp dot, bool isTransposed) {
    auto owner = dot->getParentOfType<tile::KernelOp>();
    int64_t needed = registersOfInstruction(resultType(dot, isTransposed), warpsAt(dot));
    return needed <= registersAtEntry(owner.getScopeWarps()) &&
           needed <= int64_t(owner.getMaxRegisters().value_or(needed));
  }

  /// The author's buffer that `tile` was read from, if it is sure to hold the same at `dot`.
  static Value unchangedBuffer(Value tile, Operation *dot) {
    auto load = tile.getDefiningOp<tile::SharedLoadOp>();
    if (!load || load->getBlock() != dot->getBlock())
      return {};
    for (Operation *op = load->getNextNode(); op != dot; op = op->getNextNode())
      if (!isMemoryEffectFree(op) && !isa<tile::SharedLoadOp, tile::LoadOp>(op))
        return {};
    return load.getBuffer();
  }

  /// The operand in the buffer that costs least to fill. `depth` is its dimension K.
  Operand inBuffer(Value tile, bool flips, unsigned depth, Operation *dot) const {
    auto [source, isFlipped] = withoutTransposes(tile);
    Operand operand{source, isFlipped != flips, {}, unchangedBuffer(source, dot)};
    if (operand.given)
      operand.buffer = cast<tile::SharedType>(operand.given.getType());
    else if (auto load = source.getDefiningOp<tile::LoadOp>())
      operand.buffer = bufferFor(source.getType(), Access(load).contiguousDim(alignment));
    else if (tile::elementBytes(source.getType()) == 2)
      operand.buffer = bufferFor(source.getType(), 1);
    else
      return alongDepth(operand, depth);
    return operand;
  }

  static Operand alongDepth(Operand operand, unsigned depth) {
    operand.buffer = bufferFor(operand.source.getType(), depth ^ unsigned(operand.isFlipped));
    operand.given = {};
    return operand;
  }

  static Operand inRegisters(Operand operand) {
    return {operand.source, operand.isFlipped, {}, {}};
  }

  /// Whether each iteration of the product's loop would have to write the operand's buffer.
  static bool changesInLoop(const Operand &operand, Operation *dot) {
    Operation *loop = loopAround(dot);
    return !loop || loop->isAncestor(Value(operand.source).getParentBlock()->getParentOp());
  }

  static bool isComputed(const Operand &operand) {
    return !operand.given && !operand.source.getDefiningOp<tile::LoadOp>();
  }

  static RankedTensorType resultType(tile::DotOp dot, bool isTransposed) {
    return isTransposed ? dot.getType().clone(permute(dot.getType().getShape(), {1, 0}))
                        : dot.getType();
  }

  static bool runs(tile::DotOp dot, const Choice &choice) {
    RankedTensorType result = resultType(dot, choice.isTransposed);
    Expected<RegisterLayout> accumulator = tile::resolveRegisterLayout(
        hopper::WgmmaOp::accumulatorLayout(dot.getContext(), result.getShape(), warpsAt(dot)),
        result.getShape());
    if (!accumulator)
      return !llvm::errorToBool(accumulator.takeError());
    Type element = dot.getA().getType().getElementType();
    WgmmaOperands operands{*accumulator,
                           std::nullopt,
                           std::nullopt,
                           choice.b.view().getAddresses(),
                           tile::elementBytes(element),
                           element.isInteger()};
    if (choice.a.buffer)
      operands.aBuffer = choice.a.view().getAddresses();
    else
      operands.aTile =
          wgmmaOperandLayout(Shape({result.getDimSize(0), dot.getA().getType().getDimSize(1)}),
                             *accumulator, operands.elementBytes);
    return !llvm::errorToBool(planWgmma(operands).takeError());
  }

  /// Whether each warp gets rows of its own, so that a tile A need not cross warps.
  static bool splitsRows(tile::DotOp dot, unsigned dim) {
    return dot.getType().getDimSize(dim) % (16 * warpsAt(dot)) == 0;
  }

  std::optional<Choice> withB(tile::DotOp dot, const Operand &b) const {
    Operand a = inBuffer(dot.getA(), false, 1, dot);
    Choice buffered{a, b}, held{inRegisters(a), b};
    bool prefersRegisters = isComputed(a) && changesInLoop(a, dot) && splitsRows(dot, 0) &&
                            !(a.isFlipped && followsProduct(a.source));
    if (!prefersRegisters && runs(dot, buffered))
      return buffered;
    return runs(dot, held) ? std::optional(held) : std::nullopt;
  }

  std::optional<Choice> choose(tile::DotOp dot) const {
    Operand b = inBuffer(dot.getB(), false, 0, dot);
    std::optional<Choice> direct = withB(dot, b);
    if (direct && !(isComputed(b) && changesInLoop(b, dot)))
      return direct;
    // B would pass through registers and shared memory. As the transposed product's A, it need not.
    Choice swapped{inRegisters(inBuffer(dot.getB(), true, 1, dot)),
                   inBuffer(dot.getA(), true, 0, dot), /*isTransposed=*/true};
    if (splitsRows(dot, 1) && hasRegistersFor(dot, /*isTransposed=*/true) &&
        !followsProduct(b.source) && !(isComputed(swapped.b) && changesInLoop(swapped.b, dot)) &&
        runs(dot, swapped))
      return swapped;
    if (direct || (!isComputed(b) && changesInLoop(b, dot)))
      return direct;
    return withB(dot, alongDepth(b, 0));
  }

  Value build(const Operand &operand, ImplicitLocOpBuilder &b) {
    Value source = operand.source;
    if (!operand.buffer)
      return operand.isFlipped ? transposeTile(source, b) : source;
    Value &buffer = buffers[{source, operand.buffer}];
    if (!buffer && !operand.given) {
      ImplicitLocOpBuilder early(source.getDefiningOp() ? source.getLoc() : b.getLoc(), b);
      early.setInsertionPointAfterValue(source);
      buffer = early.create<tile::SharedAllocOp>(operand.buffer);
      early.create<tile::SharedStoreOp>(source, buffer);
    }
    Value whole = operand.given ? operand.given : buffer;
    return operand.isFlipped ? transposeBuffer(b, b.getLoc(), whole) : whole;
  }

  static Value transposeTile(Value tile, ImplicitLocOpBuilder &b) {
    auto type = cast<RankedTensorType>(tile.getType());
    return b.create<tile::TransposeOp>(type.clone(permute(type.getShape(), {1, 0})), tile,
                                       ArrayRef<int64_t>{1, 0});
  }

  /// The part of a tile or buffer from `start` along `dim`.
  static Value cut(Value operand, unsigned dim, int64_t start, int64_t length,
                   ImplicitLocOpBuilder &b) {
    auto buffer = dyn_cast<tile::SharedType>(operand.getType());
    Coordinates at(2),
        shape(buffer ? buffer.getShape() : cast<RankedTensorType>(operand.getType()).getShape());
    at[dim] = start;
    if (std::exchange(shape[dim], length) == length)
      return operand;
    if (!buffer)
      return b.create<tile::ExtractOp>(cast<RankedTensorType>(operand.getType()).clone(shape),
                                       operand, at);
    auto offsets = llvm::map_to_vector(
        at, [&](int64_t offset) -> Value { return b.create<arith::ConstantIntOp>(offset, 32); });
    return b.create<tile::SharedSliceOp>(
        tile::SharedType::get(b.getContext(), shape, buffer.getElementType(), buffer.getLayout(), 0,
                              buffer.getWholeShape()),
        operand, offsets);
  }

  void rewrite(tile::DotOp dot, const Choice &choice) {
    ImplicitLocOpBuilder b(dot.getLoc(), dot);
    Value left = build(choice.a, b), right = build(choice.b, b);
    Value sum = isZero(dot.getC()) ? Value() : dot.getC();
    if (sum && choice.isTransposed)
      sum = transposeTile(sum, b);
    RankedTensorType type = resultType(dot, choice.isTransposed);
    auto multiply = [&](Value a, Value other, Value acc) {
      bool isInteger = type.getElementType().isInteger();
      bool first = dot.getAUnsigned() && isInteger, second = dot.getBUnsigned() && isInteger;
      if (choice.isTransposed)
        std::swap(first, second);
      Value product = b.create<hopper::WgmmaOp>(type, a, other, acc, Value(), first, second);
      return b.create<hopper::WgmmaWaitOp>(type, product, 0).getResult(0);
    };
    if (int64_t length = lengthOfSums(dot).value_or(0)) {
      int64_t depth = dot.getA().getType().getDimSize(1);
      for (int64_t start = 0; start < depth; start += length) {
        Value a = cut(left, 1, start, length, b);
        Value part = multiply(a, cut(right, 0, start, length, b), Value());
        sum = sum ? b.create<arith::AddFOp>(sum, part) : part;
      }
    } else {
      sum = multiply(left, right, sum);
    }
    remark(dot, "product",
           Twine("wgmma, with A in ") + (choice.a.buffer ? "shared memory" : "registers") +
               (choice.isTransposed ? "; it is transposed, so that the written B is that A" : ""));
    dot.replaceAllUsesWith(choice.isTransposed ? transposeTile(sum, b) : sum);
    dot.erase();
  }

  tile::KernelOp kernel;
  AlignmentAnalysis alignment;
  DenseSet<Value> pinned;
  DenseMap<std::pair<Value, Type>, Value> buffers;
};

} // namespace
} // namespace schedule

namespace {
struct ChooseProducts : impl::ChooseProductsBase<ChooseProducts> {
  void runOnOperation() override { schedule::ProductChooser(getOperation()).run(); }
};
} // namespace

} // namespace tilewright
