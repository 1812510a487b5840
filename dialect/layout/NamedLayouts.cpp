#include "dialect/layout/NamedLayouts.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tilewright {
namespace {

/// Hands out each dimension's binary digits, lowest first.
class DigitDealer {
public:
  explicit DigitDealer(const Shape &shape) : shape(shape), dealt(shape.rank()) {}

  /// Appends the digits of `dim` that count to `size`.
  void deal(Basis &to, int64_t dim, int64_t size) {
    for (unsigned i = 0; i < trailingZeros(size); ++i)
      to.push_back(shape.digit(dim, dealt[dim]++));
  }

  /// Appends all digits that are left.
  void dealRest(Basis &to, ArrayRef<int64_t> order) {
    for (int64_t dim : order)
      while (dealt[dim] < shape.bits(dim))
        deal(to, dim, 2);
  }

private:
  const Shape &shape;
  Coordinates dealt;
};

/// `mma.sync` numbers its warps along the row first; the four warps of a `wgmma` go down.
Coordinates mmaWarpOrder(int64_t version, unsigned rank) {
  Coordinates order = rowMajorOrder(rank);
  if (version == 3)
    std::swap(order[0], order[1]);
  return order;
}

} // namespace

RegisterLayout blockedLayout(const Shape &shape, ArrayRef<int64_t> registers,
                             ArrayRef<int64_t> lanes, ArrayRef<int64_t> warps,
                             ArrayRef<int64_t> order) {
  TILEWRIGHT_EXPECTS(
      llvm::all_equal({registers.size(), lanes.size(), warps.size(), size_t(shape.rank())}));
  TILEWRIGHT_EXPECTS(!llvm::errorToBool(checkOrder(order, shape.rank())));
  RegisterLayout layout{shape, {}, {}, {}};
  DigitDealer dealer(shape);
  for (int64_t dim : order) {
    dealer.deal(layout.registers, dim, registers[dim]);
    dealer.deal(layout.lanes, dim, lanes[dim]);
    dealer.deal(layout.warps, dim, warps[dim]);
  }
  TILEWRIGHT_EXPECTS(layout.lanes.size() == kLaneBits && layout.numWarps() <= kMaxWarps);
  dealer.dealRest(layout.registers, order);
  return layout;
}

RegisterLayout mmaLayout(const Shape &shape, int64_t version, ArrayRef<int64_t> warps,
                         int64_t columns) {
  TILEWRIGHT_EXPECTS(shape.rank() >= 2 && warps.size() == shape.rank());
  TILEWRIGHT_EXPECTS((version == 2 || version == 3) && columns > 0 && columns % 8 == 0);
  RegisterLayout layout{shape, {}, {}, {}};
  DigitDealer dealer(shape);
  unsigned m = shape.rank() - 2, n = shape.rank() - 1;
  dealer.deal(layout.registers, n, 2);
  dealer.deal(layout.lanes, n, 4);
  dealer.deal(layout.lanes, m, 8);
  dealer.deal(layout.registers, m, 2);
  dealer.deal(layout.registers, n, columns / 8);
  for (int64_t dim : mmaWarpOrder(version, shape.rank()))
    dealer.deal(layout.warps, dim, warps[dim]);
  dealer.dealRest(layout.registers, rowMajorOrder(shape.rank()));
  return layout;
}

RegisterLayout mmaOperandLayout(const Shape &shape, int64_t version, ArrayRef<int64_t> warps,
                                int64_t operand, int64_t kWidth) {
  TILEWRIGHT_EXPECTS(shape.rank() >= 2 && warps.size() == shape.rank());
  TILEWRIGHT_EXPECTS(operand == 0 || operand == 1);
  TILEWRIGHT_EXPECTS(version == 2 || (version == 3 && operand == 0));
  TILEWRIGHT_EXPECTS(llvm::isPowerOf2_64(kWidth));
  RegisterLayout layout{shape, {}, {}, {}};
  DigitDealer dealer(shape);
  Coordinates order = rowMajorOrder(shape.rank());
  if (operand == 1)
    std::swap(order[0], order[1]);
  int64_t k = order[0], outer = order[1];
  dealer.deal(layout.registers, k, kWidth);
  dealer.deal(layout.lanes, k, 4);
  dealer.deal(layout.lanes, outer, 8);
  if (operand == 0)
    dealer.deal(layout.registers, outer, 2);
  dealer.deal(layout.registers, k, 2);
  for (int64_t dim : mmaWarpOrder(version, shape.rank())) {
    if (dim == k) // These warps split the other operand, and all need the whole of K.
      layout.warps.append(trailingZeros(warps[dim]), 0);
    else
      dealer.deal(layout.warps, dim, warps[dim]);
  }
  dealer.dealRest(layout.registers, order);
  return layout;
}

RegisterLayout sliceLayout(const RegisterLayout &parent, unsigned dim) {
  TILEWRIGHT_EXPECTS(parent.shape.extents()[dim] == 1);
  Coordinates extents(parent.shape.extents());
  extents.erase(extents.begin() + dim);
  RegisterLayout layout{Shape(extents), parent.registers, parent.lanes, parent.warps};
  llvm::erase(layout.registers, 0);
  return layout;
}

Expected<RegisterLayout> linearLayout(const Shape &shape, ArrayRef<Coordinates> registers,
                                      ArrayRef<Coordinates> lanes, ArrayRef<Coordinates> warps) {
  TILEWRIGHT_EXPECTS(lanes.size() == kLaneBits && warps.size() <= trailingZeros(kMaxWarps));
  RegisterLayout layout{shape, {}, {}, {}};
  Coordinates covered(shape.rank()), order;
  auto read = [&](ArrayRef<Coordinates> bases, Basis &to) {
    for (const Coordinates &basis : bases) {
      for (unsigned dim = 0; dim < shape.rank(); ++dim) {
        covered[dim] = std::max<int64_t>(covered[dim], llvm::bit_width(uint64_t(basis[dim])));
        if (basis[dim] && &to == &layout.registers && !llvm::is_contained(order, dim))
          order.push_back(dim);
      }
      Bits index = shape.indexOf(basis);
      bool cutOff = !index && llvm::any_of(basis, [](int64_t value) { return value != 0; });
      if (!cutOff || &to != &layout.registers)
        to.push_back(index);
    }
  };
  read(registers, layout.registers);
  read(lanes, layout.lanes);
  read(warps, layout.warps);

  for (int64_t dim : rowMajorOrder(shape.rank()))
    if (!llvm::is_contained(order, dim))
      order.push_back(dim);
  for (int64_t dim : order)
    for (unsigned position = covered[dim]; position < shape.bits(dim); ++position)
      layout.registers.push_back(shape.digit(dim, position));

  Span held(join(layout.registers, layout.threads()));
  for (Bits index : unitVectors(shape.indexBits()))
    if (!held.contains(index))
      return formatError("no thread holds element {0} of the {1} tile; add a basis that reaches it",
                         listText(shape.coordinatesOf(index)), shapeText(shape.extents()));
  return layout;
}

SharedLayout swizzledLayout(const Shape &shape, int64_t vector, int64_t perPhase, int64_t maxPhase,
                            ArrayRef<int64_t> order) {
  TILEWRIGHT_EXPECTS(llvm::all_of(std::array{vector, perPhase, maxPhase}, llvm::isPowerOf2_64));
  SharedLayout layout = plainSharedLayout(shape, order);
  if (shape.rank() == 1)
    return layout;
  for (SharedLayout::Digit &digit : layout.digits) {
    int64_t phase = shape.coordinatesOf(digit.index)[order[1]] / perPhase % maxPhase;
    if (phase)
      digit.index ^= shape.digit(order[0], trailingZeros(vector * phase));
  }
  return layout;
}

Expected<SharedLayout> mmaSharedLayout(const Shape &shape, int64_t swizzleBytes,
                                       int64_t elementBits, bool transposed) {
  TILEWRIGHT_EXPECTS(llvm::is_contained({0, 32, 64, 128}, swizzleBytes));
  TILEWRIGHT_EXPECTS(llvm::is_contained({8, 16, 32, 64}, elementBits));
  constexpr unsigned kBoxBits = 8; // A side of a TMA box has at most 256 elements.
  Coordinates order = rowMajorOrder(shape.rank());
  if (transposed && swizzleBytes)
    std::rotate(order.begin(), order.end() - 1, order.end());
  int64_t inner = order[0], rowElements = swizzleBytes * 8 / elementBits;
  if (swizzleBytes && shape.extents()[inner] % rowElements)
    return formatError(
        "a {0}-byte swizzle needs a multiple of {1} elements along dimension {2}, but "
        "the {3} tile has {4}; use a narrower swizzle",
        swizzleBytes, rowElements, inner, shapeText(shape.extents()), shape.extents()[inner]);

  SharedLayout layout{shape, {}};
  SmallVector<SmallVector<SharedLayout::Digit>> outsideBox(shape.rank());
  for (int64_t dim : order) {
    bool swizzled = swizzleBytes && dim == inner;
    unsigned inBox = swizzled ? trailingZeros(rowElements) : kBoxBits;
    for (unsigned position = 0; position < shape.bits(dim); ++position) {
      SharedLayout::Digit digit{shape.digit(dim, position)};
      position < inBox ? layout.digits.push_back(digit) : outsideBox[dim].push_back(digit);
    }
    if (shape.odd(dim) > 1) {
      SharedLayout::Digit digit{0, int(dim)};
      bool fits = !swizzled && shape.extents()[dim] <= bit(kBoxBits);
      fits ? layout.digits.push_back(digit) : outsideBox[dim].push_back(digit);
    }
  }
  size_t boxDigits = layout.digits.size();
  for (const auto &digits : outsideBox)
    layout.digits.append(digits.begin(), digits.end());
  if (!swizzleBytes)
    return layout;

  // The hardware XORs address bits 7 and up into bits 4 and up.
  unsigned rowBits = trailingZeros(rowElements), elementShift = trailingZeros(elementBits / 8);
  auto isOdd = [](SharedLayout::Digit digit) { return digit.oddOf >= 0; };
  if (boxDigits < rowBits + 3 || llvm::any_of(ArrayRef(layout.digits).slice(rowBits, 3), isOdd))
    return formatError(
        "a {0}-byte swizzle needs a multiple of 8 rows, which the {1} tile lacks; pad "
        "it, or use no swizzle",
        swizzleBytes, shapeText(shape.extents()));
  for (unsigned i = 0; i < trailingZeros(swizzleBytes / 16); ++i)
    layout.digits[7 + i - elementShift].index ^= layout.digits[4 + i - elementShift].index;
  return layout;
}

} // namespace tilewright
