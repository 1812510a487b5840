// The rules for Triton's warpgroup products.
#include "dialect/hopper/Ops.h"
#include "dialect/tile/ops/Verifiers.h"
#include "passes/analysis/ControlFlow.h"
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

Value waitForProduct(Importer &b, Value product) {
  return b.create<hopper::WgmmaWaitOp>(product.getType(), product, 0).getResult(0);
}

/// The part of a tile or buffer that is `length` long from `start` along `dim`.
Value stretchOf(Importer &b, Value operand, unsigned dim, int64_t start, int64_t length) {
  Coordinates shape(tile::extentsOf(operand.getType())), offsets(shape.size());
  shape[dim] = length;
  offsets[dim] = start;
  auto buffer = dyn_cast<tile::SharedType>(operand.getType());
  if (!buffer)
    return b.createOrFold<tile::ExtractOp>(cast<RankedTensorType>(operand.getType()).clone(shape),
                                           operand, offsets);
  auto type = tile::SharedType::get(b.getContext(), shape, buffer.getElementType(),
                                    buffer.getLayout(), 0, buffer.getWholeShape());
  return b.create<tile::SharedSliceOp>(
      type, operand, llvm::map_to_vector(offsets, [&](int64_t at) { return b.constant(at); }));
}

/// The tensor cores sum fp8 products with few bits. This is the length of K after which the kernel
/// wants that sum added to the accumulator in f32, if it does.
std::optional<int64_t> promotionLength(WarpGroupDotOp op, Value a) {
  constexpr int64_t kInstructionK = 32;
  MemDescType b = op.getB().getType();
  int64_t most = op.getMaxNumImpreciseAcc().value_or(0);
  if (!isa<FloatType>(b.getElementType()) || tile::elementBytes(b.getElementType()) != 1 ||
      !op.getType().getElementType().isF32() || b.getShape().size() != 2 ||
      tile::extentsOf(a.getType()).size() != 2 || most > b.getShape()[0])
    return std::nullopt;
  int64_t length = std::max<int64_t>(llvm::bit_floor(uint64_t(most)), kInstructionK);
  bool fits = b.getShape()[0] % length == 0 && tile::extentsOf(a.getType())[1] == b.getShape()[0];
  return fits ? std::optional(length) : std::nullopt;
}

/// Whether anything but a wait or a further product meets `sum`, or the next iteration of a loop
/// drops it, and so takes its registers for another.
bool mustBeComplete(Value sum) {
  llvm::SetVector<Value> carried;
  carried.insert(sum);
  for (size_t i = 0; i < carried.size(); ++i) {
    if (isa<BlockArgument>(carried[i]) && carried[i].use_empty())
      return true;
    for (OpOperand &use : Value(carried[i]).getUses()) {
      Operation *user = use.getOwner();
      auto product = dyn_cast<WarpGroupDotOp>(user);
      if (controlFlowOf(user))
        for (Value next : successorsOf(use))
          carried.insert(next);
      else if (product ? &use != &product.getCMutable() : !isa<WarpGroupWaitOp>(user))
        return true;
    }
  }
  return false;
}

LogicalResult importProduct(Importer &b, WarpGroupDotOp op) {
  Type type = b.typeOf(op);
  Value left = b.get(op.getA()), right = b.get(op.getB()), sum = b.get(op.getC());
  std::optional<int64_t> length = promotionLength(op, left);
  if (!length) {
    sum = b.create<hopper::WgmmaOp>(type, left, right, sum, b.get(op.getUseC()));
    // In a flattened loop with several products, Triton may read a sum with no wait at all.
    return b.replace(op, op.getIsAsync() && !mustBeComplete(op) ? sum : waitForProduct(b, sum));
  }
  if (op.getUseC())
    sum = b.create<arith::SelectOp>(b.get(op.getUseC()), sum,
                                    b.create<arith::ConstantOp>(b.getZeroAttr(type)));
  for (int64_t start = 0; start < op.getB().getType().getShape()[0]; start += *length) {
    Value rows = stretchOf(b, left, 1, start, *length);
    Value columns = stretchOf(b, right, 0, start, *length);
    Value part = b.create<hopper::WgmmaOp>(type, rows, columns, Value(), Value());
    sum = b.create<arith::AddFOp>(sum, waitForProduct(b, part));
  }
  return b.replace(op, sum);
}

/// How many products have started between the one that gave `value` and `wait`, at least.
int64_t productsSince(Value value, WarpGroupWaitOp wait) {
  int64_t count = 0;
  for (Operation *op = wait->getPrevNode(); op && op != value.getDefiningOp();
       op = op->getPrevNode())
    count += int64_t(isa<WarpGroupDotOp>(op));
  return count;
}

/// Whether `view` is part of a ring whose slots are all filled before `loop`. Each iteration then
/// refills the slot that it has just read.
bool lacksSpareSlot(Value view, Operation *loop) {
  while (isa_and_present<MemDescSubsliceOp, MemDescTransOp, MemDescReshapeOp>(view.getDefiningOp()))
    view = view.getDefiningOp()->getOperand(0);
  auto slot = view.getDefiningOp<MemDescIndexOp>();
  if (!slot || !loop)
    return false;
  int64_t filled = 0;
  for (Operation *index : slot.getSource().getUsers())
    for (Operation *user : index->getUsers())
      filled += int64_t(isa<AsyncCopyOp, TmaLoadOp>(user) && !loop->isAncestor(user));
  return filled >= slot.getSource().getType().getShape().front();
}

bool isSum(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && !isa_and_present<tile::DotOperandAttr>(type.getEncoding());
}

/// Triton also passes buffers, register operands and unfinished sums through a wait, to keep them
/// alive. Ours takes only the sums that it completes.
LogicalResult importProductWait(Importer &b, WarpGroupWaitOp op) {
  int64_t pending = op.getPendingsAttr().getInt();
  // In a flattened loop Triton may read a sum that its wait leaves in flight. We wait for it.
  for (auto [input, output] : llvm::zip(op.getInputs(), op.getOutputs()))
    if (isSum(input) && productsSince(input, op) < pending && mustBeComplete(output))
      pending = productsSince(input, op);
  // Triton may leave a product in flight and refill its operand, if other ops read that too.
  for (Value input : op.getInputs())
    if (lacksSpareSlot(input, op->getParentOfType<scf::ForOp>()))
      pending = 0;

  SmallVector<Value> results = b.get(op.getInputs()), done;
  SmallVector<Value *> places;
  for (auto [input, result] : llvm::zip(op.getInputs(), results))
    if (isSum(input) && productsSince(input, op) >= pending) {
      done.push_back(result);
      places.push_back(&result);
    }
  auto wait = b.create<hopper::WgmmaWaitOp>(ValueRange(done).getTypes(), done, pending);
  for (auto [place, result] : llvm::zip(places, wait.getResults()))
    *place = result;
  return b.replace(op, results);
}

} // namespace

Outcome importWarpgroupOp(Importer &importer, Operation *op) {
  if (auto product = dyn_cast<WarpGroupDotOp>(op))
    return importProduct(importer, product);
  if (auto wait = dyn_cast<WarpGroupWaitOp>(op))
    return importProductWait(importer, wait);
  return std::nullopt;
}

} // namespace tilewright::triton
