// The grammar and the registration of Triton's ops and types.
#include "dialect/triton/Ops.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

Type pointeesOf(Type pointers) {
  auto pointer = dyn_cast<PointerType>(getElementTypeOrSelf(pointers));
  return pointer ? tile::withElement(pointers, pointer.getPointee()) : pointers;
}

/// `A -> B`, or the 2022 `(A) -> B`.
static ParseResult parseArrow(OpAsmParser &parser, Type &from, Type &to) {
  bool classic = succeeded(parser.parseOptionalLParen());
  return failure(parser.parseType(from) || (classic && parser.parseRParen()) ||
                 parser.parseArrow() || parser.parseType(to));
}

static void printArrow(OpAsmPrinter &printer, Operation *, Type from, Type to) {
  printer << from << " -> " << to;
}

/// One type for two results.
static ParseResult parseTwice(OpAsmParser &parser, Type &first, Type &second) {
  ParseResult result = parser.parseType(first);
  second = first;
  return result;
}

static void printTwice(OpAsmPrinter &printer, Operation *, Type first, Type) { printer << first; }

/// The type of the pointers, or in 2022 that of the values which they point to.
static ParseResult parsePointers(OpAsmParser &parser, Type &type) {
  if (parser.parseType(type))
    return failure();
  if (Type element = getElementTypeOrSelf(type); !isa<PointerType>(element))
    type = tile::withElement(type, PointerType::get(type.getContext(), element));
  return success();
}

static void printPointers(OpAsmPrinter &printer, Operation *, Type type) { printer << type; }

/// In 2022 the offsets were i32, and their type was left out.
static ParseResult parsePointersAndOffsets(OpAsmParser &parser, Type &pointers, Type &offsets) {
  if (parser.parseType(pointers))
    return failure();
  offsets = tile::withElement(pointers, parser.getBuilder().getI32Type());
  return failure(succeeded(parser.parseOptionalComma()) && parser.parseType(offsets));
}

static void printPointersAndOffsets(OpAsmPrinter &printer, Operation *, Type pointers,
                                    Type offsets) {
  printer << pointers << ", " << offsets;
}

/// Two types that may each lack their name: `<f16>, <tensor<64x64xf16>>`.
static ParseResult parseDescribed(OpAsmParser &parser, Type &pointer, Type &descriptor) {
  auto read = [&](Type &type, Type (*parseBody)(AsmParser &)) -> ParseResult {
    OptionalParseResult named = parser.parseOptionalType(type);
    if (!named.has_value())
      type = parseBody(parser);
    return success(type && (!named.has_value() || succeeded(*named)));
  };
  return failure(read(pointer, PointerType::parse) || parser.parseComma() ||
                 read(descriptor, TensorDescType::parse));
}

static void printDescribed(OpAsmPrinter &printer, Operation *, Type pointer, Type descriptor) {
  printer << pointer << ", " << descriptor;
}

} // namespace tilewright::triton

#include "dialect/triton/Enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/triton/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/triton/CoreOps.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/triton/GpuOps.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/triton/NvidiaOps.cpp.inc"

namespace tilewright::triton {

CoreDialect::CoreDialect(MLIRContext *context)
    : ReadOnlyDialect(getDialectNamespace(), context, TypeID::get<CoreDialect>()) {
  addTypes<PointerType, TensorDescType>();
  addOperations<
#define GET_OP_LIST
#include "dialect/triton/CoreOps.cpp.inc"
      >();
}

GpuDialect::GpuDialect(MLIRContext *context)
    : ReadOnlyDialect(getDialectNamespace(), context, TypeID::get<GpuDialect>()) {
  context->loadDialect<CoreDialect>();
  addTypes<MemDescType, TokenType>();
  addOperations<
#define GET_OP_LIST
#include "dialect/triton/GpuOps.cpp.inc"
      >();
}

NvidiaDialect::NvidiaDialect(MLIRContext *context)
    : ReadOnlyDialect(getDialectNamespace(), context, TypeID::get<NvidiaDialect>()) {
  addOperations<
#define GET_OP_LIST
#include "dialect/triton/NvidiaOps.cpp.inc"
      >();
}

/// An argument's SSA name is its name in the Python source, unless MLIR made it up.
static DictionaryAttr withName(const OpAsmParser::Argument &argument, Builder &builder) {
  NamedAttrList attributes(argument.attrs);
  StringRef name = argument.ssaName.name.drop_front(), number = name;
  number.consume_front("arg");
  if (!attributes.get("tile.name") && (number.empty() || !llvm::all_of(number, llvm::isDigit)))
    attributes.set("tile.name", builder.getStringAttr(name));
  return attributes.getDictionary(builder.getContext());
}

ParseResult FuncOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  StringRef visibility;
  if (succeeded(parser.parseOptionalKeyword(&visibility, {"public", "private", "nested"})))
    state.addAttribute(getSymVisibilityAttrName(state.name), builder.getStringAttr(visibility));
  StringAttr name;
  SmallVector<OpAsmParser::Argument> arguments;
  SmallVector<Type> inputs, results;
  if (parser.parseSymbolName(name, getSymNameAttrName(state.name), state.attributes) ||
      parser.parseArgumentList(arguments, AsmParser::Delimiter::Paren, /*allowType=*/true,
                               /*allowAttrs=*/true) ||
      parser.parseOptionalArrowTypeList(results) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return failure();
  SmallVector<Attribute> attributes;
  for (const OpAsmParser::Argument &argument : arguments) {
    inputs.push_back(argument.type);
    attributes.push_back(withName(argument, builder));
  }
  state.addAttribute(getArgAttrsAttrName(state.name), builder.getArrayAttr(attributes));
  state.addAttribute(getFunctionTypeAttrName(state.name),
                     TypeAttr::get(builder.getFunctionType(inputs, results)));
  return parser.parseRegion(*state.addRegion(), arguments);
}

void FuncOp::print(OpAsmPrinter &printer) {
  printer << " " << getSymVisibility().value_or("public") << " ";
  printer.printSymbolName(getSymName());
  printer << "(";
  llvm::interleaveComma(getBody().getArguments(), printer, [&](BlockArgument argument) {
    ArrayRef<NamedAttribute> attributes;
    if (ArrayAttr all = getArgAttrsAttr())
      attributes = llvm::cast<DictionaryAttr>(all[argument.getArgNumber()]).getValue();
    printer.printRegionArgument(argument, attributes);
  });
  printer << ")";
  printer.printOptionalArrowTypeList(getFunctionType().getResults());
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), getAttributeNames());
  printer << " ";
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

LogicalResult FuncOp::verify() {
  if (getBody().getArgumentTypes() != getFunctionType().getInputs() ||
      (getArgAttrs() && getArgAttrs()->size() != getBody().getNumArguments()))
    return emitOpError() << "has arguments that differ from its type " << getFunctionType()
                         << "; make them agree";
  return success();
}

ParseResult BarrierOp::parse(OpAsmParser &parser, OperationState &state) {
  StringRef kind;
  do {
    if (parser.parseKeyword(&kind))
      return failure();
  } while (succeeded(parser.parseOptionalVerticalBar()));
  return parser.parseOptionalAttrDict(state.attributes);
}

void BarrierOp::print(OpAsmPrinter &printer) { printer << " all"; }

ParseResult WarpSpecializeOp::parse(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> captures;
  if (parser.parseOperandList(captures, AsmParser::Delimiter::Paren) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes) || parser.parseKeyword("default") ||
      parser.parseRegion(*state.addRegion()))
    return failure();
  SmallVector<int32_t> warps;
  while (succeeded(parser.parseOptionalKeyword("partition" + std::to_string(warps.size())))) {
    SmallVector<OpAsmParser::Argument> arguments;
    if (parser.parseArgumentList(arguments, AsmParser::Delimiter::Paren, /*allowType=*/true) ||
        parser.parseKeyword("num_warps") || parser.parseLParen() ||
        parser.parseInteger(warps.emplace_back()) || parser.parseRParen() ||
        parser.parseRegion(*state.addRegion(), arguments))
      return failure();
  }
  state.addAttribute(getPartitionNumWarpsAttrName(state.name),
                     parser.getBuilder().getDenseI32ArrayAttr(warps));
  FunctionType type;
  if (parser.parseColonType(type))
    return failure();
  state.addTypes(type.getResults());
  return parser.resolveOperands(captures, type.getInputs(), parser.getNameLoc(), state.operands);
}

void WarpSpecializeOp::print(OpAsmPrinter &printer) {
  printer << "(" << getCaptures() << ")";
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), {getPartitionNumWarpsAttrName()});
  printer << " default ";
  printer.printRegion(getDefaultRegion());
  for (auto [index, region, warps] : llvm::enumerate(getPartitions(), getPartitionNumWarps())) {
    printer << " partition" << index << "(";
    llvm::interleaveComma(region.getArguments(), printer,
                          [&](BlockArgument argument) { printer.printRegionArgument(argument); });
    printer << ") num_warps(" << warps << ") ";
    printer.printRegion(region, /*printEntryBlockArgs=*/false);
  }
  printer << " : ";
  printer.printFunctionalType(*this);
}

LogicalResult WarpSpecializeOp::verify() {
  size_t count = getPartitions().size();
  if (getPartitionNumWarps().size() != count ||
      getRequestedRegisters().value_or(getPartitionNumWarps()).size() != count)
    return emitOpError() << "has " << count << " partitions; give each its warps and its registers";
  if (getDefaultRegion().getNumArguments())
    return emitOpError() << "has arguments in its default region; use the values from outside";
  for (auto [region, warps] : llvm::zip(getPartitions(), getPartitionNumWarps())) {
    if (region.getArgumentTypes() != getCaptures().getTypes())
      return emitOpError() << "has a partition whose arguments are not what it captures; give each "
                              "partition all of those";
    if (warps < 1 || warps > int(kMaxWarps) || !llvm::has_single_bit(unsigned(warps)))
      return emitOpError() << "has a partition of " << warps << " warps; use 1, 2, 4, 8 or 16";
  }
  return success();
}

void LoadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  if (getIsVolatile()) // So that it is neither merged with another nor removed.
    effects.emplace_back(MemoryEffects::Write::get());
}

} // namespace tilewright::triton
