// The rules for Triton's shared buffers and their views.
#include "passes/import/Importer.h"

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
  return b.replaceWith<tile::SharedReinterpretOp>(op, b.typeOf(op), b.get(op.getSource()));
}

} // namespace

Outcome importSharedOp(Importer &importer, Operation *op) {
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<LocalAllocOp, LocalDeallocOp, LocalLoadOp, LocalStoreOp, MemDescIndexOp,
            MemDescSubsliceOp, MemDescTransOp, MemDescReshapeOp, MemDescReinterpretOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
