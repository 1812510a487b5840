// TMA on a slice of an array's rows, through a window. docs/copies.md says how one works, and
// runtime/_descriptors.py gives it its extents and strides.
#include "dialect/layout/Boxes.h"
#include "passes/schedule/Arrays.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::schedule {
namespace {

using Predicate = arith::CmpIPredicate;

class Window {
public:
  Window(const Access &access, ImplicitLocOpBuilder &b, tile::SharedType buffer)
      : b(b), slice(access.promise), array(access.outermost), buffer(buffer),
        size(tile::elementBytes(buffer.getElementType())) {
    Boxes boxes = llvm::cantFail(planBoxes(buffer.getWholeLayout(), buffer.getShape(), size));
    dim = unsigned(boxes.order.back());
    height = buffer.getShape()[dim];
    rows = resize(slice.getShape()[dim], 32);
    // The stride of an extent of 1 is arbitrary, and the launch takes one unit for it.
    Value hasMore =
        compare(Predicate::sgt, resize(array.getShape().take_back(2)[dim], 64), number(1, 64));
    stride = b.createOrFold<arith::SelectOp>(hasMore, resize(slice.getStrides()[dim], 64),
                                             number(kUnit / size, 64));
  }

  hopper::DescriptorType type() const {
    return hopper::DescriptorType::get(b.getContext(), buffer, /*rank=*/4, /*isSigned=*/false,
                                       /*fillsNan=*/false);
  }

  /// Adds what makes it a window to the launch's description of the array.
  DictionaryAttr describe(DictionaryAttr ofArray) {
    NamedAttrList how(ofArray);
    auto rank = int64_t(array.getShape().size());
    Coordinates extents(2);
    extents[dim] = height;
    how.set("axes", b.getI64ArrayAttr({rank - 2, rank - 1}));
    how.set("window", b.getI64ArrayAttr(extents));
    return how.getDictionary(b.getContext());
  }

  /// A tile that starts before the slice comes out as wholly outside.
  SmallVector<Value> coordinates(ArrayRef<Value> at) {
    constexpr int64_t kStepBits = 30;
    Value start = b.createOrFold<arith::MinUIOp>(at[dim], rows);
    Value inside = b.createOrFold<arith::MinSIOp>(minus(rows, start), number(height));
    Value skipped = minus(number(height), inside);
    auto addressOf = [&](tile::InArrayOp op) -> Value {
      return b.create<tile::PtrToIntOp>(b.getI64Type(), op.getBase());
    };
    Value bytes = b.createOrFold<arith::AddIOp>(
        minus(addressOf(slice), addressOf(array)),
        b.createOrFold<arith::MulIOp>(resize(minus(start, skipped), 64),
                                      b.createOrFold<arith::MulIOp>(stride, number(size, 64))));
    auto steps = [&](int64_t shift) -> Value {
      Value shifted = b.create<arith::ShRUIOp>(bytes, number(trailingZeros(kUnit) + shift, 64));
      return b.create<arith::AndIOp>(resize(shifted, 32), number(int64_t(lowBits(kStepBits))));
    };
    SmallVector<Value> all{steps(kStepBits), steps(0), at[0], at[1]};
    all[2 + dim] = skipped;
    return all;
  }

  /// Mends that for a load, with a descriptor of the slice itself.
  Located loadFromBefore(const Located &usual, ArrayRef<Value> at) {
    Value columns = resize(slice.getShape()[1 - dim], 32), zero = number(0), one = number(1);
    Value isUsual = b.create<arith::OrIOp>(
        compare(Predicate::ule, at[dim], number(-height)),
        compare(Predicate::sle, b.create<arith::MinSIOp>(rows, columns), zero));
    SmallVector<Value> kept{usual.descriptor};
    kept.append(usual.coordinates);
    auto branch =
        b.create<scf::IfOp>(ValueRange(kept).getTypes(), isUsual, /*withElseRegion=*/true);
    branch->setAttr(tile::kLikely, b.getUnitAttr());
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(branch.thenBlock());
    b.create<scf::YieldOp>(kept);
    b.setInsertionPointToStart(branch.elseBlock());
    SmallVector<Value> shape{one, one, columns, columns}, strides(4, stride);
    shape[2 + dim] = rows;
    Value made =
        b.create<hopper::MakeDescriptorOp>(type(), slice.getBase(), shape, strides, /*rare=*/true);
    b.create<scf::YieldOp>(ValueRange{made, zero, zero, at[0], at[1]});
    return {branch.getResult(0), llvm::to_vector_of<Value>(branch.getResults().drop_front())};
  }

private:
  static constexpr int64_t kUnit = 16;

  Value number(int64_t value, unsigned bits = 32) {
    return b.create<arith::ConstantIntOp>(value, bits);
  }
  Value minus(Value left, Value right) { return b.createOrFold<arith::SubIOp>(left, right); }
  Value compare(Predicate predicate, Value left, Value right) {
    return b.createOrFold<arith::CmpIOp>(predicate, left, right);
  }
  Value resize(Value value, unsigned bits) {
    unsigned own = value.getType().getIntOrFloatBitWidth();
    Type type = b.getIntegerType(bits);
    return own == bits  ? value
           : own < bits ? b.createOrFold<arith::ExtSIOp>(type, value)
                        : b.createOrFold<arith::TruncIOp>(type, value);
  }

  ImplicitLocOpBuilder &b;
  tile::InArrayOp slice, array;
  tile::SharedType buffer;
  /// The bytes of an element, and the buffer's rows.
  int64_t size, height;
  /// The dimension that counts rows.
  unsigned dim;
  Value rows, stride;
};

} // namespace

Located Access::locateInWindow(ImplicitLocOpBuilder &b, tile::SharedType buffer,
                               ArrayRef<Value> at) const {
  Window window(*this, b, buffer);
  Located usual{descriptor(window.type(), window.describe(array())), window.coordinates(at)};
  return writes ? usual : window.loadFromBefore(usual, at);
}

} // namespace tilewright::schedule
