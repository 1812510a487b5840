// From layout attributes to the maps of the layout algebra, and back.
#include "dialect/layout/NamedLayouts.h"
#include "dialect/tile/Attributes.h"

#include <numeric>

using namespace mlir;

namespace tilewright::tile {

static int64_t product(ArrayRef<int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t(1), std::multiplies<>());
}

static SmallVector<Coordinates> coordinatesIn(ArrayRef<DenseI64ArrayAttr> bases) {
  return llvm::map_to_vector(bases, [](ArrayRef<int64_t> basis) { return Coordinates(basis); });
}

static Error checkRank(size_t rank, const Shape &shape) {
  if (rank == shape.rank())
    return Error::success();
  return formatError("the layout has rank {0}, but the {1} tile has rank {2}; give them the same "
                     "number of dimensions",
                     rank, shapeText(shape.extents()), shape.rank());
}

unsigned BlockedAttr::getRank() const { return getOrder().size(); }
int64_t BlockedAttr::getNumWarps() const { return product(getWarpsPerCTA()); }
Expected<RegisterLayout> BlockedAttr::build(const Shape &shape) const {
  return blockedLayout(shape, getSizePerThread(), getThreadsPerWarp(), getWarpsPerCTA(),
                       getOrder());
}

unsigned MmaAttr::getRank() const { return getWarpsPerCTA().size(); }
int64_t MmaAttr::getNumWarps() const { return product(getWarpsPerCTA()); }
Expected<RegisterLayout> MmaAttr::build(const Shape &shape) const {
  return mmaLayout(shape, getVersion(), getWarpsPerCTA(),
                   getVersion() == 3 ? getInstrShape()[1] : 8);
}

unsigned DotOperandAttr::getRank() const {
  return llvm::cast<RegisterLayoutAttr>(getParent()).getRank();
}
int64_t DotOperandAttr::getNumWarps() const {
  return llvm::cast<RegisterLayoutAttr>(getParent()).getNumWarps();
}
Expected<RegisterLayout> DotOperandAttr::build(const Shape &shape) const {
  if (auto mma = llvm::dyn_cast<MmaAttr>(getParent()))
    return mmaOperandLayout(shape, mma.getVersion(), mma.getWarpsPerCTA(), getOpIdx(), getKWidth());
  auto blocked = llvm::cast<BlockedAttr>(getParent());
  Coordinates registers(blocked.getSizePerThread());
  unsigned k = shape.rank() - 1 - getOpIdx();
  registers[k] = shape.extents()[k];
  return blockedLayout(shape, registers, blocked.getThreadsPerWarp(), blocked.getWarpsPerCTA(),
                       blocked.getOrder());
}

unsigned SliceAttr::getRank() const {
  return llvm::cast<RegisterLayoutAttr>(getParent()).getRank() - 1;
}
int64_t SliceAttr::getNumWarps() const {
  return llvm::cast<RegisterLayoutAttr>(getParent()).getNumWarps();
}
Expected<RegisterLayout> SliceAttr::build(const Shape &shape) const {
  Coordinates extents(shape.extents());
  extents.insert(extents.begin() + getDim(), 1);
  Expected<RegisterLayout> parent =
      llvm::cast<RegisterLayoutAttr>(getParent()).build(Shape(extents));
  if (!parent)
    return parent.takeError();
  return sliceLayout(*parent, getDim());
}

unsigned LinearAttr::getRank() const { return getLanes().front().size(); }
int64_t LinearAttr::getNumWarps() const { return bit(getWarps().size()); }
Expected<RegisterLayout> LinearAttr::build(const Shape &shape) const {
  return linearLayout(shape, coordinatesIn(getRegisters()), coordinatesIn(getLanes()),
                      coordinatesIn(getWarps()));
}

Expected<SharedLayout> SwizzledAttr::build(const Shape &shape) const {
  if (Error error = checkRank(getOrder().size(), shape))
    return error;
  return swizzledLayout(shape, getVec(), getPerPhase(), getMaxPhase(), getOrder());
}

Expected<SharedLayout> MmaSharedAttr::build(const Shape &shape) const {
  return mmaSharedLayout(shape, getSwizzlingByteWidth(), getElementBitWidth(), getTransposed());
}

Expected<SharedLayout> SharedLinearAttr::build(const Shape &shape) const {
  if (!getOffset().empty())
    if (Error error = checkRank(getOffset().front().size(), shape))
      return error;
  return SharedLayout::fromBases(shape, coordinatesIn(getOffset()));
}

static std::string textOf(Attribute attribute) {
  std::string text;
  llvm::raw_string_ostream(text) << attribute;
  return text;
}

Expected<RegisterLayout> resolveRegisterLayout(Attribute layout, ArrayRef<int64_t> extents) {
  auto named = dyn_cast_if_present<RegisterLayoutAttr>(layout);
  if (!named)
    return formatError(
        "{0} is not a register layout; use a blocked, MMA, slice, dot-operand or linear "
        "one",
        textOf(layout));
  if (Error error = Shape::check(extents))
    return error;
  Shape shape(extents);
  if (Error error = checkRank(named.getRank(), shape))
    return error;
  Expected<RegisterLayout> result = named.build(shape);
  if (result && result->numRegisters() > Shape::kMaxElements)
    return formatError(
        "the layout gives each thread {0} registers of the {1} tile; use a smaller tile "
        "or fewer copies",
        result->numRegisters(), shapeText(extents));
  return result;
}

Expected<SharedLayout> resolveSharedLayout(Attribute layout, ArrayRef<int64_t> extents) {
  auto named = dyn_cast_if_present<SharedLayoutAttr>(layout);
  if (!named)
    return formatError(
        "{0} is not a shared layout; use a swizzled, mma_shared or shared_linear one",
        textOf(layout));
  if (Error error = Shape::check(extents))
    return error;
  return named.build(Shape(extents));
}

LinearAttr toAttribute(MLIRContext *context, const RegisterLayout &layout) {
  auto spell = [&](ArrayRef<Bits> bases) {
    return llvm::map_to_vector(bases, [&](Bits index) {
      return DenseI64ArrayAttr::get(context, layout.shape.coordinatesOf(index));
    });
  };
  return LinearAttr::get(context, spell(layout.registers), spell(layout.lanes),
                         spell(layout.warps));
}

SharedLinearAttr toAttribute(MLIRContext *context, const SharedLayout &layout) {
  return SharedLinearAttr::get(context,
                               llvm::map_to_vector(layout.bases(), [&](const Coordinates &basis) {
                                 return DenseI64ArrayAttr::get(context, basis);
                               }));
}

Attribute transposeLayout(Attribute layout, ArrayRef<int64_t> shape, ArrayRef<int64_t> order) {
  MLIRContext *context = layout.getContext();
  auto renumber = [&](ArrayRef<int64_t> dims) { return permute(invertOrder(order), dims); };
  if (auto blocked = llvm::dyn_cast<BlockedAttr>(layout))
    return BlockedAttr::get(context, permute(blocked.getSizePerThread(), order),
                            permute(blocked.getThreadsPerWarp(), order),
                            permute(blocked.getWarpsPerCTA(), order), renumber(blocked.getOrder()));
  if (isa<RegisterLayoutAttr>(layout))
    return toAttribute(context,
                       llvm::cantFail(resolveRegisterLayout(layout, shape)).transposed(order));
  if (auto swizzled = llvm::dyn_cast<SwizzledAttr>(layout))
    return SwizzledAttr::get(context, swizzled.getVec(), swizzled.getPerPhase(),
                             swizzled.getMaxPhase(), renumber(swizzled.getOrder()));

  SharedLayout moved = llvm::cantFail(resolveSharedLayout(layout, shape)).transposed(order);
  if (auto mma = llvm::dyn_cast<MmaSharedAttr>(layout)) {
    auto flipped = MmaSharedAttr::get(context, mma.getSwizzlingByteWidth(),
                                      mma.getElementBitWidth(), !mma.getTransposed());
    if (llvm::expectedToOptional(flipped.build(moved.shape)) == moved)
      return flipped;
  }
  return toAttribute(context, moved);
}

} // namespace tilewright::tile
