#include "passes/schedule/Arrays.h"

#include "dialect/layout/Boxes.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::schedule {

Access::Access(Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case<tile::LoadOp, tile::StoreOp, tile::AtomicRmwOp, tile::AtomicCasOp>([&](auto access) {
        pointers = access.getPointers();
        mask = access.getMask();
        writes = !isa<tile::LoadOp>(op);
        type = (op->getNumResults() ? op->getResult(0) : op->getOperand(1)).getType();
      });
  auto promiseOf = [&](Value promised) {
    auto found = promised ? promised.getDefiningOp<tile::InArrayOp>() : nullptr;
    return found && found.getMask() == mask ? found : nullptr;
  };
  outermost = promise = promiseOf(pointers);
  if (auto whole = promise ? promiseOf(promise.getPointers()) : nullptr;
      whole && promise.getAt().size() == 2 && whole.getShape().size() >= 2)
    outermost = whole;
}

/// A constant, or `{argument = N}` with an optional `factor`; null for anything else. A launch
/// takes a negative extent for 0.
static Attribute fromArguments(Value value, bool isExtent = false) {
  Builder b(value.getContext());
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return b.getI64IntegerAttr(*constant);
  Operation *op = value.getDefiningOp();
  if (!op && isa<tile::KernelOp>(value.getParentBlock()->getParentOp()))
    return b.getDictionaryAttr(
        b.getNamedAttr("argument", b.getI64IntegerAttr(cast<BlockArgument>(value).getArgNumber())));
  if (isa_and_present<arith::ExtSIOp, tile::AssumeOp>(op))
    return fromArguments(op->getOperand(0), isExtent);
  if (auto product = dyn_cast_if_present<arith::MulIOp>(op)) {
    auto scaled = dyn_cast_if_present<DictionaryAttr>(fromArguments(product.getLhs()));
    int64_t factor = getConstantIntValue(product.getRhs()).value_or(0);
    if (!scaled || scaled.contains("factor") || factor < 1)
      return {};
    return b.getDictionaryAttr(
        {*scaled.begin(), b.getNamedAttr("factor", b.getI64IntegerAttr(factor))});
  }
  if (isExtent && isa_and_present<arith::MaxSIOp>(op) && isConstantIntValue(op->getOperand(1), 0))
    return fromArguments(op->getOperand(0), isExtent);
  return {};
}

DictionaryAttr Access::array() const {
  tile::InArrayOp op = outermost;
  if (!op)
    return {};
  SmallVector<Attribute> shape, strides;
  for (auto [extent, stride] : llvm::zip(op.getShape(), op.getStrides())) {
    shape.push_back(fromArguments(extent, /*isExtent=*/true));
    strides.push_back(fromArguments(stride));
  }
  Attribute base = fromArguments(op.getBase());
  if (!base || llvm::is_contained(shape, nullptr) || llvm::is_contained(strides, nullptr))
    return {};
  Builder b(op);
  SmallVector<NamedAttribute> parts{
      b.getNamedAttr("base", base), b.getNamedAttr("shape", b.getArrayAttr(shape)),
      b.getNamedAttr("strides", b.getArrayAttr(strides)),
      b.getNamedAttr("size", b.getI64IntegerAttr(tile::elementBytes(type)))};
  if (op->hasAttr(tile::kOpenEnded))
    parts.push_back(b.getNamedAttr("open", b.getI64IntegerAttr(1)));
  return b.getDictionaryAttr(parts);
}

std::string Access::source() const {
  auto base =
      dyn_cast_if_present<BlockArgument>(promise ? tile::InArrayOp(outermost).getBase() : Value());
  auto kernel = base ? dyn_cast<tile::KernelOp>(base.getOwner()->getParentOp()) : nullptr;
  auto name =
      kernel ? kernel.getArgAttrOfType<StringAttr>(base.getArgNumber(), kernel.kName) : nullptr;
  return name ? " from " + name.str() : "";
}

unsigned Access::contiguousDim(const AlignmentAnalysis &alignment) const {
  Shape shape(cast<RankedTensorType>(type).getShape());
  Variation address = alignment.of(pointers);
  auto rises = [&](unsigned dim) {
    return shape.bits(dim) && address.steps[shape.shift(dim)].exact == tile::elementBytes(type);
  };
  return rises(0) && !rises(1) ? 0 : 1;
}

std::string Access::whyNoTma(tile::SharedType buffer, const AlignmentAnalysis &alignment,
                             bool stores) const {
  constexpr size_t kMostDimensions = 5;
  tile::InArrayOp op = promise;
  if (!op)
    return "it goes through raw pointers; TMA needs x.load or x.store on a tensor";
  if (op.getAt().empty())
    return "it gathers, or goes through a slice of columns; TMA needs a rectangle of whole rows";
  if (!array() || op.getShape().size() > kMostDimensions)
    return "the launch cannot describe its tensor; TMA needs an argument of up to 5 dimensions";
  unsigned size = tile::elementBytes(type);
  Expected<Boxes> boxes = planBoxes(buffer.getWholeLayout(), buffer.getShape(), size);
  if (!boxes)
    return llvm::toString(boxes.takeError());
  auto isAligned = [&](Value elements) {
    return alignment.of(elements).trailingZeros() >= trailingZeros(16 / size);
  };
  size_t inner = op.getShape().size() - 2 + boxes->order.front();
  bool isDense = isConstantIntValue(op.getStrides()[inner], 1);
  for (auto [dim, stride] : llvm::enumerate(op.getStrides()))
    isDense &= dim == inner || isAligned(stride);
  if (!isDense || alignment.of(op.getBase()).trailingZeros() < trailingZeros(16))
    return "TMA needs contiguous rows that start at multiples of 16 bytes; pad or copy the tensor";
  if (tile::InArrayOp whole = outermost; whole != op) {
    size_t first = whole.getShape().size() - 2;
    if (!isEqualConstantIntOrValue(op.getShape()[inner], whole.getShape()[first + inner]) ||
        !isEqualConstantIntOrValueArray(getAsOpFoldResult(op.getStrides()),
                                        getAsOpFoldResult(whole.getStrides().drop_front(first))))
      return "it goes through a slice of columns; TMA needs a rectangle of whole rows";
  }
  if (!isAligned(op.getAt()[inner]))
    return "its column is not known to be a multiple of 16 bytes, which TMA needs; multiply the "
           "position by the tile's extent, or use tw.multiple_of";
  if (stores && !isAligned(op.getShape()[inner]))
    return "TMA stores whole units of 16 bytes; pad the tensor's rows to a multiple of that";
  return {};
}

Value addDerivedArgument(tile::KernelOp kernel, Type type, DictionaryAttr how) {
  Builder b(kernel);
  unsigned index = kernel.getNumArguments();
  kernel.insertArgument(index, type, b.getDictionaryAttr(b.getNamedAttr(tile::kDerived, how)),
                        kernel.getLoc());
  return kernel.getArgument(index);
}

Value Access::descriptor(hopper::DescriptorType kind, DictionaryAttr how) const {
  tile::InArrayOp op = promise;
  auto kernel = op->getParentOfType<tile::KernelOp>();
  for (BlockArgument argument : kernel.getArguments())
    if (argument.getType() == kind &&
        kernel.getArgAttr(argument.getArgNumber(), tile::kDerived) == how &&
        llvm::any_of(argument.getUsers(), llvm::IsaPred<hopper::TmaStoreOp>) == writes)
      return argument;
  Value argument = addDerivedArgument(kernel, kind, how);
  OpBuilder(kernel.getBody()).create<hopper::DescriptorPrefetchOp>(op.getLoc(), argument);
  return argument;
}

Located Access::locate(ImplicitLocOpBuilder &b, tile::SharedType buffer, ArrayRef<Value> at) const {
  if (outermost != promise)
    return locateInWindow(b, buffer, at);
  auto kind = hopper::DescriptorType::get(b.getContext(), buffer, int64_t(at.size()),
                                          /*isSigned=*/false, /*fillsNan=*/false);
  return {descriptor(kind, array()), llvm::to_vector(at)};
}

SmallVector<Value> Access::coordinates(ImplicitLocOpBuilder &b) const {
  return llvm::map_to_vector(tile::InArrayOp(promise).getAt(), [&](Value position) -> Value {
    if (position.getType().isInteger(32))
      return position;
    // A position that 32 bits cannot hold must not wrap into the array, so it goes far before it.
    Value narrow = b.create<arith::TruncIOp>(b.getI32Type(), position);
    Value fits = b.create<arith::CmpIOp>(
        arith::CmpIPredicate::eq, b.create<arith::ExtSIOp>(b.getI64Type(), narrow), position);
    return b.create<arith::SelectOp>(fits, narrow, b.create<arith::ConstantIntOp>(INT32_MIN, 32));
  });
}

bool Disjoint::assume(Operation *first, Operation *second) {
  DictionaryAttr one = Access(first).array(), other = Access(second).array();
  if (!one || !other || one.get("base") == other.get("base"))
    return false;
  pairs.push_back(ArrayAttr::get(one.getContext(), {one, other}));
  return true;
}

void Disjoint::record(tile::KernelOp kernel) const {
  llvm::SetVector<Attribute> all(pairs.begin(), pairs.end());
  if (auto earlier = kernel->getAttrOfType<ArrayAttr>(tile::kDisjoint))
    all.insert(earlier.begin(), earlier.end());
  if (!all.empty())
    kernel->setAttr(tile::kDisjoint, ArrayAttr::get(kernel.getContext(), all.getArrayRef()));
}

bool writesOrOrders(Operation *op) {
  if (isa<tile::ExpectOp>(op)) // It declares a write only so that it is not removed.
    return false;
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto declared = dyn_cast<MemoryEffectOpInterface>(op))
    declared.getEffectsOnResource(tile::GlobalMemory::get(), effects);
  return llvm::any_of(effects, [](const MemoryEffects::EffectInstance &effect) {
    return isa<MemoryEffects::Write>(effect.getEffect());
  });
}

bool onlyWrites(Operation *op) {
  auto atomic = dyn_cast<tile::AtomicRmwOp>(op);
  return isa<tile::StoreOp>(op) ||
         (atomic && atomic->use_empty() && atomic.getOrder() == tile::MemoryOrder::Relaxed);
}

bool mayPrecede(Operation *first, Operation *second, Operation *within) {
  Operation *common = first->getParentOp();
  while (!common->isAncestor(second))
    common = common->getParentOp();
  if (!within->isAncestor(common))
    return false;
  for (Operation *outer = common; within->isAncestor(outer); outer = outer->getParentOp())
    if (isa<LoopLikeOpInterface>(outer))
      return true;
  while (first->getParentOp() != common)
    first = first->getParentOp();
  second = first->getBlock()->findAncestorOpInBlock(*second);
  return second && first->isBeforeInBlock(second);
}

} // namespace tilewright::schedule
