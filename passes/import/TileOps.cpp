// The rules for Triton's ops on shapes, pointers and global memory.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

tile::CacheModeAttr importCache(MLIRContext *context, std::optional<Cache> cache) {
  switch (cache.value_or(Cache::None)) {
  case Cache::None:
    return {};
  case Cache::CA:
  case Cache::WB:
    return tile::CacheModeAttr::get(context, tile::CacheMode::Always);
  case Cache::CG:
    return tile::CacheModeAttr::get(context, tile::CacheMode::L2Only);
  case Cache::CS:
    return tile::CacheModeAttr::get(context, tile::CacheMode::Streaming);
  case Cache::WT:
  case Cache::CV:
    return tile::CacheModeAttr::get(context, tile::CacheMode::Uncached);
  }
  return {};
}

tile::EvictionAttr importEviction(MLIRContext *context, std::optional<Evict> evict) {
  if (evict.value_or(Evict::Normal) == Evict::Normal)
    return {};
  return tile::EvictionAttr::get(context, evict == Evict::First ? tile::Eviction::First
                                                                : tile::Eviction::Last);
}

namespace {

template <typename Ours, typename Op>
LogicalResult importGridOp(Importer &b, Op op) {
  if (!op.getAxis())
    return op.emitOpError() << "has no axis; write x, y or z";
  return b.replaceWith<Ours>(op, b.getI32Type(), tile::Axis(*op.getAxis()));
}

LogicalResult translate(Importer &b, ProgramIdOp op) {
  return importGridOp<tile::ProgramIdOp>(b, op);
}

LogicalResult translate(Importer &b, NumProgramsOp op) {
  return importGridOp<tile::NumProgramsOp>(b, op);
}

LogicalResult translate(Importer &b, MakeRangeOp op) {
  int64_t start = op.getStartAttr().getInt(), end = op.getEndAttr().getInt();
  if (end - start != op.getType().getNumElements())
    return op.emitOpError() << "runs from " << start << " to " << end << ", but its result has "
                            << op.getType().getNumElements() << " elements; make them agree";
  return b.replaceWith<tile::RangeOp>(op, b.typeOf(op), op.getStartAttr());
}

LogicalResult translate(Importer &b, SplatOp op) {
  return b.replaceWith<tile::SplatOp>(op, b.typeOf(op), b.get(op.getSource()));
}

// Our ops that relabel elements move no data. In 2022 Triton's could, so these three convert.

LogicalResult translate(Importer &b, BroadcastOp op) {
  return b.replaceWith<tile::BroadcastOp>(
      op, b.typeOf(op), b.inLayout(b.get(op.getSource()), op.getType().getEncoding()));
}

LogicalResult translate(Importer &b, ExpandDimsOp op) {
  int64_t axis = op.getAxisAttr().getInt();
  Value source = b.get(op.getSource());
  auto layout = dyn_cast_if_present<tile::RegisterLayoutAttr>(op.getType().getEncoding());
  if (layout && layout.getRank() > 1 && axis >= 0 && axis < layout.getRank())
    source = b.inLayout(source, tile::SliceAttr::get(b.getContext(), axis, layout));
  return b.replaceWith<tile::ExpandDimsOp>(op, b.typeOf(op), source, b.getI64IntegerAttr(axis));
}

LogicalResult translate(Importer &b, TransOp op) {
  Value source = b.get(op.getSource());
  RankedTensorType from = op.getSource().getType();
  Coordinates order = rowMajorOrder(from.getRank());
  if (std::optional<ArrayRef<int32_t>> given = op.getOrder())
    order.assign(given->begin(), given->end());
  if (failed(tile::report(checkOrder(order, from.getRank()), [&] { return op.emitOpError(); })))
    return failure();
  if (isa<tile::SharedType>(source.getType()))
    return b.replaceWith<tile::SharedTransposeOp>(op, b.typeOf(op), source, order);

  Attribute layout = from.getEncoding();
  auto natural = RankedTensorType::get(
      permute(from.getShape(), order), getElementTypeOrSelf(source),
      layout ? tile::transposeLayout(layout, from.getShape(), order) : layout);
  auto wanted = dyn_cast<RankedTensorType>(b.typeOf(op));
  if (layout && tile::hasLayout(b.typeOf(op)) && tile::layoutOf(natural) == tile::layoutOf(wanted))
    natural = tile::withLayout(natural, wanted.getEncoding());
  Value result = b.create<tile::TransposeOp>(natural, source, order);
  return b.replace(op, b.inLayout(result, op.getType().getEncoding()));
}

LogicalResult translate(Importer &b, ConvertLayoutOp op) {
  Value source = b.get(op.getSource());
  Type type = b.typeOf(op);
  // In 2022 a buffer was a tensor with a shared layout, and this op stored and loaded it.
  bool loads = isa<tile::SharedType>(source.getType()), stores = isa<tile::SharedType>(type);
  if (loads && stores)
    return op.emitOpError() << "goes from one shared layout to another; go through a blocked one";
  if (loads)
    return b.replaceWith<tile::SharedLoadOp>(op, type, source);
  if (!stores)
    return b.replaceWith<tile::ConvertLayoutOp>(op, type, source);
  Value buffer = b.create<tile::SharedAllocOp>(type);
  b.create<tile::SharedStoreOp>(source, buffer);
  return b.replace(op, buffer);
}

LogicalResult translate(Importer &b, AddPtrOp op) {
  Type pointee = b.importType(getElementTypeOrSelf(pointeesOf(op.getType())), op.getLoc());
  Value offset = b.get(op.getOffset());
  if (getElementTypeOrSelf(offset).isInteger(1))
    offset = b.create<arith::ExtUIOp>(tile::withElement(offset.getType(), b.getI32Type()), offset);
  return b.replaceWith<tile::AddPtrOp>(op, b.typeOf(op), b.get(op.getBase()), offset, pointee);
}

LogicalResult translate(Importer &b, LoadOp op) {
  bool cached = !op.getIsVolatile();
  return b.replaceWith<tile::LoadOp>(
      op, b.typeOf(op), b.get(op.getPointers()), b.get(op.getMask()), b.get(op.getOther()),
      cached ? importCache(b.getContext(), op.getCache()) : nullptr,
      cached ? importEviction(b.getContext(), op.getEvict()) : nullptr,
      cached ? nullptr : b.getUnitAttr());
}

LogicalResult translate(Importer &b, StoreOp op) {
  return b.replaceWith<tile::StoreOp>(
      op, b.get(op.getPointers()), b.get(op.getValue()), b.get(op.getMask()),
      importCache(b.getContext(), op.getCache()), importEviction(b.getContext(), op.getEvict()));
}

LogicalResult translate(Importer &b, BitcastOp op) {
  Value source = b.get(op.getSource());
  if (source.getType() == b.typeOf(op)) // Our pointers do not say what they point to.
    return b.replace(op, source);
  return b.replaceWith<arith::BitcastOp>(op, b.typeOf(op), source);
}

LogicalResult translate(Importer &b, IntToPtrOp op) {
  return b.replaceWith<tile::IntToPtrOp>(op, b.typeOf(op), b.get(op.getSource()));
}

LogicalResult translate(Importer &b, PtrToIntOp op) {
  return b.replaceWith<tile::PtrToIntOp>(op, b.typeOf(op), b.get(op.getSource()));
}

/// Any value will do for poison, and zero needs nothing new of later passes.
LogicalResult importPoison(Importer &b, Operation *op) {
  Type type = b.typeOf(op->getResult(0));
  if (isa<tile::SharedType>(type))
    return b.replaceWith<tile::SharedAllocOp>(op, type);
  if (isa<TensorDescType>(op->getResult(0).getType()))
    return op->emitOpError() << "cannot stand for a tensor descriptor; use one of the kernel's "
                                "arguments in its place";
  bool pointers = isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(type));
  Value zero = b.create<arith::ConstantOp>(
      b.getZeroAttr(pointers ? tile::withElement(type, b.getI64Type()) : type));
  return pointers ? b.replaceWith<tile::IntToPtrOp>(op, type, zero) : b.replace(op, zero);
}

} // namespace

Outcome importTileOp(Importer &importer, Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "ub.poison")
    return importPoison(importer, op);
  if (isa<AssumeOp>(op) || name == "llvm.intr.assume")
    return success();
  if (isa<LocalBarrierOp>(op) || name == "gpu.barrier" || name == "nvvm.barrier0")
    return importer.replaceWith<tile::BarrierOp>(op);
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<ProgramIdOp, NumProgramsOp, MakeRangeOp, SplatOp, BroadcastOp, ExpandDimsOp, TransOp,
            ConvertLayoutOp, AddPtrOp, LoadOp, StoreOp, BitcastOp, IntToPtrOp, PtrToIntOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
