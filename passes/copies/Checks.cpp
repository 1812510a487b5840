// The rules for copies and barriers that take more than one op to check.
#include "dialect/hopper/Ops.h"
#include "dialect/layout/Boxes.h"
#include "passes/analysis/Alignment.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_CHECKCOPIES
#include "passes/copies/Passes.h.inc"

namespace {

/// The first phase of one mbarrier, as far as straight-line code shows it.
struct FirstPhase {
  int64_t arrivals = 0, expected = 0, delivered = 0;
  Operation *expectation = nullptr;

  /// Returns false if the op leaves the phase unknown.
  bool follow(Operation *op) {
    auto add = [](int64_t &sum, Value bytes) {
      std::optional<int64_t> known = getConstantIntValue(bytes);
      sum += known.value_or(0);
      return known.has_value();
    };
    auto fill = [&](tile::SharedType buffer) {
      delivered +=
          Shape(buffer.getShape()).elements() * tile::elementBytes(buffer.getElementType());
      return true;
    };
    if (auto expect = dyn_cast<hopper::BarrierExpectOp>(op)) {
      expectation = op;
      return add(expected, expect.getBytes());
    }
    if (auto load = dyn_cast<hopper::TmaLoadOp>(op))
      return fill(load.getBuffer().getType());
    if (auto load = dyn_cast<hopper::BulkLoadOp>(op))
      return load.getBytes() ? add(delivered, load.getBytes()) : fill(load.getBuffer().getType());
    auto arrive = dyn_cast<hopper::BarrierArriveOp>(op);
    if (!arrive)
      return false;
    int64_t warps = op->getParentOfType<tile::WarpScope>().getScopeWarps();
    int64_t parties = arrive.getBy() == hopper::Party::Thread ? warps * kWarpSize
                      : arrive.getBy() == hopper::Party::Warp ? warps
                                                              : 1;
    arrivals += parties * int64_t(arrive.getCount());
    if (!arrive.getExpect())
      return true;
    expectation = op;
    return parties == 1 && add(expected, arrive.getExpect());
  }

  LogicalResult check(hopper::BarrierWaitOp wait, hopper::BarrierInitOp init) const {
    auto count = int64_t(init.getCount());
    if (arrivals < count) {
      InFlightDiagnostic error = wait.emitError() << "this wait never ends: the barrier needs "
                                                  << count << " arrivals, but gets " << arrivals;
      error.attachNote(init.getLoc()) << "set the count to the arrivals made before the wait";
      return error;
    }
    if (expected == delivered || arrivals > count)
      return success();
    InFlightDiagnostic error = wait.emitError()
                               << (expected > delivered ? "this wait never ends"
                                                        : "this wait may end before the data lands")
                               << ": the barrier expects " << expected
                               << " bytes, but its copies deliver " << delivered;
    error.attachNote((expectation ? expectation : init)->getLoc())
        << "expect " << delivered << " bytes, or correct the copies";
    return error;
  }
};

} // namespace

/// Follows a single barrier that no other role or block can reach up to its first wait.
static LogicalResult checkFirstPhase(hopper::BarrierInitOp init) {
  auto barriers = init.getBarriers();
  if (barriers.getType().getShape()[0] != 1 || hopper::clusterSizeAt(init) > 1 ||
      !barriers.getDefiningOp<tile::SharedAllocOp>() ||
      init->getParentOfType<tile::WarpScope>() !=
          barriers.getDefiningOp()->getParentOfType<tile::WarpScope>())
    return success();
  DenseSet<Operation *> users;
  for (Operation *user : barriers.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      return success();
    users.insert(init->getBlock()->findAncestorOpInBlock(*user));
  }
  FirstPhase phase;
  for (Operation *op = init->getNextNode(); op; op = op->getNextNode()) {
    if (!users.contains(op))
      continue;
    if (auto wait = dyn_cast<hopper::BarrierWaitOp>(op))
      return isConstantIntValue(wait.getParity(), 0) ? phase.check(wait, init) : success();
    if (!phase.follow(op))
      break;
  }
  return success();
}

namespace {

/// TMA and bulk copies start at multiples of 16 bytes.
class StartChecker {
public:
  explicit StartChecker(tile::KernelOp kernel) : kernel(kernel) {}

  template <typename Op>
  LogicalResult checkCoordinate(Op op) {
    tile::SharedType buffer = op.getBuffer().getType();
    unsigned size = tile::elementBytes(buffer.getElementType());
    Boxes boxes = llvm::cantFail(planBoxes(buffer.getWholeLayout(), buffer.getShape(), size));
    Value inner = op.getCoordinates().take_back(buffer.getShape().size())[boxes.order.front()];
    int64_t past = remainderOf(inner, size).value_or(0);
    if (!past)
      return success();
    return op.emitError() << "this tile starts " << past << " bytes past a multiple of " << kUnit
                          << " in its row, but TMA needs such a multiple; start at a multiple of "
                          << kUnit / size << " elements, or copy with cp.async";
  }

  LogicalResult checkAddress(Operation *op, Value address) {
    int64_t past = 0;
    while (auto step = address.getDefiningOp<tile::AddPtrOp>()) {
      std::optional<int64_t> more =
          remainderOf(step.getOffset(), tile::elementBytes(step.getElement()));
      if (!more)
        return success();
      past = (past + *more) % kUnit;
      address = step.getBase();
    }
    if (remainderOf(address, 1) == 0 && past)
      return op->emitError() << "this address is " << past << " bytes past a multiple of " << kUnit
                             << ", but a bulk copy needs such a multiple; move it, or use cp.async";
    if (!past && remainderOf(address, 1) != 0 && llvm::is_contained(kernel.getArguments(), address))
      kernel.setArgAttr(cast<BlockArgument>(address).getArgNumber(), tile::KernelOp::kDivisibility,
                        Builder(op).getI64IntegerAttr(kUnit));
    return success();
  }

private:
  static constexpr int64_t kUnit = 16;

  /// The remainder of `value` times `size` by the unit, if it is known.
  std::optional<int64_t> remainderOf(Value value, unsigned size) {
    if (!alignment)
      alignment.emplace(kernel);
    int64_t added = 0;
    while (auto sum = value.getDefiningOp<arith::AddIOp>()) {
      std::optional<int64_t> constant = getConstantIntValue(sum.getRhs());
      if (!constant)
        break;
      added += *constant & (kUnit - 1);
      value = sum.getLhs();
    }
    if (std::optional<int64_t> constant = getConstantIntValue(value))
      added += *constant & (kUnit - 1);
    else if (alignment->of(value).firstTrailingZeros + trailingZeros(size) < trailingZeros(kUnit))
      return std::nullopt;
    return added * size % kUnit;
  }

  tile::KernelOp kernel;
  std::optional<AlignmentAnalysis> alignment;
};

} // namespace

static LogicalResult checkClusterSize(tile::KernelOp kernel) {
  constexpr uint64_t kPortable = 8, kByOptIn = 16;
  uint64_t size = kernel.getClusterSize();
  if (size > kPortable && size != kByOptIn)
    return emitError(kernel.getLoc())
           << "a cluster of " << size << " blocks cannot be launched; choose 1 to 8, or 16";
  return size > 1 ? Target::of(kernel).require(kernel, 90, "a cluster of blocks") : success();
}

static LogicalResult checkCopies(tile::KernelOp kernel) {
  StartChecker starts(kernel);
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case([](hopper::BarrierInitOp init) { return checkFirstPhase(init); })
        .Case<hopper::TmaLoadOp, hopper::TmaStoreOp>(
            [&](auto copy) { return starts.checkCoordinate(copy); })
        .Case<hopper::BulkLoadOp, hopper::BulkStoreOp>(
            [&](auto copy) { return starts.checkAddress(op, copy.getAddress()); })
        .Default(success());
  });
  return failure(result.wasInterrupted() || failed(checkClusterSize(kernel)));
}

namespace {
struct CheckCopies : impl::CheckCopiesBase<CheckCopies> {
  void runOnOperation() override {
    if (failed(checkCopies(getOperation())))
      signalPassFailure();
    // At most an argument's divisibility has changed, so the IR need not be verified again.
    markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace tilewright
