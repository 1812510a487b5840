// The pass: from the module's attributes and a function's signature to a kernel.
#include "dialect/hopper/Ops.h"
#include "passes/analysis/SourcePlace.h"
#include "passes/import/Importer.h"
#include "passes/import/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

using namespace mlir;

namespace tilewright {

#define GEN_PASS_DEF_IMPORTTRITON
#include "passes/import/Passes.h.inc"

void registerTritonDialects(DialectRegistry &registry) {
  registry.insert<triton::CoreDialect, triton::GpuDialect, triton::NvidiaDialect,
                  triton::ClassicGpuDialect>();
  registry.insert<cf::ControlFlowDialect, func::FuncDialect, ub::UBDialect>();
}

namespace triton {
namespace {

/// The name of one of Triton's module attributes without its prefix; empty for any other.
StringRef settingName(NamedAttribute attribute) {
  auto [prefix, name] = attribute.getName().getValue().split('.');
  return llvm::is_contained({"tt", "ttg", "ttng", "triton_gpu"}, prefix) ? name : "";
}

/// Whether `op` is a function of Triton's. For a time those were `func.func`.
bool isTritonFunction(Operation *op) {
  if (!isa<func::FuncOp>(op))
    return isa<FuncOp>(op);
  auto isTritonOp = [](Operation *inner) {
    StringRef prefix = inner->getName().getDialectNamespace();
    return llvm::is_contained({"tt", "ttg", "ttng", "triton_gpu"}, prefix) ? WalkResult::interrupt()
                                                                           : WalkResult::advance();
  };
  return op->walk(isTritonOp).wasInterrupted() ||
         llvm::any_of(op->getParentOp()->getAttrs(),
                      [](NamedAttribute attribute) { return !settingName(attribute).empty(); });
}

/// Whether `module` is TTIR: Triton has not yet chosen any of its layouts.
bool lacksLayouts(ModuleOp module) {
  auto findLayout = [](Operation *op) {
    bool found = llvm::any_of(op->getResultTypes(), tile::hasLayout) ||
                 (isa_and_present<GpuDialect, NvidiaDialect>(op->getDialect()) &&
                  !isa<BarrierOp, LocalBarrierOp>(op));
    return found ? WalkResult::interrupt() : WalkResult::advance();
  };
  return !module.walk(findLayout).wasInterrupted();
}

/// Leaves each op only the line of Python that the user wrote, if it has one.
void keepPythonLines(ModuleOp module) {
  module.walk([](Operation *op) {
    if (FileLineColLoc place = sourcePlaceOf(op->getLoc()))
      op->setLoc(place);
  });
}

LogicalResult readSetting(ModuleOp module, NamedAttribute attribute, Settings &settings) {
  StringRef name = settingName(attribute);
  auto refuse = [&] {
    return emitError(module.getLoc())
           << "the module has " << attribute.getName() << " = " << attribute.getValue();
  };
  auto integer = dyn_cast<IntegerAttr>(attribute.getValue());
  bool hasBits = integer && !integer.getType().isInteger(0);
  int64_t value = hasBits ? integer.getValue().trySExtValue().value_or(0) : 0;
  if (name == "num-warps") {
    if (value < 1 || value > kMaxWarps || !llvm::has_single_bit(uint64_t(value)))
      return refuse() << "; use 1, 2, 4, 8, 16 or 32 warps";
    settings.warps = value;
  } else if (name == "num-ctas") {
    if (value != 1)
      return refuse() << ", but Tilewright keeps a tile in one block; compile the kernel with "
                         "num_ctas=1, or give Tilewright its TTIR";
  } else if (name == "threads-per-warp") {
    if (value != kWarpSize)
      return refuse() << ", but a warp has 32 threads; compile the kernel for an NVIDIA target";
  } else if (name == "maxnreg") {
    settings.maxRegisters = value;
  } else if (!llvm::is_contained({"", "target", "compute-capability", "shared", "total-num-warps",
                                  "tensor_memory_size", "global_scratch_memory_size",
                                  "global_scratch_memory_alignment", "two-ctas"},
                                 name)) {
    return refuse() << ", whose meaning Tilewright does not know; remove it";
  }
  return success();
}

/// Whether a descriptor is followed by its tensor's extents and strides, as Triton passes them.
bool hasExtents(BlockArgument argument) {
  auto descriptor = dyn_cast<TensorDescType>(argument.getType());
  if (!descriptor)
    return false;
  size_t rank = descriptor.getBlock().getRank();
  Builder builder(argument.getContext());
  SmallVector<Type> expected(rank, builder.getI32Type());
  expected.append(rank, builder.getI64Type());
  ValueRange rest = argument.getOwner()->getArguments().drop_front(argument.getArgNumber() + 1);
  return llvm::equal(rest.take_front(2 * rank).getTypes(), expected);
}

FailureOr<DictionaryAttr> importArgumentAttributes(Importer &b, BlockArgument argument,
                                                   DictionaryAttr given) {
  NamedAttrList attributes;
  if (auto pointer = dyn_cast<PointerType>(argument.getType()))
    attributes.set(tile::KernelOp::kElement,
                   TypeAttr::get(b.importType(pointer.getPointee(), argument.getLoc())));
  if (hasExtents(argument))
    attributes.set(hopper::DescriptorType::kExtents, b.getUnitAttr());
  if (isa<TupleType>(b.typeOf(argument))) {
    if (!hasExtents(argument))
      return b.emitError() << "argument " << argument.getArgNumber()
                           << " is a descriptor with no layout; pass its extents as i32 and its "
                              "strides as i64 right after it, as Triton does";
    Type element = cast<TensorDescType>(argument.getType()).getBlock().getElementType();
    attributes.set(tile::KernelOp::kElement,
                   TypeAttr::get(isa<IntegerType>(element)
                                     ? b.getIntegerType(element.getIntOrFloatBitWidth())
                                     : element));
    attributes.set(tile::KernelOp::kDivisibility, b.getI64IntegerAttr(16));
  }
  if (auto named = argument.getLoc()->findInstanceOf<NameLoc>())
    attributes.set(tile::KernelOp::kName, named.getName());
  for (NamedAttribute attribute : given ? given.getValue() : std::nullopt) {
    StringRef name = attribute.getName();
    if (name == "tt.divisibility")
      attributes.set(tile::KernelOp::kDivisibility, attribute.getValue());
    else if (name == tile::KernelOp::kName)
      attributes.set(name, attribute.getValue());
    else if (!llvm::is_contained({"tt.contiguity", "tt.constancy", "tt.pointer_range",
                                  "tt.max_divisibility", "tt.nv_tma_desc", "tt.pointee_type"},
                                 name))
      return b.emitError() << "argument " << argument.getArgNumber() << " has the attribute "
                           << attribute.getName()
                           << ", whose meaning Tilewright does not know; remove it";
  }
  return attributes.getDictionary(b.getContext());
}

/// What the function's arguments become. A view is made of its address and the arguments after it.
SmallVector<Value> importArguments(Importer &b, Operation *function) {
  SmallVector<Value> given(b.kernel.getArguments()), values = given;
  int64_t descriptors = 0;
  for (BlockArgument argument : function->getRegion(0).getArguments()) {
    if (!isa<TensorDescType>(argument.getType()))
      continue;
    bool hasNan = llvm::is_contained(b.settings.nanPadded, descriptors++);
    unsigned index = argument.getArgNumber();
    if (auto view = dyn_cast<TupleType>(b.typeOf(argument))) {
      SmallVector<Value> parts{given[index], b.constant(hasNan, 1)};
      llvm::append_range(parts, ArrayRef(given).slice(index + 1, view.size() - 2));
      values[index] = packView(b, parts);
    }
  }
  return values;
}

void applySettings(Importer &b, bool isTtir) {
  constexpr int64_t kFewestRegisters = 24, kMostRegisters = 255, kShortestFp8Sum = 32;
  const Settings &settings = b.settings;
  b.kernel.setNumWarps(settings.warps);
  if (settings.maxRegisters)
    b.kernel.setMaxRegisters(std::clamp(settings.maxRegisters, kFewestRegisters, kMostRegisters));
  b.kernel.setDependentLaunch(settings.dependentLaunch);
  if (settings.cooperative)
    b.kernel->setAttr(tile::kUnscheduled, b.getUnitAttr());
  if (!isTtir)
    return;
  b.kernel->setAttr(tile::kUnorderedUpdates, b.getStringAttr("all"));
  if (b.longestFp8Sum >= kShortestFp8Sum)
    b.kernel->setAttr(tile::kFp8Wgmma, b.getI64IntegerAttr(b.longestFp8Sum.value_or(0)));
}

LogicalResult importKernel(Importer &b, Operation *function, bool isTtir) {
  b.setLoc(function->getLoc());
  b.setInsertionPointAfter(function); // So that a call of its name still finds the function.
  for (NamedAttribute attribute : function->getDiscardableAttrs())
    if (attribute.getName() != "noinline")
      return function->emitOpError() << "has the attribute " << attribute.getName()
                                     << ", whose meaning Tilewright does not know; remove it";
  auto given = function->getAttrOfType<ArrayAttr>("arg_attrs");
  SmallVector<Type> types;
  SmallVector<Location> places;
  SmallVector<Attribute> attributes;
  for (BlockArgument argument : function->getRegion(0).getArguments()) {
    if (!types.emplace_back(b.typeOf(argument)))
      return failure();
    if (auto view = dyn_cast<TupleType>(types.back()))
      types.back() = view.getType(0);
    FailureOr<DictionaryAttr> ours = importArgumentAttributes(
        b, argument, given ? cast<DictionaryAttr>(given[argument.getArgNumber()]) : nullptr);
    if (failed(ours))
      return failure();
    attributes.push_back(*ours);
    places.push_back(argument.getLoc());
  }

  auto kernel = b.kernel = b.create<tile::KernelOp>(TypeRange(), ValueRange());
  kernel.setSymNameAttr(SymbolTable::getSymbolName(function));
  kernel.setFunctionType(b.getFunctionType(types, {}));
  kernel.setArgAttrsAttr(b.getArrayAttr(attributes));
  b.createBlock(&kernel.getBody(), {}, types, places);
  FailureOr<SmallVector<Value>> results = b.inlineFunction(function, importArguments(b, function));
  if (failed(results))
    return failure();
  if (!results->empty())
    return function->emitOpError()
           << "returns a value, which a kernel cannot; store it through a pointer";
  b.create<tile::ReturnOp>();
  applySettings(b, isTtir);
  flattenViews(kernel);
  finishRoles(b);
  return success();
}

LogicalResult importModule(ModuleOp module, Settings settings, bool onlyPythonLines) {
  SmallVector<Operation *> functions;
  for (Operation &op : module)
    if (isTritonFunction(&op))
      functions.push_back(&op);
  if (functions.empty())
    return success();

  bool isTtir = lacksLayouts(module);
  if (onlyPythonLines)
    keepPythonLines(module);
  if (isTtir && !settings.warps && llvm::all_of(module->getAttrs(), [](NamedAttribute attribute) {
        return settingName(attribute).empty();
      }))
    settings.warps = kWarpgroupWarps; // Triton's default.
  for (NamedAttribute attribute : module->getAttrs())
    if (failed(readSetting(module, attribute, settings)))
      return failure();
  if (!settings.warps)
    return emitError(module.getLoc()) << "the module does not say how many warps run it; add "
                                         "attributes {\"ttg.num-warps\" = 4 : i32}";

  Importer importer(module, settings);
  bool found = false;
  for (Operation *function : functions) {
    if (SymbolTable::getSymbolVisibility(function) != SymbolTable::Visibility::Public)
      continue;
    found = true;
    if (failed(importKernel(importer, function, isTtir)))
      return failure();
  }
  if (!found)
    return emitError(functions.front()->getLoc())
           << "the module has no public function; mark the kernel 'public'";

  for (Operation *function : functions)
    function->erase();
  for (NamedAttribute attribute : module->getAttrDictionary())
    if (!settingName(attribute).empty())
      module->removeAttr(attribute.getName());
  return success();
}

} // namespace
} // namespace triton

namespace {

struct ImportTriton : impl::ImportTritonBase<ImportTriton> {
  using ImportTritonBase::ImportTritonBase;

  void runOnOperation() override {
    triton::Settings settings{numWarps,        maxRegisters, dependentLaunch, cooperative,
                              keepsSubnormals, awaitsWrites, nanPadded};
    if (failed(triton::importModule(getOperation(), settings, onlyPythonLines)))
      signalPassFailure();
  }
};

} // namespace
} // namespace tilewright
