#include "dialect/hopper/Ops.h"
#include "dialect/layout/Boxes.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "dialect/hopper/Dialect.cpp.inc"
#include "dialect/hopper/Enums.cpp.inc"
#include "dialect/hopper/Interfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/hopper/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/hopper/Ops.cpp.inc"

namespace tilewright::hopper {

namespace {
/// A constant tile has the layout of its role, so it must not be hoisted out of it.
struct RoleFolding : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;
  bool shouldMaterializeInto(Region *region) const final {
    return isa<RoleOp>(region->getParentOp());
  }
};
} // namespace

void HopperDialect::initialize() {
  addInterfaces<RoleFolding>();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/hopper/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/hopper/Ops.cpp.inc"
      >();
}

using Row = tile::Discardable;

constexpr Row kDiscardables[] = {
    {kRole, Row::on<tile::ThreadIdOp>, Row::is<StringAttr>, "a string"},
    {DescriptorType::kExtents, Row::onArgument, Row::is<UnitAttr>, "a flag with no value"},
};

LogicalResult HopperDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  return tile::verifyDiscardable(kDiscardables, op, attribute);
}

LogicalResult HopperDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned argument,
                                                      NamedAttribute attribute) {
  return tile::verifyDiscardable(kDiscardables, op, attribute, argument);
}

Type DescriptorType::parse(AsmParser &parser) {
  SMLoc place = parser.getCurrentLocation();
  tile::SharedType buffer;
  int64_t rank = 0;
  if (parser.parseLess() || parser.parseType(buffer) || parser.parseComma() ||
      parser.parseKeyword("rank") || parser.parseEqual() || parser.parseInteger(rank))
    return {};
  bool isSigned = false, fillsNan = false;
  if (succeeded(parser.parseOptionalComma())) {
    isSigned = succeeded(parser.parseOptionalKeyword("signed"));
    fillsNan = !isSigned;
    if (fillsNan && parser.parseKeyword("nan", " or 'signed'"))
      return {};
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<DescriptorType>(place, parser.getContext(), buffer, rank, isSigned,
                                           fillsNan);
}

void DescriptorType::print(AsmPrinter &printer) const {
  printer << "<" << Type(getTile()) << ", rank = " << getRank() << (getIsSigned() ? ", signed" : "")
          << (getFillsNan() ? ", nan" : "") << ">";
}

LogicalResult DescriptorType::verify(tile::ErrorEmitter emitError, tile::SharedType buffer,
                                     int64_t rank, bool isSigned, bool fillsNan) {
  constexpr int64_t kMaxTensorRank = 5;
  Type element = buffer.getElementType();
  auto least = int64_t(buffer.getShape().size());
  if (buffer.getSlots())
    return emitError() << "a descriptor moves one buffer at a time; remove 'slots'";
  if (rank < least || rank > kMaxTensorRank)
    return emitError() << "TMA moves a " << shapeText(buffer.getShape())
                       << " tile of a tensor of rank " << least << " to " << kMaxTensorRank
                       << ", not " << rank << "; merge or add dimensions";
  if (isSigned && !llvm::isa<IntegerType>(element))
    return emitError() << "only integers can be signed, not " << element << "; remove 'signed'";
  if (fillsNan && (!llvm::isa<FloatType>(element) || tile::elementBytes(element) < 2))
    return emitError() << "TMA fills only f16, bf16, f32 and f64 with NaN, not " << element
                       << "; fill with zero";
  return tile::report(
      planBoxes(buffer.getWholeLayout(), buffer.getShape(), tile::elementBytes(element))
          .takeError(),
      emitError);
}

} // namespace tilewright::hopper
