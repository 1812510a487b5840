#include "dialect/tile/Ops.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace tilewright::tile {

ParseResult AddPtrOp::parse(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand base, offset;
  Type element, offsets;
  if (parser.parseOperand(base) || parser.parseComma() || parser.parseOperand(offset) ||
      parser.parseKeyword("x") || parser.parseType(element) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(offsets))
    return failure();
  state.getOrAddProperties<Properties>().element = TypeAttr::get(element);
  state.addTypes(pointersLike(offsets));
  return failure(parser.resolveOperand(base, state.types.front(), state.operands) ||
                 parser.resolveOperand(offset, offsets, state.operands));
}

void AddPtrOp::print(OpAsmPrinter &printer) {
  printer << " " << getBase() << ", " << getOffset() << " x " << getElement();
  printer.printOptionalAttrDict((*this)->getAttrs(), {getElementAttrName()});
  printer << " : " << getOffset().getType();
}

LogicalResult AddPtrOp::verify() {
  if (getElementTypeOrSelf(getOffset()).isInteger(1))
    return emitOpError() << "takes signed offsets, and an i1 has no sign; extend it first";
  return report(checkElementType(getElement()), [&] { return emitOpError(); });
}

OpFoldResult AddPtrOp::fold(FoldAdaptor) {
  return matchPattern(getOffset(), m_Zero()) ? getBase() : Value();
}

LogicalResult AssumeOp::verify() {
  auto tile = dyn_cast<RankedTensorType>(getType());
  size_t rank = tile ? tile.getRank() : 1;
  Type element = getElementTypeOrSelf(getType());
  if (isa<FloatType>(element))
    return emitOpError() << "describes integers or pointers, not " << element << "; remove it";
  auto isPower = [](int64_t value) { return value > 0 && llvm::has_single_bit(uint64_t(value)); };
  for (std::optional<ArrayRef<int64_t>> list : {getMultipleOf(), getContiguous(), getConstant()})
    if (list && (list->size() != rank || !llvm::all_of(*list, isPower)))
      return emitOpError() << "needs " << rank << " powers of two in each list, not "
                           << listText(*list);
  if (getElement())
    return report(checkElementType(*getElement()), [&] { return emitOpError(); });
  if (getContiguous() && isa<LLVM::LLVMPointerType>(element))
    return emitOpError() << "needs the size of a step between contiguous pointers; add the type "
                            "that they point to, as in 'element f16'";
  return success();
}

LogicalResult InArrayOp::verify() {
  size_t rank = getShape().size();
  if (getStrides().size() != rank || (!getAt().empty() && getAt().size() != rank))
    return emitOpError() << "has " << rank << " extents, " << getStrides().size() << " strides and "
                         << getAt().size() << " positions; give one for each dimension";
  if (auto tile = dyn_cast<RankedTensorType>(getType());
      tile && !getAt().empty() && size_t(tile.getRank()) > rank)
    return emitOpError() << "places a tile of rank " << tile.getRank() << " in an array of rank "
                         << rank << "; remove 'at'";
  return success();
}

void LoadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getPointersMutable(), GlobalMemory::get());
  if (getIsVolatile()) // So that it is neither merged with another nor removed.
    effects.emplace_back(MemoryEffects::Write::get(), GlobalMemory::get());
}

LogicalResult LoadOp::verify() {
  if (getOther() && !getMask())
    return emitOpError()
           << "has a value for masked elements but no mask; add one, or remove 'other'";
  if (getIsVolatile() && (getCache() || getEvict()))
    return emitOpError() << "cannot be both volatile and cached; remove the cache hints";
  return success();
}

LogicalResult LoadOp::canonicalize(LoadOp op, PatternRewriter &rewriter) {
  if (!op.getMask() || !matchPattern(op.getMask(), m_One()))
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    op.getOtherMutable().clear();
    op.getMaskMutable().clear();
  });
  return success();
}

LogicalResult StoreOp::verify() {
  if (getCache() == CacheMode::LastUse)
    return emitOpError() << "has the cache mode last_use, which only loads have; use streaming";
  return success();
}

LogicalResult StoreOp::canonicalize(StoreOp op, PatternRewriter &rewriter) {
  if (op.getMask() && matchPattern(op.getMask(), m_Zero()))
    rewriter.eraseOp(op);
  else if (op.getMask() && matchPattern(op.getMask(), m_One()))
    rewriter.modifyOpInPlace(op, [&] { op.getMaskMutable().clear(); });
  else
    return failure();
  return success();
}

} // namespace tilewright::tile
