// Triton's types, and the ops that have been renamed or that we do not read.
#include "dialect/triton/Ops.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

MLIR_DEFINE_EXPLICIT_TYPE_ID(tilewright::triton::CoreDialect)
MLIR_DEFINE_EXPLICIT_TYPE_ID(tilewright::triton::GpuDialect)
MLIR_DEFINE_EXPLICIT_TYPE_ID(tilewright::triton::NvidiaDialect)
MLIR_DEFINE_EXPLICIT_TYPE_ID(tilewright::triton::ClassicGpuDialect)

namespace tilewright::triton {

/// `#ttg.shared_memory` says nothing that its buffer's type does not, so it is only a marker.
constexpr StringLiteral kSharedMemory = "shared_memory";

ReadOnlyDialect::ReadOnlyDialect(StringRef name, MLIRContext *context, TypeID id)
    : Dialect(name, context, id) {
  context->loadDialect<tile::TileDialect>();
  // An unknown op in the generic form then reaches the importer, which can suggest a remedy.
  allowUnknownOperations();
}

ClassicGpuDialect::ClassicGpuDialect(MLIRContext *context)
    : ReadOnlyDialect(getDialectNamespace(), context, TypeID::get<ClassicGpuDialect>()) {
  context->loadDialect<GpuDialect>(); // A pass may not load it, and may need it.
}

std::optional<RegisteredOperationName> currentName(OperationName name) {
  std::string current = llvm::StringSwitch<StringRef>(name.getStringRef())
                            .Case("triton_gpu.cmpi", "arith.cmpi")
                            .Case("triton_gpu.cmpf", "arith.cmpf")
                            .Cases("triton_gpu.select", "tt.select", "arith.select")
                            .Case("tt.br", "cf.br")
                            .Case("tt.cond_br", "cf.cond_br")
                            .Case("tt.view", "tt.reshape")
                            .Default("")
                            .str();
  if (current.empty() && name.getDialectNamespace() == ClassicGpuDialect::getDialectNamespace())
    current = ("ttg." + name.stripDialect()).str();
  if (current.empty())
    return std::nullopt;
  name.getContext()->getOrLoadDialect(StringRef(current).split('.').first);
  return RegisteredOperationName::lookup(current, name.getContext());
}

std::string unsupportedOpText(StringRef name) {
  if (name == "tt.reduce" || name == "tt.scan")
    return "is imported only in today's form, with a combiner region; write it so";
  StringRef remedy =
      llvm::StringSwitch<StringRef>(name)
          .Cases("tt.make_tensor_ptr", "tt.advance",
                 "give it the kernel's asm[\"ttir\"], in which Triton has lowered this op")
          .Case("ttg.inline_asm", "use inline_asm_elementwise")
          .Default("rewrite the kernel with the ops that docs/triton-ir.md lists");
  return ("is not an op that Tilewright imports; " + remedy).str();
}

static ParseResult parseUndefinedOp(OpAsmParser &parser, OperationState &state) {
  std::optional<RegisteredOperationName> current = currentName(state.name);
  if (!current)
    return parser.emitError(parser.getNameLoc()) << unsupportedOpText(state.name.getStringRef());
  state.name = *current;
  return current->getParseAssemblyFn()(parser, state);
}

std::optional<Dialect::ParseOpHook> ReadOnlyDialect::getParseOperationHook(StringRef) const {
  return ParseOpHook(parseUndefinedOp);
}

/// `<name = value, ...>`, as a dictionary of the values that are words. The others, such as the
/// fraction of an L2 policy, are hints that we do not take.
static Attribute parseCachePolicy(AsmParser &parser) {
  NamedAttrList fields;
  auto parseField = [&]() -> ParseResult {
    StringRef name, word;
    Attribute other;
    if (parser.parseKeyword(&name) || parser.parseEqual())
      return failure();
    if (failed(parser.parseOptionalKeyword(&word)))
      return parser.parseAttribute(other);
    fields.set(name, parser.getBuilder().getStringAttr(word));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseField))
    return {};
  return fields.getDictionary(parser.getContext());
}

Attribute ReadOnlyDialect::parseAttribute(DialectAsmParser &parser, Type) const {
  SMLoc place = parser.getCurrentLocation();
  StringRef kind;
  if (parser.parseKeyword(&kind))
    return {};
  if (kind == kSharedMemory)
    return StringAttr::get(getContext(), kSharedMemory);
  if (kind == "cache_policy")
    return parseCachePolicy(parser);
  return parseLayout(parser, kind, place,
                     getNamespace() == ClassicGpuDialect::getDialectNamespace());
}

Type MemDescType::parse(AsmParser &parser) {
  SmallVector<int64_t> shape, allocShape;
  Type element;
  Attribute layout, space;
  if (parser.parseLess() || parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(element) || parser.parseComma() || parser.parseAttribute(layout))
    return {};
  bool isMutable = false;
  while (succeeded(parser.parseOptionalComma())) {
    SMLoc place = parser.getCurrentLocation();
    if (succeeded(parser.parseOptionalKeyword("mutable"))) {
      isMutable = true;
    } else if (space) {
      allocShape.clear();
      if (parser.parseDimensionList(allocShape, /*allowDynamic=*/false, /*withTrailingX=*/false))
        return {};
    } else if (parser.parseAttribute(space)) {
      return {};
    } else if (space != parser.getBuilder().getStringAttr(kSharedMemory)) {
      parser.emitError(place) << space << " is not a memory space; write #ttg.shared_memory";
      return {};
    }
  }
  if (parser.parseGreater())
    return {};
  return get(parser.getContext(), shape, element, layout, isMutable,
             allocShape.empty() ? shape : allocShape);
}

void MemDescType::print(AsmPrinter &printer) const {
  printer << "<";
  for (int64_t extent : getShape())
    printer << extent << "x";
  printer << getElementType() << ", " << getLayout() << ", #ttg." << kSharedMemory;
  if (getIsMutable())
    printer << ", mutable";
  if (getAllocShape() != getShape())
    printer << ", " << shapeText(getAllocShape());
  printer << ">";
}

/// An address space is a number until Triton 3.8, and then a name.
static ParseResult parseAddressSpace(AsmParser &parser, int64_t &space) {
  std::string name;
  if (failed(parser.parseOptionalString(&name)))
    return parser.parseInteger(space);
  space = llvm::StringSwitch<int64_t>(name).Case("global", 1).Case("constant", 4).Default(0);
  return success();
}

Type PointerType::parse(AsmParser &parser) {
  constexpr int64_t kGlobal = 1, kConstant = 4;
  Type pointee;
  int64_t space = kGlobal;
  SMLoc place = parser.getCurrentLocation();
  if (parser.parseLess() || parser.parseType(pointee) ||
      (succeeded(parser.parseOptionalComma()) && parseAddressSpace(parser, space)) ||
      parser.parseGreater())
    return {};
  if (space != kGlobal && space != kConstant) {
    parser.emitError(place) << "a pointer to address space " << space
                            << " cannot be imported; use a pointer to global memory";
    return {};
  }
  if (llvm::isa<ShapedType>(pointee)) {
    parser.emitError(place) << "a block pointer cannot be imported; give Tilewright the kernel's "
                               "asm[\"ttir\"], in which Triton has lowered them";
    return {};
  }
  return PointerType::get(parser.getContext(), pointee);
}

/// `<tensor<64x64xf16, #layout>>` until Triton 3.7, and then `<64x64xf16, #layout>`.
Type TensorDescType::parse(AsmParser &parser) {
  SMLoc place = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type type;
  Attribute layout;
  if (parser.parseLess() || parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
      parser.parseType(type) ||
      (succeeded(parser.parseOptionalComma()) && parser.parseAttribute(layout)) ||
      parser.parseGreater())
    return {};
  auto block = shape.empty()         ? llvm::dyn_cast<RankedTensorType>(type)
               : type.isIntOrFloat() ? RankedTensorType::get(shape, type, layout)
                                     : RankedTensorType();
  if (block && block.getRank() && block.hasStaticShape())
    return get(parser.getContext(), block);
  parser.emitError(place) << "a descriptor needs the shape and the elements of its block, as in "
                             "!tt.tensordesc<64x64xf16>";
  return {};
}

Type ReadOnlyDialect::parseType(DialectAsmParser &parser) const {
  getContext()->loadDialect<CoreDialect, GpuDialect>();
  SMLoc place = parser.getCurrentLocation();
  StringRef kind;
  if (parser.parseKeyword(&kind))
    return {};
  if (kind == "ptr")
    return PointerType::parse(parser);
  if (kind == "memdesc")
    return MemDescType::parse(parser);
  if (kind == "async.token")
    return TokenType::get(getContext());
  if (kind == "tensordesc")
    return TensorDescType::parse(parser);
  parser.emitError(place) << "!" << getNamespace() << "." << kind
                          << " is not a type that Tilewright imports; use !tt.ptr, "
                             "!tt.tensordesc, !ttg.memdesc or !ttg.async.token";
  return {};
}

void ReadOnlyDialect::printType(Type type, DialectAsmPrinter &printer) const {
  if (auto pointer = dyn_cast<PointerType>(type)) {
    printer << "ptr<" << pointer.getPointee() << ">";
  } else if (auto descriptor = dyn_cast<TensorDescType>(type)) {
    printer << "tensordesc<" << descriptor.getBlock() << ">";
  } else if (auto buffer = dyn_cast<MemDescType>(type)) {
    printer << "memdesc";
    buffer.print(printer);
  } else {
    printer << "async.token";
  }
}

} // namespace tilewright::triton
