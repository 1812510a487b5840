// A sort turns its elements into unsigned keys, runs a network on those, and turns them back.
#include "dialect/layout/compute/AxisLayouts.h"
#include "dialect/layout/compute/SortingNetwork.h"
#include "passes/expand/Expander.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace tilewright::expand {
namespace {

/// From its highest bit, a key holds the element's rank in the order, and if the indices are used,
/// the element's position and a float's sign. A rank of 64 bits leaves those to a second key.
class SortKeys {
public:
  SortKeys(tile::SortOp op, Expander &b)
      : op(op), b(b), element(getElementTypeOrSelf(op.getSource())),
        width(element.getIntOrFloatBitWidth()), work(std::max(width, 32U)),
        stable(!op.getIndices().use_empty()), signBits(stable && isa<FloatType>(element)) {
    if (stable)
      tagBits = llvm::Log2_64_Ceil(op.getSource().getType().getDimSize(op.getAxis())) + signBits;
    bool isHopper = Target::of(op).capability >= 90;
    unsigned bits = width + tagBits;
    keyBits = bits <= 16 && isHopper ? 16 : bits <= 32 ? 32 : 64;
    isSplit = bits > 64;
    // Such keys have the order of their bits as doubles too. One instruction of an idle unit then
    // compares them, in place of two on the unit that selects.
    asDoubles = bits > 32 && bits <= kDoubleBits && isHopper;
  }

  SmallVector<Value> encode() {
    Value bits = op.getSource();
    if (isa<FloatType>(element))
      bits = b.create<arith::BitcastOp>(integers(bits, width), bits);
    bits = resize(bits, work);
    Value key = reversed(rankOf(bits));
    if (tagBits) {
      Value tag = apply<arith::ShLIOp>(positions(), signBits);
      if (signBits)
        tag = b.create<arith::OrIOp>(tag, resize(apply<arith::ShRUIOp>(bits, width - 1), 32));
      if (isSplit)
        return {key, tag};
      unsigned wide = std::max(keyBits, 32U);
      key = b.create<arith::OrIOp>(apply<arith::ShLIOp>(resize(key, wide), tagBits),
                                   resize(tag, wide));
    }
    return {stored(resize(key, keyBits))};
  }

  /// Keys in `layout` that no element's come after.
  SmallVector<Value> padding(const RegisterLayout &layout) {
    auto ones = [&](unsigned size, unsigned count) {
      return constant(b.tileType(b.getIntegerType(size), layout), mask(count));
    };
    if (isSplit)
      return {ones(64, 64), ones(32, 32)};
    return {stored(ones(keyBits, width + tagBits))};
  }

  Value values(ValueRange keys) {
    Value key = loaded(keys.front());
    Value rank = reversed(resize(isSplit ? key : apply<arith::ShRUIOp>(key, tagBits), work));
    Value bits = resize(bitsOf(rank, keys), width);
    if (isa<FloatType>(element))
      return b.create<arith::BitcastOp>(tile::withElement(bits.getType(), element), bits);
    return bits;
  }

  Value indices(ValueRange keys) {
    Value tag = apply<arith::AndIOp>(resize(loaded(keys.back()), 32), mask(tagBits));
    return apply<arith::ShRUIOp>(tag, signBits);
  }

private:
  /// The two bits above these would make a double negative or NaN.
  static constexpr unsigned kDoubleBits = 62;

  static uint64_t mask(unsigned count) { return llvm::maskTrailingOnes<uint64_t>(count); }
  uint64_t sign() const { return uint64_t(1) << (width - 1); }
  bool isSigned() const { return width > 1 && !op->hasAttr("is_unsigned"); }

  /// The bits of the greatest float that is not NaN.
  uint64_t greatest() const {
    const llvm::fltSemantics &format = cast<FloatType>(element).getFloatSemantics();
    APFloat value =
        element.isFloat8E4M3FN() ? APFloat::getLargest(format) : APFloat::getInf(format);
    return value.bitcastToAPInt().getZExtValue();
  }

  /// A number of `width` bits that rises with the element.
  Value rankOf(Value bits) {
    if (!isa<FloatType>(element))
      return isSigned() ? apply<arith::XOrIOp>(bits, sign()) : bits;
    Value negative = spreadSign(bits);
    if (!stable) { // The subtraction wraps the negative NaNs round to the top, and loses no bit.
      Value ordered = b.create<arith::XOrIOp>(bits, apply<arith::OrIOp>(negative, sign()));
      return apply<arith::AndIOp>(apply<arith::SubIOp>(ordered, sign() - 1 - greatest()),
                                  mask(width));
    }
    // Zeros must tie, and so must NaNs: the rank is the middle plus or minus the magnitude.
    Value size = apply<arith::AndIOp>(bits, sign() - 1);
    Value rank = b.create<arith::MulIOp>(size, apply<arith::OrIOp>(negative, 1));
    Value isNan = b.create<arith::CmpIOp>(arith::CmpIPredicate::ugt, size,
                                          constant(size.getType(), greatest()));
    return b.create<arith::SelectOp>(isNan, constant(size.getType(), mask(width)),
                                     apply<arith::AddIOp>(rank, sign()));
  }

  /// The inverse of `rankOf`. The bits above `width` do not matter.
  Value bitsOf(Value rank, ValueRange keys) {
    if (!isa<FloatType>(element))
      return rankOf(rank);
    if (!stable) {
      Value flipped = apply<arith::AddIOp>(rank, mask(width) - greatest());
      return b.create<arith::XOrIOp>(flipped,
                                     apply<arith::AndIOp>(spreadSign(flipped), sign() - 1));
    }
    Value offset = apply<arith::SubIOp>(rank, sign());
    Value size = b.create<arith::MaxSIOp>(
        offset, b.create<arith::SubIOp>(constant(rank.getType(), 0), offset));
    return b.create<arith::OrIOp>(
        size, apply<arith::ShLIOp>(resize(loaded(keys.back()), work), width - 1));
  }

  /// All ones where bit `width - 1` is set, else zero.
  Value spreadSign(Value bits) {
    return apply<arith::ShRSIOp>(apply<arith::ShLIOp>(bits, work - width), work - 1);
  }

  Value reversed(Value rank) {
    return op.getDescending() ? apply<arith::XOrIOp>(rank, mask(width)) : rank;
  }

  /// Each element's position along the axis.
  Value positions() {
    RegisterLayout whole = tile::layoutOf(op.getSource().getType());
    size_t axis = op.getAxis();
    Coordinates extents(whole.shape.rank(), 1);
    extents[axis] = whole.shape.extents()[axis];
    RegisterLayout line = resized(whole, Shape(extents));
    extents = {extents[axis]};
    auto lineType = [&] {
      line.shape = Shape(extents);
      return b.tileType(b.getI32Type(), line);
    };
    Value result = b.create<tile::RangeOp>(lineType(), 0);
    for (size_t dim = 0; dim < whole.shape.rank(); ++dim)
      if (dim != axis) {
        extents.insert(extents.begin() + dim, 1);
        result = b.create<tile::ExpandDimsOp>(lineType(), result, dim);
      }
    return b.createOrFold<tile::BroadcastOp>(integers(op.getSource(), 32), result);
  }

  Value stored(Value key) {
    return asDoubles
               ? b.create<arith::BitcastOp>(tile::withElement(key.getType(), b.getF64Type()), key)
               : key;
  }
  Value loaded(Value key) {
    return asDoubles ? b.create<arith::BitcastOp>(integers(key, 64), key)
                     : resize(key, std::max(bitsIn(key.getType()), 32U));
  }

  static unsigned bitsIn(Type type) { return getElementTypeOrSelf(type).getIntOrFloatBitWidth(); }
  RankedTensorType integers(Value like, unsigned bits) {
    return cast<RankedTensorType>(like.getType()).clone(b.getIntegerType(bits));
  }
  Value constant(Type type, uint64_t value) {
    APInt bits = APInt(64, value).trunc(bitsIn(type));
    return b.create<arith::ConstantOp>(DenseElementsAttr::get(cast<ShapedType>(type), bits));
  }
  template <typename Op>
  Value apply(Value left, uint64_t right) {
    return b.createOrFold<Op>(left, constant(left.getType(), right));
  }
  Value resize(Value value, unsigned bits) {
    if (bitsIn(value.getType()) < bits)
      return b.create<arith::ExtUIOp>(integers(value, bits), value);
    if (bitsIn(value.getType()) > bits)
      return b.create<arith::TruncIOp>(integers(value, bits), value);
    return value;
  }

  tile::SortOp op;
  Expander &b;
  Type element;
  /// The bits of an element, and of the integers in which its rank is computed.
  unsigned width, work;
  bool stable, isSplit, asDoubles;
  unsigned signBits, tagBits = 0, keyBits;
};

RegisterLayout withAxisOf(const RegisterLayout &layout, unsigned axis, int64_t extent) {
  Coordinates extents(layout.shape.extents());
  extents[axis] = extent;
  return resized(layout, Shape(extents));
}

void padToPowerOfTwo(MutableArrayRef<Value> keys, SortKeys &format, unsigned axis, Expander &b) {
  RegisterLayout layout = tile::layoutOf(keys.front().getType());
  int64_t extent = layout.shape.extents()[axis];
  auto padded = int64_t(llvm::PowerOf2Ceil(extent));
  if (padded == extent)
    return;
  for (auto [key, padding] :
       llvm::zip(keys, format.padding(withAxisOf(layout, axis, padded - extent))))
    key = b.create<tile::ConcatOp>(b.tileType(key.getType(), withAxisOf(layout, axis, padded)),
                                   ValueRange{key, padding}, axis);
}

} // namespace

void rewrite(tile::SortOp op, Expander &b) {
  unsigned axis = op.getAxis();
  SortKeys format(op, b);
  SmallVector<Value> keys = format.encode();
  padToPowerOfTwo(keys, format, axis, b);

  RegisterLayout given = tile::layoutOf(keys.front().getType());
  int64_t kept = op.getValues().getType().getDimSize(axis);
  SortingNetwork network(given, axis, int64_t(llvm::PowerOf2Ceil(kept)));
  for (Value &key : keys)
    if (!llvm::is_sorted(network.order))
      key = b.create<tile::PermuteDigitsOp>(
          b.tileType(key.getType(), permutedDigits(given, axis, network.order)), key, axis,
          network.order);
  Coordinates origin(given.shape.rank());
  for (const SortingNetwork::Part &part : network.parts) {
    keys = b.moved(keys, part.layout);
    keys = b.create<tile::SortStepsOp>(ValueRange(keys).getTypes(), keys, axis, part.distances)
               .getResults();
    for (Value &key : keys)
      if (part.half)
        key = b.create<tile::ExtractOp>(b.tileType(key.getType(), *part.half), key, origin);
  }

  for (OpResult result : op->getResults()) {
    if (result.use_empty())
      continue;
    Value all = result == op.getValues() ? format.values(keys) : format.indices(keys);
    if (llvm::has_single_bit(uint64_t(kept))) {
      result.replaceAllUsesWith(b.converted(all, result.getType()));
      continue;
    }
    auto first = b.create<tile::ExtractOp>(result.getType(), all, origin);
    result.replaceAllUsesWith(first);
    Expander cutter(first);
    rewrite(first, cutter);
  }
  op.erase();
}

} // namespace tilewright::expand
