// The rules for Triton's shared buffers and their views.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

LogicalResult translate(Importer &b, LocalAllocOp op) {
  Value buffer = b.create<tile::SharedAllocOp>(b.typeOf(op));
  if (op.getValue())
    b.create<tile::SharedStoreOp>(b.get(op.getValue()), buffer);
  return b.replace(op, buffer);
}

/// A buffer of ours lives until its last use.
LogicalResult translate(Importer &, LocalDeallocOp) { return success(); }

LogicalResult translate(Importer &b, LocalLoadOp op) {
  return b.replaceWith<tile::SharedLoadOp>(op, b.typeOf(op), b.get(op.getBuffer()));
}

LogicalResult translate(Importer &b, LocalStoreOp op) {
  return b.replaceWith<tile::SharedStoreOp>(op, b.get(op.getValue()), b.get(op.getBuffer()));
}

LogicalResult translate(Importer &b, MemDescIndexOp op) {
  return b.replaceWith<tile::SharedIndexOp>(op, b.typeOf(op), b.get(op.getSource()),
                                            b.get(op.getIndex()));
}

LogicalResult translate(Importer &b, MemDescSubsliceOp op) {
  SmallVector<Value> offsets =
      llvm::map_to_vector(op.getOffsets(), [&](int32_t offset) { return b.constant(offset); });
  return b.replaceWith<tile::SharedSliceOp>(op, b.typeOf(op), b.get(op.getSource()), offsets);
}

LogicalResult translate(Importer &b, MemDescTransOp op) {
  return b.replaceWith<tile::SharedTransposeOp>(op, b.typeOf(op), b.get(op.getSource()),
                                                Coordinates(op.getOrder()));
}

LogicalResult translate(Importer &b, MemDescReshapeOp op) {
  return b.replaceWith<tile::SharedReshapeOp>(op, b.typeOf(op), b.get(op.getSource()));
}

LogicalResult translate(Importer &b, MemDescReinterpretOp op) {
  if (isa<DictionaryAttr>(op.getSource().getType().getLayout()) &&
      op.getSource().getType() != op.getType())
    return op.emitOpError() << "would show the padding of a buffer, in whose place Tilewright puts "
                               "a swizzle; give the buffer a swizzled layout";
  return b.replaceWith<tile::SharedReinterpretOp>(op, b.typeOf(op), b.get(op.getSource()));
}

/// The positions that `op` names: its indices along its axis, and each element's own along the
/// others. Empty after an error.
template <typename Op>
SmallVector<Value> positionsOf(Importer &b, Op op) {
  Value indices = b.get(op.getIndices());
  auto type = cast<RankedTensorType>(tile::withElement(indices.getType(), b.getI32Type()));
  if (op.getAxis() >= type.getRank()) {
    op.emitOpError() << "has axis " << op.getAxisAttr().getInt() << ", but its indices have rank "
                     << type.getRank() << "; choose one of their dimensions";
    return {};
  }
  if (unsigned bits = getElementTypeOrSelf(indices).getIntOrFloatBitWidth(); bits != 32)
    indices = bits < 32 ? Value(b.create<arith::ExtUIOp>(type, indices))
                        : b.create<arith::TruncIOp>(type, indices);
  return llvm::map_to_vector(llvm::seq<unsigned>(type.getRank()), [&](unsigned dim) {
    return dim == op.getAxis() ? indices : b.spread(b.positionsAlong(type, dim), type);
  });
}

LogicalResult translate(Importer &b, LocalGatherOp op) {
  SmallVector<Value> at = positionsOf(b, op);
  return at.empty() ? failure()
                    : b.replaceWith<tile::SharedGatherOp>(op, b.typeOf(op), b.get(op.getBuffer()),
                                                          at, Value(), Value());
}

LogicalResult translate(Importer &b, LocalScatterOp op) {
  SmallVector<Value> at = positionsOf(b, op);
  return at.empty() ? failure()
                    : b.replaceWith<tile::SharedScatterOp>(op, b.get(op.getValue()),
                                                           b.get(op.getBuffer()), at, Value());
}

LogicalResult translate(Importer &b, LocalAtomicOp op) {
  SmallVector<Value> at = positionsOf(b, op);
  return at.empty() ? failure()
                    : b.replaceWith<tile::SharedAtomicOp>(
                          op, b.typeOf(op), importUpdate(op.getAtomicRmwOp()),
                          b.get(op.getBuffer()), at, b.get(op.getValue()), b.get(op.getMask()));
}

} // namespace

Outcome importSharedOp(Importer &importer, Operation *op) {
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<LocalAllocOp, LocalDeallocOp, LocalLoadOp, LocalStoreOp, MemDescIndexOp,
            MemDescSubsliceOp, MemDescTransOp, MemDescReshapeOp, MemDescReinterpretOp,
            LocalGatherOp, LocalScatterOp, LocalAtomicOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
