#include "dialect/tile/Ops.h"
#include "passes/plan/Passes.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKTILESIZES
#include "passes/plan/Passes.h.inc"

constexpr int64_t kMaxElementsComputed = 1 << 21;
/// ptxas is slow on any tile with more elements in a thread than the first, and from the second on
/// it is worth saying that padding would spread a tile out.
constexpr int64_t kElementsThatStall = 512, kElementsWorthPadding = 128;

static int64_t warpsAround(Operation *op) {
  return op->getParentOfType<tile::WarpScope>().getScopeWarps();
}

/// The least that a thread holds of a tile of this shape, in any layout.
static int64_t fewestInThread(Operation *op, ArrayRef<int64_t> shape) {
  int64_t repeats = Shape(shape).repeats();
  return repeats *
         llvm::divideCeil(ShapedType::getNumElements(shape) / repeats, 32 * warpsAround(op));
}

/// What a thread holds of a tile. Before inference, it is the least that any layout gives.
static int64_t elementsInThread(Operation *op, RankedTensorType type) {
  if (tile::hasLayout(type))
    return tile::layoutOf(type).numRegisters();
  if (llvm::errorToBool(Shape::check(type.getShape())))
    return 1; // Inference reports it.
  return fewestInThread(op, type.getShape());
}

static Coordinates paddedShape(RankedTensorType type) {
  Coordinates padded;
  for (int64_t extent : type.getShape())
    padded.push_back(int64_t(llvm::bit_ceil(uint64_t(extent))));
  return padded;
}

/// Returns whether there was cause to warn.
static bool warnOfTile(Operation *op, RankedTensorType type, int64_t held) {
  if (held <= kElementsWorthPadding)
    return false;
  Coordinates padded = paddedShape(type);
  int64_t fewest = fewestInThread(op, type.getShape());
  bool paddingHelps = fewest > kElementsWorthPadding && !llvm::errorToBool(Shape::check(padded)) &&
                      fewest >= 2 * fewestInThread(op, padded);
  if (!paddingHelps && held <= kElementsThatStall)
    return false;
  InFlightDiagnostic warning = emitWarning(op->getLoc())
                               << "each thread holds " << held << " elements of this "
                               << shapeText(type.getShape())
                               << " tile, so the kernel will be slow to assemble and to run; ";
  if (paddingHelps)
    warning << "the odd factor " << Shape(type.getShape()).repeats()
            << " lies wholly in registers, so pad the tile to " << shapeText(padded)
            << " and mask it";
  else
    warning << "use a smaller tile, more warps, or a layout with fewer copies";
  return true;
}

static void refuseTile(Operation *op, RankedTensorType type, int64_t held) {
  InFlightDiagnostic error = op->emitError()
                             << "a " << shapeText(type.getShape()) << " tile on " << warpsAround(op)
                             << " warps is too large for registers: each thread would hold " << held
                             << " elements, and the limit is " << kMaxElementsInThread << "; ";
  int64_t repeats = Shape(type.getShape()).repeats();
  if (repeats == 1) {
    error << "use a smaller tile, more warps, or a layout with fewer copies";
    return;
  }
  error << "the odd factor " << repeats << " lies wholly in registers, so pad the tile to "
        << shapeText(paddedShape(type)) << " and mask it, or use a smaller one";
}

namespace {
struct CheckTileSizes : impl::CheckTileSizesBase<CheckTileSizes> {
  using CheckTileSizesBase::CheckTileSizesBase;

  void runOnOperation() override {
    bool mayWarn = warn;
    DenseMap<std::pair<Type, Block *>, int64_t> known;
    int64_t computed = 0;
    WalkResult result = getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      for (Type type : op->getResultTypes()) {
        auto tile = dyn_cast<RankedTensorType>(type);
        if (!tile)
          continue;
        int64_t &held = known[{type, op->getBlock()}];
        if (!held)
          held = elementsInThread(op, tile);
        if (held > kMaxElementsInThread) {
          refuseTile(op, tile, held);
          return WalkResult::interrupt();
        }
        // A constant's place is that of any of its users.
        if (mayWarn && !op->hasTrait<OpTrait::ConstantLike>() && warnOfTile(op, tile, held))
          mayWarn = false;
        if ((computed += held) > kMaxElementsComputed) {
          op->emitError() << "up to here, the kernel's ops compute more than "
                          << kMaxElementsComputed << " elements in each thread, which is too much "
                          << "code; use run-time loops, smaller tiles or more warps";
          return WalkResult::interrupt();
        }
      }
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace

} // namespace tilewright
