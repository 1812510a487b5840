#include "passes/lower/Lowering.h"

#include "dialect/hopper/Ops.h"
#include "passes/analysis/Placement.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace tilewright::lower {

Lowering::Lowering(tile::KernelOp kernel, Block *entry, const Rules &rules,
                   const AlignmentAnalysis &alignment)
    : Emitter(kernel.getLoc(), entry), target(Target::of(kernel)), alignment(alignment),
      rules(rules), currentScope(kernel) {
  currentThread = blockThread = create<NVVM::ThreadIdXOp>(getI32Type());
  sharedStart =
      create<LLVM::AddressOfOp>(LLVM::LLVMPointerType::get(getContext(), 3), kSharedSymbol);
}

const Elements &Lowering::elements(Value value) const {
  return lowered.at(value.getAsOpaquePointer());
}

SmallVector<Value> Lowering::values(Value value) {
  return llvm::map_to_vector(elements(value),
                             [&](Element each) { return valueOf(*this, each, value.getType()); });
}

Value Lowering::scalar(Value value) {
  return value ? valueOf(*this, elements(value).front(), value.getType()) : Value();
}

Buffer Lowering::buffer(Value value) const {
  return {elements(value)[0].value, elements(value)[1].value};
}

void Lowering::define(Value value, Elements elements) {
  lowered[value.getAsOpaquePointer()] = std::move(elements);
}

LogicalResult Lowering::lowerOp(Operation *op) {
  for (Type type : op->getResultTypes()) {
    if (isa<TensorType>(type) && !tile::hasLayout(type))
      return op->emitOpError() << "gives " << type << ", which has no layout; add one, or run "
                               << "-tile-infer-layouts first";
    if (!isa<TensorType, IndexType>(type) && !tile::isElementType(type) &&
        !rules.byType.contains(type.getTypeID()))
      return op->emitOpError() << "gives a value that a kernel cannot hold: "
                               << llvm::toString(tile::checkElementType(type));
  }
  Location outer = getLoc();
  setLoc(op->getLoc());
  auto rule = rules.byOp.find(op->getName().getTypeID());
  LogicalResult result = failure();
  if (rule != rules.byOp.end())
    result = rule->second(op, *this);
  else if (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    result = lowerArithmetic(op, *this);
  else
    op->emitOpError() << "is not supported in a kernel; use the ops of the tile, hopper, arith and "
                         "math dialects, with scf.for, scf.if and scf.while";
  setLoc(outer);
  return result;
}

LogicalResult Lowering::lowerOps(Block &block) {
  auto pack = [&](ValueRange made) {
    for (Value value : made)
      if (tile::hasLayout(value.getType()))
        packForProducts(value, *this);
  };
  pack(block.getArguments());
  for (Operation &op : block) {
    if (!op.hasTrait<OpTrait::IsTerminator>() && failed(lowerOp(&op)))
      return failure();
    pack(op.getResults());
  }
  return success();
}

LogicalResult Lowering::inScope(tile::WarpScope scope, function_ref<LogicalResult()> body) {
  int64_t threads = scope.getScopeWarps() * kWarpSize;
  Value number =
      binary<arith::SubIOp>(blockThread, scope.getScopeFirstWarp() * kWarpSize % threads);
  llvm::SaveAndRestore entered(currentScope, scope);
  llvm::SaveAndRestore numbered(currentThread, binary<arith::AndIOp>(number, threads - 1));
  return body();
}

Value Lowering::warpFromFirst() {
  if (!blockWarp) {
    // ptxas takes the result of a shuffle from a constant lane to be uniform.
    InsertionGuard guard(*this);
    setInsertionPointAfterValue(blockThread);
    Value own = create<arith::ShRUIOp>(blockThread, i32(kLaneBits));
    blockWarp = create<NVVM::ShflOp>(getI32Type(), i32(-1), own, i32(0), i32(kWarpSize - 1),
                                     NVVM::ShflKind::idx, UnitAttr());
  }
  return binary<arith::SubIOp>(blockWarp, scope().getScopeFirstWarp());
}

Value Lowering::warp() {
  if (hopper::copiesOf(scope()) == 1)
    return warpFromFirst();
  return binary<arith::AndIOp>(warpFromFirst(), scope().getScopeWarps() - 1);
}

Value Lowering::copy() {
  if (hopper::copiesOf(scope()) == 1)
    return i32(0);
  return binary<arith::ShRUIOp>(warpFromFirst(), trailingZeros(scope().getScopeWarps()));
}

Value Lowering::ownOffset(Operation *op, int64_t offset) {
  return binary<arith::AddIOp>(binary<arith::MulIOp>(copy(), copyStrideOf(op)), offset);
}

/// A few masks stay predicates. More would not fit in the predicate registers anyway.
static bool isCarriedPacked(Type type) {
  return isa<TensorType>(type) && tile::elementBytes(type) < 4 &&
         (!registerType(type).isInteger(1) || tile::layoutOf(type).numRegisters() > 4);
}

static size_t countElements(Type type) {
  return isa<TensorType>(type) ? tile::layoutOf(type).numRegisters() : 1;
}

SmallVector<Type> Lowering::carriedTypes(TypeRange types) {
  SmallVector<Type> carried;
  for (Type type : types) {
    if (auto parts = rules.byType.find(type.getTypeID()); parts != rules.byType.end())
      llvm::append_range(carried, parts->second(type));
    else if (isCarriedPacked(type))
      carried.append(llvm::divideCeil(countElements(type) * tile::elementBytes(type), 4),
                     getI32Type());
    else
      carried.append(countElements(type), registerType(type));
  }
  return carried;
}

SmallVector<Value> Lowering::carry(ValueRange all) {
  SmallVector<Value> carried;
  for (Value value : all)
    llvm::append_range(carried, isCarriedPacked(value.getType())
                                    ? wordsOf(*this, elements(value), value.getType())
                                    : values(value));
  return carried;
}

void Lowering::defineCarried(ValueRange all, ValueRange carried) {
  for (Value value : all) {
    Type type = value.getType();
    ValueRange own = carried.take_front(carriedTypes(type).size());
    carried = carried.drop_front(own.size());
    define(value, isCarriedPacked(type) ? elementsOfWords(*this, own, type, countElements(type))
                                        : plainElements(own));
  }
}

Value Lowering::threadLacks(Bits bits) {
  return bits ? isZero(binary<arith::AndIOp>(thread(), bits)) : Value();
}

Value Lowering::holdsFirstCopy(Type type) {
  return isa<TensorType>(type) ? threadLacks(tile::layoutOf(type).copyBits()) : isZero(thread());
}

Value Lowering::actsIn(Operation *op, Type type) {
  if (op->hasAttr(tile::kInEachThread))
    return {};
  return op->hasAttr(tile::kInEachWarp) ? threadLacks(kWarpSize - 1) : holdsFirstCopy(type);
}

Elements Lowering::coordinates(const RegisterLayout &layout, unsigned dim) {
  Basis columns;
  for (Bits index : layout.threads())
    columns.push_back(layout.shape.coordinatesOf(index)[dim]);
  Value byThread = threadImage(columns);
  Elements result;
  for (unsigned reg = 0; reg < layout.numRegisters(); ++reg) {
    // Bits that no thread sets are added, which keeps them symbolic.
    int64_t own = layout.coordinatesOf(reg)[dim], shared = own & reach(columns);
    result.push_back({binary<arith::XOrIOp>(byThread, shared), -1, own - shared});
  }
  return result;
}

void Lowering::scopeBarrier() {
  if (scope().getScopeWarps() == 1)
    warpBarrier();
  else if (isa<tile::KernelOp>(*scope()))
    create<NVVM::Barrier0Op>();
  else
    create<NVVM::BarrierOp>(binary<arith::AddIOp>(copy(), scope().getScopeBarrier()),
                            i32(scope().getScopeWarps() * kWarpSize));
}

void Lowering::warpBarrier() { create<NVVM::SyncWarpOp>(i32(-1)); }

Value Lowering::sharedPointer(Value offset, int64_t more) {
  return advance(advance(sharedStart, offset), more);
}

Value Lowering::memrefAt(Value pointer, MemRefType type) {
  Type i64 = getI64Type(), list = LLVM::LLVMArrayType::get(i64, type.getRank());
  Type descriptorType = LLVM::LLVMStructType::getLiteral(
      getContext(), {pointer.getType(), pointer.getType(), i64, list, list});
  Value descriptor = pure<LLVM::UndefOp>(descriptorType, {});
  auto insert = [&](Value field, ArrayRef<int64_t> position) {
    descriptor =
        pure<LLVM::InsertValueOp>(descriptorType, {descriptor, field},
                                  getNamedAttr("position", getDenseI64ArrayAttr(position)));
  };
  // The type fixes the offset, sizes and strides, so lowerings read only the aligned pointer.
  insert(pointer, 1);
  return pure<UnrealizedConversionCastOp>(type, descriptor);
}

void Lowering::remark(Operation *op, StringRef kind, llvm::json::Object details) {
  details["kind"] = kind.str();
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  details["file"] = place ? llvm::json::fixUTF8(place.getFilename()) : "";
  details["line"] = place ? place.getLine() : 0;
  if (auto cause = op->getAttrOfType<StringAttr>(tile::kCause))
    details["cause"] = llvm::json::fixUTF8(cause);
  remarks.push_back(std::move(details));
}

void mapElements(Operation *op, Lowering &b, function_ref<Value(ValueRange)> compute) {
  SmallVector<SmallVector<Value>> operands;
  for (Value operand : op->getOperands())
    operands.push_back(b.values(operand));
  SmallVector<Value> results, own(operands.size());
  for (size_t reg = 0, count = countElements(op->getResult(0).getType()); reg < count; ++reg) {
    for (auto [to, all] : llvm::zip(own, operands))
      to = all[reg % all.size()]; // A select may have one condition for the whole tile.
    results.push_back(compute(own));
  }
  b.define(op->getResult(0), results);
}

LogicalResult relabel(Operation *op, Lowering &b, ElementMap map) {
  Value source = op->getOperand(0), result = op->getResult(0);
  std::optional<SmallVector<unsigned>> supplier =
      matchRegisters(tile::layoutOf(source.getType()), tile::layoutOf(result.getType()), map);
  if (!supplier)
    return op->emitOpError() << "would move data between threads; convert the layout first";
  Elements elements;
  for (unsigned reg : *supplier)
    elements.push_back(b.elements(source)[reg]);
  b.define(result, std::move(elements));
  return success();
}

} // namespace tilewright::lower
