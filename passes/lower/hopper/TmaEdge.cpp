// What a TMA store cannot do, and threads store one element at a time. The hardware writes whole
// units of 16 bytes, so it must stop at the last whole unit of a row. Nor can it clip a tile's
// start.
#include "passes/lower/hopper/Tma.h"
#include "passes/lower/tile/Transfer.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::lower {

using hopper::Reduction;

/// PTX that stores or reduces `$1` to the address `$0`, as TMA would.
static std::string edgeInstruction(Type element, std::optional<Reduction> reduce, bool isSigned) {
  std::string bits = std::to_string(8 * tile::elementBytes(element));
  if (!reduce)
    return "st.global.b" + bits + " [$0], $1;";
  std::string kind = stringifyEnum(*reduce).str(), type = llvm::formatv("{0}", element);
  if (isa<IntegerType>(element))
    type = (*reduce >= Reduction::And ? "b" : isSigned ? "s" : "u") + bits;
  if (bits != "16" || reduce == Reduction::Add)
    return "red.global." + kind + (bits == "16" ? ".noftz." : ".") + type + " [$0], $1;";
  // No instruction takes the least or the greatest of a single half.
  return "{ .reg .b16 seen, old, best; .reg .pred lost; ld.relaxed.gpu.global.b16 seen, [$0]; "
         "AGAIN: mov.b16 old, seen; " +
         kind + "." + type +
         " best, old, $1; atom.global.cas.b16 seen, [$0], old, best; "
         "setp.ne.b16 lost, seen, old; @lost bra AGAIN; }";
}

/// The pointer to the element of a buffer at coordinates known only at run time.
static Value pointerToElement(Lowering &b, TypedValue<tile::SharedType> buffer,
                              ArrayRef<Value> at) {
  AddressMap map = buffer.getType().getAddresses();
  Value bits = b.buffer(buffer).swizzleXor, sum = b.i32(0);
  for (auto [dim, coordinate] : llvm::enumerate(at)) {
    unsigned digits = map.shape.bits(dim);
    bits = b.binary<arith::XOrIOp>(
        bits, b.linearMap(ArrayRef(map.columns).slice(map.shape.shift(dim), digits), coordinate));
    sum = b.binary<arith::AddIOp>(
        sum,
        b.binary<arith::MulIOp>(b.binary<arith::ShRUIOp>(coordinate, digits), map.oddStrides[dim]));
  }
  sum = b.binary<arith::AddIOp>(sum, spreadBits(b, bits, reach(map.columns), map.strides));
  sum = b.binary<arith::MulIOp>(sum, tile::elementBytes(buffer.getType().getElementType()));
  return b.sharedPointer(b.binary<arith::AddIOp>(sum, b.buffer(buffer).offset));
}

/// Stores the buffer's element at `at`, to `distance` elements past `start`.
template <typename Op>
static void storeOneElement(Op op, bool isSigned, ArrayRef<Value> at, Value start, Value distance,
                            Lowering &b) {
  Type element = op.getBuffer().getType().getElementType();
  unsigned size = tile::elementBytes(element);
  Value data = b.create<LLVM::LoadOp>(b.getIntegerType(8 * size),
                                      pointerToElement(b, op.getBuffer(), at), size);
  b.ptx({edgeInstruction(element, op.getReduce(), isSigned),
         {},
         {b.advance(b.scalar(start), b.binary<arith::MulIOp>(distance, size)),
          size == 1 ? b.resize(data, b.getI16Type()) : data}});
}

/// Stores the buffer's element at `at`, if the tensor has it.
static void storeEdgeElement(hopper::TmaStoreOp op, Lowering &b, ArrayRef<Value> at) {
  Type i64 = b.getI64Type();
  size_t leading = op.getCoordinates().size() - at.size();
  Value inside, distance = b.zero(i64);
  for (auto [dim, start] : llvm::enumerate(op.getCoordinates())) {
    Value position = b.resize(b.scalar(start), i64, /*isSigned=*/true);
    if (dim >= leading)
      position = b.binary<arith::AddIOp>(position, b.resize(at[dim - leading], i64));
    inside = b.both(inside,
                    b.compare(arith::CmpIPredicate::ult, position, b.scalar(op.getExtents()[dim])));
    distance = b.binary<arith::AddIOp>(
        distance, b.binary<arith::MulIOp>(position, b.scalar(op.getStrides()[dim])));
  }
  b.when(inside, [&] {
    storeOneElement(op, op.getDescriptor().getType().getIsSigned(), at, op.getEdge(), distance, b);
  });
}

void storeEdge(hopper::TmaStoreOp op, unsigned innerDim, Lowering &b) {
  ArrayRef<int64_t> shape = op.getBuffer().getType().getShape();
  int64_t unit = 16 / tile::elementBytes(op.getBuffer().getType().getElementType());
  size_t inner = op.getCoordinates().size() - shape.size() + innerDim;
  Value length = b.scalar(op.getExtents()[inner]), whole = b.binary<arith::AndIOp>(length, -unit);
  Value first = b.binary<arith::SubIOp>(
      whole, b.resize(b.scalar(op.getCoordinates()[inner]), b.getI64Type(), /*isSigned=*/true));
  Value isInTile =
      b.compare(arith::CmpIPredicate::ult, first, b.integer(shape[innerDim], b.getI64Type()));
  b.when(b.both(isInTile, b.compare(arith::CmpIPredicate::ne, whole, length)), [&] {
    int64_t rows = Shape(shape).elements() / shape[innerDim];
    auto loop = b.create<scf::ForOp>(b.thread(), b.i32(rows * unit),
                                     b.i32(b.scope().getScopeWarps() * kWarpSize));
    loop.getBody()->clear();
    Emitter::Nested nested(b, loop.getBody());
    SmallVector<Value> at(shape.size());
    at[innerDim] = b.binary<arith::AddIOp>(
        b.resize(first, b.getI32Type()), b.binary<arith::AndIOp>(loop.getInductionVar(), unit - 1));
    Value row = b.binary<arith::DivUIOp>(loop.getInductionVar(), unit);
    for (auto [dim, extent] : llvm::enumerate(shape)) {
      if (dim == innerDim)
        continue;
      at[dim] = b.binary<arith::RemUIOp>(row, extent);
      row = b.binary<arith::DivUIOp>(row, extent);
    }
    storeEdgeElement(op, b, at);
    b.create<scf::YieldOp>();
  });
}

/// The lanes take the elements in turn, along the buffer's fastest dimension first.
static void storePartByLanes(hopper::StorePartOp op, Lowering &b) {
  SmallVector<Value> widths;
  Value count = b.i32(1);
  for (auto [begin, end] : llvm::zip(op.getBegins(), op.getEnds())) {
    widths.push_back(b.binary<arith::SubIOp>(b.scalar(end), b.scalar(begin)));
    count = b.binary<arith::MulIOp>(count, widths.back());
  }
  auto order = llvm::to_vector(llvm::reverse(llvm::seq(widths.size())));
  std::stable_partition(order.begin(), order.end(),
                        [&](size_t dim) { return isConstantIntValue(op.getStrides()[dim], 1); });
  auto loop = b.create<scf::ForOp>(b.thread(), count, b.i32(kWarpSize));
  loop.getBody()->clear();
  Emitter::Nested nested(b, loop.getBody());
  SmallVector<Value> at(widths.size());
  Value rest = loop.getInductionVar(), distance = b.zero(b.getI64Type());
  for (size_t dim : order) {
    Value within = dim == order.back() ? rest : b.binary<arith::RemUIOp>(rest, widths[dim]);
    rest = b.binary<arith::DivUIOp>(rest, widths[dim]);
    at[dim] = b.binary<arith::AddIOp>(within, b.scalar(op.getBegins()[dim]));
    distance =
        b.binary<arith::AddIOp>(distance, b.binary<arith::MulIOp>(b.resize(at[dim], b.getI64Type()),
                                                                  b.scalar(op.getStrides()[dim])));
  }
  storeOneElement(op, op.getIsSigned(), at, op.getAddress(), distance, b);
  b.create<scf::YieldOp>();
}

LogicalResult lowerStorePart(hopper::StorePartOp op, Lowering &b) {
  Value hasElements = b.boolean(true);
  for (auto [begin, end] : llvm::zip(op.getBegins(), op.getEnds()))
    hasElements = b.binary<arith::AndIOp>(
        hasElements, b.compare(arith::CmpIPredicate::slt, b.scalar(begin), b.scalar(end)));
  if (hasElements != b.boolean(false))
    b.when(hasElements, [&] {
      // To all that comes before and after, this is the leader's own work, by the async proxy.
      byFirstWarp(b, [&] {
        b.warpBarrier();
        storePartByLanes(op, b);
        b.ptx({"fence.proxy.async.global;"});
        b.warpBarrier();
      });
    });
  return b.target.require(op, 90, "TMA");
}

} // namespace tilewright::lower
