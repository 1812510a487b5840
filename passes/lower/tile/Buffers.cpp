// Shared buffers: their views, loads and stores.
#include "passes/analysis/Placement.h"
#include "passes/lower/tile/Transfer.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::lower {

static LogicalResult lowerAlloc(tile::SharedAllocOp op, Lowering &b) {
  std::optional<int64_t> offset = placementOf(op);
  if (!offset)
    return op.emitOpError() << "has no address; run -tile-allocate-shared first";
  b.define(op, Buffer{b.ownOffset(op, *offset), b.i32(0)});
  SmallVector<StringRef> parts = partsOf(op);
  int64_t bytes = op.getType().getBytes() / int64_t(parts.size());
  for (auto [i, part] : llvm::enumerate(parts))
    b.remark(op, "buffer",
             llvm::json::Object{{"offset", *offset + int64_t(i) * bytes},
                                {"bytes", bytes},
                                {"owner", part.str()}});
  return success();
}

static LogicalResult lowerIndex(tile::SharedIndexOp op, Lowering &b) {
  tile::SharedType array = op.getSource().getType();
  Value index = b.scalar(op.getIndex());
  // A verifier would refuse code that folding has merely left unreachable.
  if (std::optional<int64_t> slot = getConstantIntValue(index);
      slot && (*slot < 0 || *slot >= array.getSlots()))
    return op.emitOpError() << "takes slot " << *slot << " of " << array.getSlots()
                            << "; choose 0 to " << array.getSlots() - 1;
  Value distance = b.binary<arith::MulIOp>(index, array.getSlotBytes());
  b.define(op,
           Buffer{b.binary<arith::AddIOp>(b.buffer(op.getSource()).offset, distance), b.i32(0)});
  return success();
}

static LogicalResult lowerSlice(tile::SharedSliceOp op, Lowering &b) {
  AddressMap source = op.getSource().getType().getAddresses();
  Bits xored = op.getType().getAddresses().swizzleXorBits;
  Buffer buffer = b.buffer(op.getSource());
  Value bits = buffer.swizzleXor, distance = b.i32(0);
  for (auto [dim, position] : llvm::enumerate(op.getOffsets())) {
    unsigned digits = source.shape.bits(dim);
    Value offset = b.scalar(position);
    ArrayRef<Bits> columns = ArrayRef(source.columns).slice(source.shape.shift(dim), digits);
    bits = b.binary<arith::XOrIOp>(bits, b.linearMap(columns, offset));
    Value odd = b.binary<arith::ShRUIOp>(offset, digits);
    distance =
        b.binary<arith::AddIOp>(distance, b.binary<arith::MulIOp>(odd, source.oddStrides[dim]));
  }
  // Bits that the slice's own elements set too stay in the XOR. The others just move its start.
  Bits added = reach(source.columns) & ~xored;
  distance = b.binary<arith::AddIOp>(
      distance, spreadBits(b, b.binary<arith::AndIOp>(bits, added), added, source.strides));
  distance = b.binary<arith::MulIOp>(distance, tile::elementBytes(op.getType().getElementType()));
  b.define(op, Buffer{b.binary<arith::AddIOp>(buffer.offset, distance),
                      b.binary<arith::AndIOp>(bits, xored)});
  return success();
}

template <typename Op>
static LogicalResult lowerSameAddress(Op op, Lowering &b) {
  b.define(op, b.buffer(op.getSource()));
  return success();
}

/// Moves `bytes`, the whole of a tile of `type`, to or from `buffer`.
static void transfer(Operation *op, Lowering &b, Value buffer, Type type,
                     MutableArrayRef<Byte> bytes, bool isStore) {
  unsigned size = tile::elementBytes(type);
  RegisterLayout layout = tile::layoutOf(type);
  AddressMap map = inBytes(cast<tile::SharedType>(buffer.getType()).getAddresses(), size);
  SharedAccess access =
      planAccess(layout, map, size, isStore, !isStore || b.target.capability >= 90);
  SharedAddresses addresses(b, b.buffer(buffer), map, size, access.threadAddress);
  unsigned repeats = layout.shape.repeats(), perRepeat = bytes.size() / repeats;
  b.when(b.threadLacks(access.idleThreads), [&] {
    for (unsigned repeat = 0; repeat < repeats; ++repeat)
      for (Bits step = 0; step < bit(access.steps.size()); ++step) {
        Value pointer =
            addresses.pointer(image(access.stepAddress, step), map.addressOfRepeat(repeat));
        MutableArrayRef<Byte> own = bytes.slice(size_t(repeat) * perRepeat, perRepeat);
        isStore ? storeStep(b, access, step, pointer, own)
                : loadStep(b, access, step, pointer, own);
      }
  });
  b.remark(op, "access",
           llvm::json::Object{{"op", isStore ? "shared_store" : "shared_load"},
                              {"bytes", access.bytesPerThread()},
                              {"instruction", access.name(isStore)},
                              {"instructions", access.cost.transfers * repeats},
                              {"conflicts", access.conflicts}});
}

static LogicalResult lowerSharedStore(tile::SharedStoreOp op, Lowering &b) {
  Type type = op.getValue().getType();
  SmallVector<Byte> bytes = bytesOf(b, b.elements(op.getValue()), type);
  transfer(op, b, op.getBuffer(), type, bytes, /*isStore=*/true);
  return success();
}

static LogicalResult lowerSharedLoad(tile::SharedLoadOp op, Lowering &b) {
  Type type = op.getType();
  SmallVector<Byte> bytes(tile::layoutOf(type).numRegisters() * tile::elementBytes(type));
  transfer(op, b, op.getBuffer(), type, bytes, /*isStore=*/false);
  b.define(op, elementsOf(b, bytes, type));
  return success();
}

static SmallVector<Type> bufferParts(tile::SharedType type) {
  return SmallVector<Type>(2, IntegerType::get(type.getContext(), 32));
}

void addBufferRules(Rules &rules) {
  rules.addType(bufferParts);
  rules.add(lowerAlloc);
  rules.add(lowerIndex);
  rules.add(lowerSlice);
  rules.add(lowerSameAddress<tile::SharedTransposeOp>);
  rules.add(lowerSameAddress<tile::SharedReshapeOp>);
  rules.add(lowerSameAddress<tile::SharedReinterpretOp>);
  rules.add(lowerSharedStore);
  rules.add(lowerSharedLoad);
}

} // namespace tilewright::lower
