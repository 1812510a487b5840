#include "dialect/layout/compute/Wgmma.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tilewright {
namespace {

/// One instruction covers 64 rows, at most 256 columns, and 32 bytes of K.
constexpr int64_t kWgmmaRows = 64, kWgmmaColumns = 256, kWgmmaDepthBytes = 32;

/// The hardware reads *core matrices* of 8 rows of 16 bytes.
constexpr int64_t kCoreRows = 8, kCoreBytes = 16;

/// A buffer's addresses before the hardware's XOR. Each digit then adds a stride of its own, so the
/// address of an element is the sum of one term for each dimension.
class UnswizzledBuffer {
public:
  /// Nothing if the buffer does not have this swizzle.
  static std::optional<UnswizzledBuffer> of(AddressMap map, int64_t swizzle, unsigned size) {
    if (swizzle) {
      unsigned shift = trailingZeros(size), periodBits = trailingZeros(kCoreRows * swizzle) - shift;
      auto isWhole = [&](int64_t stride) { return stride % bit(periodBits) == 0; };
      if (map.strides.size() < periodBits || map.strides[periodBits - 1] != bit(periodBits - 1) ||
          !isWhole(map.granule) || map.swizzleXorBits >> (trailingZeros(swizzle) - shift))
        return std::nullopt;
      for (Bits &column : map.columns)
        column ^= (column >> (7 - shift) & Bits(swizzle / kCoreBytes - 1)) << (4 - shift);
    }
    Bits reached = reach(map.columns);
    if (size_t(llvm::popcount(reached)) != map.columns.size() || (reached & map.swizzleXorBits) ||
        !llvm::all_of(map.columns, llvm::has_single_bit<Bits>) || map.granule * size % kCoreBytes)
      return std::nullopt;
    return UnswizzledBuffer(std::move(map), size);
  }

  /// The bytes that `position` along `dim` adds.
  int64_t at(unsigned dim, int64_t position) const {
    Coordinates coordinates(2);
    coordinates[dim] = position;
    return map.addressOf(coordinates) * size;
  }

private:
  UnswizzledBuffer(AddressMap map, unsigned size) : map(std::move(map)), size(size) {}

  AddressMap map;
  unsigned size;
};

/// How a descriptor counts along one dimension: `run` positions lie `step` bytes apart, and the
/// runs lie a distance apart that the descriptor gives.
struct Walk {
  int64_t run, step;

  /// That distance, if every block of `length` positions along `dim` is laid out so.
  std::optional<int64_t> fit(const UnswizzledBuffer &buffer, unsigned dim, int64_t extent,
                             int64_t length) const {
    int64_t distance = length > run ? buffer.at(dim, run) : 0;
    for (int64_t first = 0; first < extent; first += length) {
      int64_t start = buffer.at(dim, first);
      for (int64_t i = 0; i < length; ++i)
        if (buffer.at(dim, first + i) != start + i / run * distance + i % run * step)
          return std::nullopt;
    }
    return distance % kCoreBytes ? std::nullopt : std::optional(distance);
  }
};

struct BufferOperand {
  UnswizzledBuffer buffer;
  MatrixDescriptor descriptor;
};

/// The descriptor for blocks of `length` positions along `outer`, which is M or N.
std::optional<BufferOperand> fitDescriptor(const AddressMap &map, unsigned outer, int64_t length,
                                           const RegisterLayout &accumulator, unsigned size) {
  ArrayRef<int64_t> extents = map.shape.extents();
  for (int64_t swizzle : {128, 64, 32, 0}) {
    std::optional<UnswizzledBuffer> buffer = UnswizzledBuffer::of(map, swizzle, size);
    if (!buffer)
      continue;
    bool transposed = buffer->at(outer, 1) == size;
    if (transposed && size != 2)
      continue;
    int64_t row = swizzle ? swizzle : kCoreBytes;
    Walk across{kCoreRows, row}, along{row / size, size};
    auto outerDistance = (transposed ? along : across).fit(*buffer, outer, extents[outer], length);
    auto depthDistance = (transposed ? across : along)
                             .fit(*buffer, 1 - outer, extents[1 - outer], kWgmmaDepthBytes / size);
    if (!outerDistance || !depthDistance)
      continue;
    MatrixDescriptor descriptor{swizzle, transposed, *depthDistance, *outerDistance, {}};
    if (transposed && swizzle)
      std::swap(descriptor.leading, descriptor.stride);
    for (Bits warp : ArrayRef(accumulator.warps).drop_front(2))
      descriptor.warpgroupSteps.push_back(
          buffer->at(outer, accumulator.shape.coordinatesOf(warp)[outer]));
    return BufferOperand{*buffer, descriptor};
  }
  return std::nullopt;
}

Error unreadableBuffer(const char *name, const AddressMap &map, unsigned depthDim, unsigned size) {
  Coordinates next(2);
  next[depthDim] = 1;
  if (size != 2 && map.addressOf(next) != 1)
    return formatError("{0} is not contiguous along K, which only 16-bit operands may be; store it "
                       "with K innermost, and pass the transposed view if need be",
                       name);
  if (int64_t row = map.shape.extents()[1 - depthDim] * size; map.addressOf(next) != 1 && row % 32)
    return formatError(
        "{0} has rows of {1} bytes, which no swizzle divides; store it with K innermost "
        "and pass the transposed view, or pad the rows to a multiple of 32 bytes",
        name, row);
  return formatError(
      "no descriptor can describe the {1} buffer {0}; give it the mma_shared layout with "
      "a swizzle of 32, 64 or 128 bytes, and slice it at multiples of 8 rows",
      name, shapeText(map.shape.extents()));
}

/// The lanes and the first two warp bits of a fragment with `width` neighbours along a row.
Basis fragmentThreads(const Shape &shape, int64_t width) {
  return {shape.digit(1, trailingZeros(width)),
          shape.digit(1, trailingZeros(width) + 1),
          shape.digit(0, 0),
          shape.digit(0, 1),
          shape.digit(0, 2),
          shape.digit(0, 4),
          shape.digit(0, 5)};
}

/// Checks that the warpgroups split `layout` into whole blocks, and that the threads of each hold
/// these as the hardware does.
Error checkAccumulator(const RegisterLayout &layout) {
  const Shape &shape = layout.shape;
  Basis threads = layout.threads(), wanted = fragmentThreads(shape, 2);
  Bits inFragment = reach(wanted) | shape.digit(0, 3) | shape.digit(1, 0);
  Bits split = reach(ArrayRef(threads).drop_front(wanted.size()));
  if (ArrayRef(threads).take_front(wanted.size()) != ArrayRef(wanted) || (split & inFragment) ||
      (reach(layout.registers) & reach(threads)) ||
      size_t(llvm::popcount(reach(layout.registers))) != layout.registers.size())
    return formatError(
        "the accumulator's layout is none that the tensor cores write; use an MMA layout "
        "of version 3, with 4 warps down each block of 64 rows");
  return Error::success();
}

} // namespace

uint64_t MatrixDescriptor::encode() const {
  TILEWRIGHT_EXPECTS(llvm::is_contained({0, 32, 64, 128}, swizzle));
  TILEWRIGHT_EXPECTS(leading % kCoreBytes == 0 && stride % kCoreBytes == 0);
  uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return uint64_t(leading >> 4) << 16 | uint64_t(stride >> 4) << 32 | mode << 62;
}

RegisterLayout wgmmaOperandLayout(const Shape &shape, const RegisterLayout &accumulator,
                                  unsigned elementBytes) {
  TILEWRIGHT_EXPECTS(shape.extents()[0] == accumulator.shape.extents()[0]);
  TILEWRIGHT_EXPECTS(shape.rank() == 2 && 4 % elementBytes == 0);
  TILEWRIGHT_EXPECTS(accumulator.numWarps() >= kWarpgroupWarps);
  Basis threads = fragmentThreads(shape, 4 / elementBytes);
  for (Bits warp : ArrayRef(accumulator.warps).drop_front(2))
    threads.push_back(shape.indexOf({accumulator.shape.coordinatesOf(warp)[0], 0}));
  Span held(threads);
  return {shape, extend(held, unitVectors(shape.indexBits())),
          Basis(ArrayRef(threads).take_front(kLaneBits)),
          Basis(ArrayRef(threads).drop_front(kLaneBits))};
}

/// The registers of the A fragment at (`row`, `depth`), by word and then by element.
static SmallVector<unsigned, 0> operandRegisters(const RegisterLayout &layout, int64_t row,
                                                 int64_t depth, int64_t width) {
  SmallVector<unsigned, 0> registers;
  for (int64_t word = 0; word < 4; ++word)
    for (int64_t i = 0; i < width; ++i)
      registers.push_back(
          layout.registerOf({row + word % 2 * 8, depth + word / 2 * 4 * width + i}).value_or(0));
  return registers;
}

/// The widest instruction whose columns lie in one warpgroup, and which can read B.
static std::optional<BufferOperand> chooseWidth(const WgmmaOperands &operands, int64_t &n) {
  const RegisterLayout &accumulator = operands.accumulator;
  int64_t owned = accumulator.shape.extents()[1];
  if (Bits split = reach(accumulator.warps) & accumulator.shape.mask(1))
    owned = split & -split;
  for (n = std::min(owned, kWgmmaColumns); n > 0; n -= 8) {
    if (owned % n || (operands.isInteger && n > 32 && n % 16))
      continue;
    if (auto b = fitDescriptor(operands.b, 1, n, accumulator, operands.elementBytes))
      return b;
  }
  return std::nullopt;
}

Expected<WgmmaPlan> planWgmma(const WgmmaOperands &operands) {
  TILEWRIGHT_EXPECTS(operands.aTile.has_value() != operands.aBuffer.has_value());
  const RegisterLayout &accumulator = operands.accumulator;
  unsigned size = operands.elementBytes;
  TILEWRIGHT_EXPECTS(accumulator.shape.rank() == 2 && accumulator.numWarps() >= kWarpgroupWarps);
  TILEWRIGHT_EXPECTS(accumulator.shape.extents()[0] % kWgmmaRows == 0 &&
                     accumulator.shape.extents()[1] % 8 == 0);
  TILEWRIGHT_EXPECTS(4 % size == 0 && operands.b.shape.extents()[0] * size % kWgmmaDepthBytes == 0);
  if (Error error = checkAccumulator(accumulator))
    return error;
  // A plan grows with the tile, whose size is checked later. Odd extents leave some registers
  // unused.
  if (accumulator.registers.size() > llvm::Log2_64(kMaxElementsInThread) + 1)
    return formatError(
        "the accumulator has over {0} elements in each thread; use a smaller tile, or "
        "more warps",
        kMaxElementsInThread);

  WgmmaPlan plan;
  plan.k = kWgmmaDepthBytes / size;
  std::optional<BufferOperand> a, b = chooseWidth(operands, plan.n);
  if (!b)
    return unreadableBuffer("B", operands.b, 0, size);
  plan.b = b->descriptor;
  if (operands.aBuffer) {
    a = fitDescriptor(*operands.aBuffer, 0, kWgmmaRows, accumulator, size);
    if (!a)
      return unreadableBuffer("A", *operands.aBuffer, 1, size);
    plan.a = a->descriptor;
  } else if (RegisterLayout wanted = wgmmaOperandLayout(operands.aTile->shape, accumulator, size);
             operands.aTile->threads() != wanted.threads() ||
             !Span(operands.aTile->registers).containsAll(wanted.registers)) {
    return formatError(
        "the tile A does not lie as the tensor cores read it; convert it to operand 0 "
        "of the accumulator's layout, with a kWidth of {0}",
        4 / size);
  }

  // K is outermost, so that instructions which follow each other write different registers.
  ArrayRef<int64_t> extents = accumulator.shape.extents();
  for (int64_t depth = 0; depth < operands.b.shape.extents()[0]; depth += plan.k)
    for (int64_t row = 0; row < extents[0]; row += kWgmmaRows)
      for (int64_t column = 0; column < extents[1]; column += plan.n) {
        if (!accumulator.registerOf({row, column}))
          continue;
        WgmmaInstruction &instruction = plan.instructions.emplace_back();
        for (int64_t i = 0; i < plan.n / 2; ++i)
          instruction.accumulator.push_back(
              accumulator.registerOf({row + i / 2 % 2 * 8, column + i / 4 * 8 + i % 2})
                  .value_or(0));
        if (a)
          instruction.aStart = a->buffer.at(0, row) + a->buffer.at(1, depth);
        else
          instruction.a = operandRegisters(*operands.aTile, row, depth, 4 / size);
        instruction.bStart = b->buffer.at(0, depth) + b->buffer.at(1, column);
        instruction.isFirst = depth == 0;
      }
  return plan;
}

} // namespace tilewright
