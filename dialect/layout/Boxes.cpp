#include "dialect/layout/Boxes.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tilewright {

constexpr int64_t kLongestBoxSide = 256, kBoxAlignment = 128, kMostBoxes = 256;

/// The layout that a hardware swizzle turns into `layout`, if that one has no XOR left.
static std::optional<SharedLayout> withoutSwizzle(SharedLayout layout, int64_t swizzleBytes,
                                                  unsigned elementBytes) {
  // The hardware XORs address bits 7 and up into bits 4 and up.
  unsigned count = swizzleBytes ? trailingZeros(swizzleBytes / 16) : 0,
           shift = trailingZeros(elementBytes);
  auto isOdd = [](SharedLayout::Digit digit) { return digit.oddOf >= 0; };
  if (count && (layout.digits.size() < 7 + count - shift ||
                llvm::any_of(ArrayRef(layout.digits).take_front(7 + count - shift), isOdd)))
    return std::nullopt;
  for (unsigned i = 0; i < count; ++i)
    layout.digits[7 + i - shift].index ^= layout.digits[4 + i - shift].index;
  return layout.swizzlePeriod() == 1 ? std::optional(layout) : std::nullopt;
}

/// Takes from the front of `digits` those that count along `dim`. Gives the elements they span.
static int64_t takeRun(ArrayRef<SharedLayout::Digit> &digits, const Shape &shape, unsigned dim) {
  unsigned taken = 0;
  for (; taken < shape.bits(dim) && !digits.empty() && digits[0].index == shape.digit(dim, taken);
       ++taken)
    digits = digits.drop_front();
  if (taken < shape.bits(dim) || digits.empty() || digits[0].oddOf != int(dim))
    return bit(taken);
  digits = digits.drop_front();
  return shape.extents()[dim];
}

/// The largest box that an unswizzled layout holds densely. `row` is the length that a swizzle
/// demands of its first side, or 0.
static Boxes largestBox(const SharedLayout &plain, ArrayRef<int64_t> extents, int64_t row,
                        unsigned elementBytes) {
  const Shape &shape = plain.shape;
  Boxes boxes{{}, Coordinates(shape.rank(), 1), row * elementBytes, {}};
  int64_t bytes = elementBytes;
  for (ArrayRef<SharedLayout::Digit> digits = plain.digits; !digits.empty();) {
    unsigned dim = 0;
    while (digits[0].oddOf != int(dim) && !(digits[0].index & shape.mask(dim)))
      ++dim;
    if (llvm::is_contained(boxes.order, dim))
      break;
    int64_t run = takeRun(digits, shape, dim);
    // A box must not cross the end of a run, wherever the slice lies.
    int64_t span = run == shape.extents()[dim] ? extents[dim] : std::gcd(run, extents[dim]);
    int64_t side = std::min(span, boxes.order.empty() && row ? row : kLongestBoxSide);
    while (side > 1 && side < span && (span % side || (side * bytes % kBoxAlignment && !row)))
      --side;
    boxes.order.push_back(dim);
    boxes.extents[dim] = side;
    bytes *= side;
    if (side != run || run == 1)
      break;
  }
  for (int64_t dim : rowMajorOrder(shape.rank()))
    if (!llvm::is_contained(boxes.order, dim))
      boxes.order.push_back(dim);
  return boxes;
}

static Expected<Boxes> coverWith(Boxes boxes, const SharedLayout &plain, ArrayRef<int64_t> extents,
                                 unsigned elementBytes) {
  int64_t rowBytes = boxes.extents[boxes.order[0]] * elementBytes;
  if (boxes.swizzleBytes && rowBytes != boxes.swizzleBytes)
    return formatError(
        "TMA moves whole rows of a {0}-byte swizzle, but this {1} buffer has {2} bytes "
        "in a row; take a wider slice, or use a narrower swizzle",
        boxes.swizzleBytes, shapeText(extents), rowBytes);
  // A row that is too long for one box is cut where the next may start.
  int64_t length = extents[boxes.order[0]];
  bool isUneven = length > kLongestBoxSide && length * elementBytes % kBoxAlignment;
  auto uneven = [&] {
    return formatError(
        "TMA moves at most {0} elements of a row at once, to a multiple of {1} bytes, "
        "and this {2} buffer cannot be cut so; pad its dimension {3} to a multiple of "
        "{4} elements",
        kLongestBoxSide, kBoxAlignment, shapeText(extents), boxes.order[0],
        kBoxAlignment / elementBytes);
  };
  if (rowBytes % 16 && isUneven)
    return uneven();
  if (rowBytes % 16)
    return formatError(
        "TMA moves rows of a multiple of 16 bytes, but this {0} buffer gives it rows of "
        "{1}; pad its dimension {2} to a multiple of {3} elements",
        shapeText(extents), rowBytes, boxes.order[0], 16 / elementBytes);
  int64_t count = Shape(extents).elements() / Shape(boxes.extents).elements();
  if (count > kMostBoxes)
    return formatError(
        "TMA would need {0} boxes of {1} for this {2} buffer; use an mma_shared layout, "
        "which needs few",
        count, shapeText(boxes.extents), shapeText(extents));
  Expected<AddressMap> map = plain.addresses().slice(extents);
  if (!map)
    return map.takeError();
  int64_t step = map->granule * elementBytes;
  for (int64_t number = 0; number < count; ++number) {
    Coordinates origin(extents.size());
    int64_t rest = number;
    for (int64_t dim : boxes.order) {
      int64_t across = extents[dim] / boxes.extents[dim];
      origin[dim] = rest % across * boxes.extents[dim];
      rest /= across;
    }
    boxes.all.push_back({origin, map->addressOf(origin) * elementBytes});
    step = std::gcd(step, boxes.all.back().offset);
  }
  if (step % kBoxAlignment && isUneven)
    return uneven();
  if (step % kBoxAlignment)
    return formatError(
        "TMA needs each box to start at a multiple of {0} bytes, but the {1} boxes of "
        "this {2} buffer may lie {3} bytes apart; use slots in place of slices, or "
        "larger rows",
        kBoxAlignment, shapeText(boxes.extents), shapeText(extents), step);
  return boxes;
}

Expected<Boxes> planBoxes(const SharedLayout &whole, ArrayRef<int64_t> extents,
                          unsigned elementBytes) {
  TILEWRIGHT_EXPECTS(llvm::all_of_zip(extents, whole.shape.extents(), std::less_equal<>()));
  TILEWRIGHT_EXPECTS(llvm::has_single_bit(elementBytes) && elementBytes <= 16);
  for (int64_t swizzleBytes : {0, 32, 64, 128})
    if (std::optional<SharedLayout> plain = withoutSwizzle(whole, swizzleBytes, elementBytes))
      return coverWith(largestBox(*plain, extents, swizzleBytes / elementBytes, elementBytes),
                       *plain, extents, elementBytes);
  return formatError(
      "TMA cannot produce the swizzle of this {0} buffer; give it an mma_shared layout, "
      "or copy with cp.async",
      shapeText(extents));
}

} // namespace tilewright
