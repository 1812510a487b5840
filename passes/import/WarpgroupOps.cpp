// The rules for Triton's warpgroup products.
#include "dialect/hopper/Ops.h"
#include "dialect/tile/Verifiers.h"
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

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

LogicalResult importProduct(Importer &b, WarpGroupDotOp op) {
  Type type = b.typeOf(op);
  Value left = b.get(op.getA()), right = b.get(op.getB()), sum = b.get(op.getC());
  std::optional<int64_t> length = promotionLength(op, left);
  if (!length) {
    sum = b.create<hopper::WgmmaOp>(type, left, right, sum, b.get(op.getUseC()));
    return b.replace(op, op.getIsAsync() ? sum : waitForProduct(b, sum));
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

/// Whether `wait` completes the product that gave `value`: enough others have started since.
bool completes(WarpGroupWaitOp wait, Value value) {
  int64_t later = 0;
  for (Operation *op = wait->getPrevNode(); op && op != value.getDefiningOp();
       op = op->getPrevNode())
    later += int64_t(isa<WarpGroupDotOp>(op));
  return later >= wait.getPendingsAttr().getInt();
}

/// Triton also passes buffers, register operands and unfinished sums through a wait, to keep them
/// alive. Ours takes only the sums that it completes.
LogicalResult importProductWait(Importer &b, WarpGroupWaitOp op) {
  SmallVector<Value> results = b.get(op.getInputs()), done;
  SmallVector<Value *> places;
  for (auto [input, result] : llvm::zip(op.getInputs(), results))
    if (auto type = dyn_cast<RankedTensorType>(input.getType());
        type && !isa_and_present<tile::DotOperandAttr>(type.getEncoding()) &&
        completes(op, input)) {
      done.push_back(result);
      places.push_back(&result);
    }
  auto wait = b.create<hopper::WgmmaWaitOp>(ValueRange(done).getTypes(), done,
                                            op.getPendingsAttr().getInt());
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
