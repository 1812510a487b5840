// The rules for Triton's ops on shapes, pointers and global memory.
#include "dialect/hopper/Ops.h"
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

/// A field of the `cachePolicy` in which Triton 3.9 keeps the hints; empty if there is none.
static StringRef policyField(Operation *op, StringRef name) {
  auto policy = op->getAttrOfType<DictionaryAttr>("cachePolicy");
  auto field = policy ? policy.getAs<StringAttr>(name) : nullptr;
  return field ? field.getValue() : "";
}

tile::CacheModeAttr importCache(Operation *op) {
  auto given = op->getAttrOfType<CacheAttr>("cache");
  MLIRContext *context = op->getContext();
  switch (given ? given.getValue()
                : symbolizeCache(policyField(op, "cache_modifier")).value_or(Cache::None)) {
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

tile::EvictionAttr importEviction(Operation *op) {
  std::optional<Evict> evict = symbolizeEvict(policyField(op, "eviction_policy"));
  if (!evict)
    evict = symbolizeEvict(policyField(op, "l2_primary"));
  if (auto given = op->getAttrOfType<EvictAttr>("evict"))
    evict = given.getValue();
  if (evict.value_or(Evict::Normal) == Evict::Normal)
    return {};
  return tile::EvictionAttr::get(op->getContext(), evict == Evict::First ? tile::Eviction::First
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
  return b.replaceWith<tile::LoadOp>(op, b.typeOf(op), b.get(op.getPointers()), b.get(op.getMask()),
                                     b.get(op.getOther()), cached ? importCache(op) : nullptr,
                                     cached ? importEviction(op) : nullptr,
                                     cached ? nullptr : b.getUnitAttr());
}

LogicalResult translate(Importer &b, StoreOp op) {
  return b.replaceWith<tile::StoreOp>(op, b.get(op.getPointers()), b.get(op.getValue()),
                                      b.get(op.getMask()), importCache(op), importEviction(op));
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
Value anyValue(Importer &b, Type type) {
  if (isa<tile::SharedType>(type))
    return b.create<tile::SharedAllocOp>(type);
  if (auto view = dyn_cast<TupleType>(type))
    return packView(
        b, llvm::map_to_vector(view.getTypes(), [&](Type part) { return anyValue(b, part); }));
  if (auto descriptor = dyn_cast<hopper::DescriptorType>(type)) {
    SmallVector<Value> shape(descriptor.getRank(), b.constant(1)),
        strides(descriptor.getRank(), b.constant(0, 64));
    return b.create<hopper::MakeDescriptorOp>(
        type, anyValue(b, LLVM::LLVMPointerType::get(b.getContext())), shape, strides);
  }
  bool pointers = isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(type));
  Value zero = b.create<arith::ConstantOp>(
      b.getZeroAttr(pointers ? tile::withElement(type, b.getI64Type()) : type));
  return pointers ? b.create<tile::IntToPtrOp>(type, zero) : zero;
}

LogicalResult translate(Importer &b, DependencyWaitOp op) {
  return b.replaceWith<tile::DependencyWaitOp>(op);
}

LogicalResult translate(Importer &b, DependencyTriggerOp op) {
  return b.replaceWith<tile::DependencyTriggerOp>(op);
}

} // namespace

Outcome importTileOp(Importer &importer, Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "ub.poison")
    return importer.replace(op, anyValue(importer, importer.typeOf(op->getResult(0))));
  if (isa<AssumeOp>(op) || name == "llvm.intr.assume")
    return success();
  if (isa<LocalBarrierOp, BarrierOp, ClusterBarrierOp>(op) || name == "gpu.barrier" ||
      name == "nvvm.barrier0")
    return importer.replaceWith<tile::BarrierOp>(op);
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<ProgramIdOp, NumProgramsOp, MakeRangeOp, SplatOp, BroadcastOp, ExpandDimsOp, TransOp,
            ConvertLayoutOp, AddPtrOp, LoadOp, StoreOp, BitcastOp, IntToPtrOp, PtrToIntOp,
            DependencyWaitOp, DependencyTriggerOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
