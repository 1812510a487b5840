#include "dialect/tile/Types.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#define GET_TYPEDEF_CLASSES
#include "dialect/tile/Types.cpp.inc"

namespace tilewright::tile {

void TileDialect::registerTypes() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/tile/Types.cpp.inc"
      >();
}

bool isElementType(Type type) {
  if (auto integer = llvm::dyn_cast<IntegerType>(type))
    return integer.isSignless() && llvm::is_contained({1u, 8u, 16u, 32u, 64u}, integer.getWidth());
  if (auto pointer = llvm::dyn_cast<LLVM::LLVMPointerType>(type))
    return pointer.getAddressSpace() == 0;
  return isa<Float8E4M3FNType, Float8E5M2Type, Float16Type, BFloat16Type, Float32Type, Float64Type>(
      type);
}

Error checkElementType(Type type) {
  if (isElementType(type))
    return Error::success();
  return formatError(
      "{0} is not an element type; use i1, i8, i16, i32, i64, f8E4M3FN, f8E5M2, f16, "
      "bf16, f32, f64 or a pointer",
      type);
}

unsigned elementBytes(Type type) {
  type = getElementTypeOrSelf(type);
  return type.isIntOrFloat() ? llvm::divideCeil(type.getIntOrFloatBitWidth(), 8) : 8;
}

Error checkTileType(Type type) {
  auto tensor = llvm::dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return formatError("{0} is not a tile; use a tensor with a fixed shape", type);
  if (Error error = checkElementType(tensor.getElementType()))
    return error;
  if (!tensor.getEncoding())
    return Shape::check(tensor.getShape());
  return resolveRegisterLayout(tensor.getEncoding(), tensor.getShape()).takeError();
}

bool isTileType(Type type) {
  return isa<RankedTensorType>(type) && !llvm::errorToBool(checkTileType(type));
}

bool hasLayout(Type type) {
  auto tensor = llvm::dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getEncoding();
}

RegisterLayout layoutOf(Type type) {
  auto tensor = llvm::cast<RankedTensorType>(type);
  return llvm::cantFail(resolveRegisterLayout(tensor.getEncoding(), tensor.getShape())).distinct();
}

Type withElement(Type type, Type element) {
  if (auto tensor = llvm::dyn_cast<RankedTensorType>(type))
    return RankedTensorType::get(tensor.getShape(), element, tensor.getEncoding());
  return element;
}

Type pointersLike(Type type) {
  return withElement(type, LLVM::LLVMPointerType::get(type.getContext()));
}

Type maskLike(Type type) { return withElement(type, IntegerType::get(type.getContext(), 1)); }

RankedTensorType withLayout(Type type, Attribute layout) {
  auto tensor = llvm::cast<RankedTensorType>(type);
  return RankedTensorType::get(tensor.getShape(), tensor.getElementType(), layout);
}

Type SharedType::parse(AsmParser &parser) {
  SMLoc place = parser.getCurrentLocation();
  SmallVector<int64_t> shape, whole;
  Type element;
  Attribute layout;
  int64_t slots = 0;
  if (parser.parseLess() || parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) || parser.parseComma() || parser.parseAttribute(layout))
    return {};
  if (succeeded(parser.parseOptionalComma())) {
    if (succeeded(parser.parseOptionalKeyword("slots"))) {
      if (parser.parseEqual() || parser.parseInteger(slots))
        return {};
      if (slots == 0)
        return parser.emitError(place, "an array needs at least 1 slot"), Type();
    } else if (parser.parseKeyword("within", " or 'slots'") || parser.parseEqual() ||
               parser.parseDimensionList(whole, /*allowDynamic=*/false, /*withTrailingX=*/false)) {
      return {};
    }
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<SharedType>(place, parser.getContext(), ArrayRef(shape), element, layout,
                                       slots, ArrayRef(whole.empty() ? shape : whole));
}

void SharedType::print(AsmPrinter &printer) const {
  printer << "<" << shapeText(getShape()) << "x" << getElementType() << ", " << getLayout();
  if (getSlots())
    printer << ", slots = " << getSlots();
  if (isSlice())
    printer << ", within = " << shapeText(getWholeShape());
  printer << ">";
}

LogicalResult SharedType::verify(ErrorEmitter emitError, ArrayRef<int64_t> shape, Type element,
                                 Attribute layout, int64_t slots, ArrayRef<int64_t> whole) {
  constexpr int64_t kMaxSlots = 4096;
  if (failed(report(checkElementType(element), emitError)) ||
      failed(report(Shape::check(shape), emitError)))
    return failure();
  if (slots < 0 || slots > kMaxSlots)
    return emitError() << "slots = " << slots << " must be from 1 to " << kMaxSlots;
  if (auto mma = llvm::dyn_cast<MmaSharedAttr>(layout);
      mma && mma.getElementBitWidth() != 8 * int64_t(elementBytes(element)))
    return emitError() << "the layout has elementBitWidth = " << mma.getElementBitWidth()
                       << ", but " << element << " takes " << 8 * elementBytes(element)
                       << " bits; make them agree";
  Expected<SharedLayout> resolved = resolveSharedLayout(layout, whole);
  if (!resolved)
    return report(resolved.takeError(), emitError);
  if (shape == whole)
    return success();
  if (slots || !llvm::all_of_zip(shape, whole, std::less_equal<>()))
    return emitError() << "a " << shapeText(shape) << " slice does not fit within one "
                       << shapeText(whole) << " buffer; take a smaller one of the same rank";
  return report(resolved->addresses().slice(shape).takeError(), emitError);
}

SharedLayout SharedType::getWholeLayout() const {
  return llvm::cantFail(resolveSharedLayout(getLayout(), getWholeShape()));
}

AddressMap SharedType::getAddresses() const {
  AddressMap whole = getWholeLayout().addresses();
  return isSlice() ? llvm::cantFail(whole.slice(getShape())) : whole;
}

int64_t SharedType::getAlignment() const {
  return std::clamp<int64_t>(getWholeLayout().swizzlePeriod() * elementBytes(getElementType()), 128,
                             1024);
}

static int64_t unpaddedBytes(SharedType type) {
  return Shape(type.getWholeShape()).elements() * elementBytes(type.getElementType());
}

int64_t SharedType::getSlotBytes() const {
  return int64_t(llvm::alignTo(unpaddedBytes(*this), getAlignment()));
}

int64_t SharedType::getBytes() const {
  return getSlots() ? getSlots() * getSlotBytes() : unpaddedBytes(*this);
}

} // namespace tilewright::tile
