// libtilewright.so: the compiler as C functions, which compiler/_native.py calls through ctypes.
//
// Nothing here depends on Python, so one build serves every version of it. A function that can fail
// returns what `runSession` does, and the caller passes that to `tilewright_free`. Several threads
// may call at once.
#include "dialect/hopper/Ops.h"
#include "dialect/layout/Boxes.h"
#include "dialect/tile/Attributes.h"
#include "passes/Pipeline.h"
#include "passes/reader/Reader.h"
#include "passes/reader/SourceChecks.h"
#include "python/native/Session.h"

#include "mlir-c/RegisterEverything.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/Support/ErrorHandling.h"

#include <mutex>

using namespace mlir;
using namespace tilewright;
using namespace tilewright::native;
namespace json = llvm::json;

namespace {

/// Text that we printed ourselves needs no checks and no rewriting, and is not verified here.
OwningOpRef<ModuleOp> read(MLIRContext *context, StringRef text, StringRef name,
                           bool isGenerated = false) {
  if (isGenerated)
    return parseSourceString<ModuleOp>(text, ParserConfig(context, /*verifyAfterParse=*/false),
                                       name);
  if (std::optional<SourceFault> fault = findSourceFault(text)) {
    emitError(FileLineColLoc::get(context, name, fault->line, fault->column), fault->message);
    return nullptr;
  }
  return parseSourceString<ModuleOp>(normalizeSource(text, name), context, name);
}

/// parseAttribute would print its errors, and not report them, so the text is read as an attribute
/// of a module. It starts on line 2.
Attribute readAttribute(MLIRContext *context, StringRef text, StringRef name) {
  std::string source = ("module attributes {python.read =\n" + text + "\n} {}").str();
  OwningOpRef<ModuleOp> module = read(context, source, name);
  return module ? module->getOperation()->getAttr("python.read") : nullptr;
}

LogicalResult runPipeline(ModuleOp module, StringRef pipeline, bool isVerified) {
  auto passes = PassManager::on<ModuleOp>(module.getContext(), PassManager::Nesting::Implicit);
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  if (failed(parsePassPipeline(pipeline, passes, stream)))
    return emitError(UnknownLoc::get(module.getContext()))
           << "cannot read the pipeline '" << pipeline << "': " << StringRef(problem).trim();
  return success((isVerified || succeeded(verify(module))) && succeeded(passes.run(module)));
}

json::Value textOf(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, OpPrintingFlags().enableDebugInfo());
  return toJson(std::move(text));
}

/// Adds the odd digit of `dim` to `bases`; see `Layout.bases`.
void addRepeat(json::Object &bases, const Shape &shape, unsigned dim, int64_t stride) {
  Coordinates step(shape.rank());
  step[dim] = int64_t(1) << shape.bits(dim);
  bases.try_emplace("repeat", json::Array())
      .first->second.getAsArray()
      ->push_back(json::Object{
          {"basis", json::Array(step)}, {"count", shape.odd(dim)}, {"stride", stride}});
}

json::Object basesOf(const RegisterLayout &layout) {
  auto coordinates = [&](const Basis &basis) {
    json::Array list;
    for (Bits index : basis)
      list.push_back(json::Array(layout.shape.coordinatesOf(index)));
    return list;
  };
  json::Object bases{{"register", coordinates(layout.registers)},
                     {"lane", coordinates(layout.lanes)},
                     {"warp", coordinates(layout.warps)}};
  int64_t stride = int64_t(1) << layout.registers.size();
  for (unsigned dim = layout.shape.rank(); dim--; stride *= layout.shape.odd(dim))
    if (layout.shape.odd(dim) > 1)
      addRepeat(bases, layout.shape, dim, stride);
  return bases;
}

json::Object basesOf(const SharedLayout &layout) {
  json::Array offset;
  json::Object bases;
  int64_t stride = 1;
  for (SharedLayout::Digit digit : layout.digits) {
    if (digit.oddOf < 0)
      offset.push_back(json::Array(layout.shape.coordinatesOf(digit.index)));
    else
      addRepeat(bases, layout.shape, digit.oddOf, stride);
    stride *= digit.oddOf < 0 ? 2 : layout.shape.odd(digit.oddOf);
  }
  bases["offset"] = std::move(offset);
  return bases;
}

/// The fields of `Boxes` in compiler/_types.py.
json::Array boxesOf(hopper::DescriptorType descriptor) {
  tile::SharedType buffer = descriptor.getTile();
  Boxes boxes = llvm::cantFail(planBoxes(buffer.getWholeLayout(), buffer.getShape(),
                                         tile::elementBytes(buffer.getElementType())));
  return json::Array{json::Array(boxes.order), json::Array(boxes.extents), boxes.swizzleBytes,
                     int64_t(boxes.all.size())};
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Call this first.
void tilewright_initialize() {
  static std::once_flag once;
  std::call_once(once, [] {
    mlirRegisterAllPasses();
    registerPasses();
    // By default LLVM would end the process, which is the user's.
    llvm::install_fatal_error_handler(
        [](void *, const char *reason, bool) { throw std::runtime_error(reason); });
  });
}

void tilewright_free(char *outcome) { free(outcome); }

/// Loads our dialects into a context of MLIR's Python bindings.
void tilewright_register(MlirContext context) { loadDialects(unwrap(context)); }

/// Verifies a module of MLIR's Python bindings. The result is its text.
char *tilewright_print(MlirModule wrapped) {
  ModuleOp module = unwrap(wrapped);
  return runSession(module.getContext(), [&](MLIRContext *) -> json::Value {
    return succeeded(verify(module)) ? textOf(module) : nullptr;
  });
}

/// Runs a pipeline, if there is one. The result is the module's text.
char *tilewright_transform(MlirStringRef text, MlirStringRef name, bool isGenerated,
                           MlirStringRef pipeline) {
  return runSession([&](MLIRContext *context) -> json::Value {
    OwningOpRef<ModuleOp> module = read(context, unwrap(text), unwrap(name), isGenerated);
    if (!module ||
        (pipeline.length && failed(runPipeline(*module, unwrap(pipeline), !isGenerated))))
      return nullptr;
    return textOf(*module);
  });
}

/// Runs tile-to-ptx. The result is the PTX and the kernel's description.
char *tilewright_compile(MlirStringRef text, MlirStringRef name, bool isGenerated,
                         MlirStringRef options) {
  return runSession([&](MLIRContext *context) -> json::Value {
    OwningOpRef<ModuleOp> module = read(context, unwrap(text), unwrap(name), isGenerated);
    std::string pipeline = ("tile-to-ptx{" + unwrap(options) + "}").str();
    if (!module || failed(runPipeline(*module, pipeline, !isGenerated)))
      return nullptr;
    json::Array parts;
    for (StringRef part : {"tile.ptx", "tile.info"})
      parts.push_back(toJson(module->getOperation()->getAttrOfType<StringAttr>(part).str()));
    return parts;
  });
}

/// The result is the attribute's text in our spelling, and its bases.
char *tilewright_resolve_layout(MlirStringRef text, MlirStringRef name, const int64_t *extents,
                                size_t rank) {
  return runSession([&](MLIRContext *context) -> json::Value {
    Attribute attribute = readAttribute(context, unwrap(text), unwrap(name));
    if (!attribute)
      return nullptr;
    auto describe = [&](auto layout) -> json::Value {
      if (!layout) {
        emitError(UnknownLoc::get(context)) << llvm::toString(layout.takeError());
        return nullptr;
      }
      std::string spelling;
      llvm::raw_string_ostream(spelling) << attribute;
      return json::Array{toJson(spelling), basesOf(*layout)};
    };
    ArrayRef<int64_t> shape(extents, rank);
    return isa<tile::SharedLayoutAttr>(attribute)
               ? describe(tile::resolveSharedLayout(attribute, shape))
               : describe(tile::resolveRegisterLayout(attribute, shape));
  });
}

/// Verifies a type. The result is the boxes of a descriptor, and empty for any other type.
char *tilewright_check_type(MlirStringRef text) {
  return runSession([&](MLIRContext *context) -> json::Value {
    Attribute attribute = readAttribute(context, unwrap(text), "<type>");
    if (!attribute)
      return nullptr;
    auto descriptor = dyn_cast<hopper::DescriptorType>(cast<TypeAttr>(attribute).getValue());
    return descriptor ? boxesOf(descriptor) : json::Array();
  });
}

} // extern "C"
#pragma GCC visibility pop
