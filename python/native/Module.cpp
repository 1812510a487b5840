// tilewright._native: what the upstream bindings cannot do for us.
//
// A function that can fail returns its result, or None, and the diagnostics. None of them holds
// Python's lock while it works, so threads with their own contexts compile side by side.
#include "dialect/hopper/Ops.h"
#include "dialect/layout/Boxes.h"
#include "dialect/tile/Attributes.h"
#include "passes/Pipeline.h"
#include "passes/reader/Reader.h"
#include "passes/reader/SourceChecks.h"

#include "mlir/Bindings/Python/PybindAdaptors.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/ErrorHandling.h"

namespace py = pybind11;
using namespace mlir;
using namespace tilewright;

namespace {

/// IR strings are bytes, and need not be UTF-8.
py::object toPython(const std::string &text) {
  return py::bytes(text).attr("decode")("utf-8", "replace");
}

/// Runs work on a context, and keeps its diagnostics as the fields of Python's `Diagnostic`.
class Session {
public:
  explicit Session(MLIRContext *context)
      : context(context), handler(context, [this](Diagnostic &diagnostic) { keep(diagnostic); }) {
    context->printOpOnDiagnostic(false);
  }

  /// Calls `work` without Python's lock. A fatal error in LLVM becomes a diagnostic.
  bool run(llvm::function_ref<LogicalResult()> work) {
    py::gil_scoped_release unlocked;
    try {
      return succeeded(work());
    } catch (const std::exception &error) {
      emitError(UnknownLoc::get(context)) << "code generation failed: " << error.what();
      return false;
    }
  }

  py::tuple outcome(const py::object &result) const {
    py::list diagnostics;
    for (const Kept &one : kept)
      diagnostics.append(py::make_tuple(one.severity, toPython(one.message), toPython(one.file),
                                        one.line, one.column));
    return py::make_tuple(result, diagnostics);
  }

private:
  static constexpr size_t kMostKept = 1000, kMostPlaces = 6, kLongestMessage = 8000;

  void keep(Diagnostic &diagnostic) {
    static const char *const severities[] = {"note", "warning", "error", "remark"};
    keep(severities[int(diagnostic.getSeverity())], diagnostic.str(), diagnostic.getLocation());
    for (Diagnostic &note : diagnostic.getNotes())
      keep(note);
  }

  /// The message goes to the first place in the location. Any others, such as the callers of an
  /// inlined function or the Python line behind Triton's IR, follow as notes.
  void keep(const char *severity, StringRef message, Location location) {
    if (kept.size() >= kMostKept)
      return;
    llvm::SmallSetVector<FileLineColLoc, kMostPlaces> places;
    location->walk([&](Location part) {
      if (auto place = dyn_cast<FileLineColLoc>(part))
        places.insert(place);
      return places.size() < kMostPlaces ? WalkResult::advance() : WalkResult::interrupt();
    });
    std::string text = message.take_front(kLongestMessage).str();
    if (places.empty())
      kept.push_back({severity, text, "", 0, 0});
    for (FileLineColLoc place : places) {
      bool first = place == places.front();
      kept.push_back({first ? severity : "note", first ? text : "that comes from here",
                      place.getFilename().str(), place.getLine(), place.getColumn()});
    }
  }

  struct Kept {
    std::string severity, message, file;
    unsigned line, column;
  };

  MLIRContext *context;
  std::vector<Kept> kept;
  ScopedDiagnosticHandler handler;
};

void registerOurDialects(MlirContext context) {
  DialectRegistry registry;
  registerDialects(registry);
  unwrap(context)->appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    unwrap(context)->getOrLoadDialect(name);
}

OwningOpRef<ModuleOp> read(MLIRContext *context, StringRef text, StringRef name) {
  if (std::optional<SourceFault> fault = findSourceFault(text)) {
    emitError(FileLineColLoc::get(context, name, fault->line, fault->column), fault->message);
    return nullptr;
  }
  return parseSourceString<ModuleOp>(normalizeSource(text, name), context, name);
}

py::tuple parseModule(MlirContext context, const std::string &text, const std::string &name) {
  Session session(unwrap(context));
  OwningOpRef<ModuleOp> module;
  bool parsed = session.run([&] {
    module = read(unwrap(context), text, name);
    return success(bool(module));
  });
  return session.outcome(parsed ? py::cast(wrap(module.release())) : py::none());
}

py::tuple runPipeline(MlirModule wrapped, const std::string &pipeline) {
  ModuleOp module = unwrap(wrapped);
  Session session(module.getContext());
  bool done = session.run([&]() -> LogicalResult {
    auto passes = PassManager::on<ModuleOp>(module.getContext(), PassManager::Nesting::Implicit);
    std::string problem;
    llvm::raw_string_ostream stream(problem);
    if (failed(parsePassPipeline(pipeline, passes, stream)))
      return emitError(UnknownLoc::get(module.getContext()))
             << "cannot read the pipeline '" << pipeline << "': " << StringRef(problem).trim();
    return success(succeeded(verify(module)) && succeeded(passes.run(module)));
  });
  return session.outcome(done ? py::object(py::bool_(true)) : py::none());
}

py::list toPython(const Coordinates &coordinates) {
  py::list list;
  for (int64_t coordinate : coordinates)
    list.append(coordinate);
  return list;
}

/// Adds the odd digit of `dim` to `bases`; see `Layout.bases`.
void addRepeat(py::dict &bases, const Shape &shape, unsigned dim, int64_t stride) {
  Coordinates step(shape.rank());
  step[dim] = int64_t(1) << shape.bits(dim);
  bases.attr("setdefault")("repeat", py::list())
      .attr("append")(py::dict(py::arg("basis") = toPython(step), py::arg("count") = shape.odd(dim),
                               py::arg("stride") = stride));
}

py::dict toPython(const RegisterLayout &layout) {
  auto coordinates = [&](const Basis &basis) {
    py::list list;
    for (Bits index : basis)
      list.append(toPython(layout.shape.coordinatesOf(index)));
    return list;
  };
  py::dict bases(py::arg("register") = coordinates(layout.registers),
                 py::arg("lane") = coordinates(layout.lanes),
                 py::arg("warp") = coordinates(layout.warps));
  int64_t stride = int64_t(1) << layout.registers.size();
  for (unsigned dim = layout.shape.rank(); dim--; stride *= layout.shape.odd(dim))
    if (layout.shape.odd(dim) > 1)
      addRepeat(bases, layout.shape, dim, stride);
  return bases;
}

py::dict toPython(const SharedLayout &layout) {
  py::list offset;
  py::dict bases(py::arg("offset") = offset);
  int64_t stride = 1;
  for (SharedLayout::Digit digit : layout.digits) {
    if (digit.oddOf < 0)
      offset.append(toPython(layout.shape.coordinatesOf(digit.index)));
    else
      addRepeat(bases, layout.shape, digit.oddOf, stride);
    stride *= digit.oddOf < 0 ? 2 : layout.shape.odd(digit.oddOf);
  }
  return bases;
}

/// The result is the attribute's text in our spelling, and its bases.
py::tuple resolveLayout(MlirContext wrapped, const std::string &text, const std::string &name,
                        const std::vector<int64_t> &shape) {
  MLIRContext *context = unwrap(wrapped);
  Session session(context);
  Attribute attribute;
  // parseAttribute would print its errors, and not report them, so the text is read as an
  // attribute of a module. It starts on line 2.
  session.run([&] {
    std::string source = "module attributes {tile.layout =\n" + text + "\n} {}";
    if (OwningOpRef<ModuleOp> module = read(context, source, name))
      attribute = module->getOperation()->getAttr("tile.layout");
    return success();
  });
  auto describe = [&](auto layout) -> py::object {
    if (!layout) {
      emitError(UnknownLoc::get(context)) << llvm::toString(layout.takeError());
      return py::none();
    }
    std::string spelling;
    llvm::raw_string_ostream(spelling) << attribute;
    return py::make_tuple(spelling, toPython(*layout));
  };
  if (!attribute)
    return session.outcome(py::none());
  return session.outcome(isa<tile::SharedLayoutAttr>(attribute)
                             ? describe(tile::resolveSharedLayout(attribute, shape))
                             : describe(tile::resolveRegisterLayout(attribute, shape)));
}

/// The fields of `Boxes` in compiler/_boxes.py.
py::tuple planDescriptor(MlirType descriptor) {
  tile::SharedType buffer = llvm::cast<hopper::DescriptorType>(unwrap(descriptor)).getTile();
  Boxes boxes = llvm::cantFail(planBoxes(buffer.getWholeLayout(), buffer.getShape(),
                                         tile::elementBytes(buffer.getElementType())));
  return py::make_tuple(toPython(boxes.order), toPython(boxes.extents), boxes.swizzleBytes,
                        boxes.all.size());
}

} // namespace

PYBIND11_MODULE(_native, module) {
  registerPasses();
  // By default LLVM would end the process, which is the user's.
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { throw std::runtime_error(reason); });

  module.def("register_dialects", registerOurDialects);
  module.def("parse_module", parseModule);
  module.def("run_pipeline", runPipeline);
  module.def("resolve_layout", resolveLayout);
  module.def("plan_boxes", planDescriptor);
}
