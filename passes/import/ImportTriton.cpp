// The pass: from the module's attributes and a function's signature to a kernel.
#include "dialect/hopper/Ops.h"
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

struct Settings {
  int64_t warps = 0;
  IntegerAttr maxRegisters;
};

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
                         "num_ctas=1";
  } else if (name == "threads-per-warp") {
    if (value != kWarpSize)
      return refuse() << ", but a warp has 32 threads; compile the kernel for an NVIDIA target";
  } else if (name == "maxnreg") {
    settings.maxRegisters = Builder(module).getI64IntegerAttr(value);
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
  if (auto named = argument.getLoc()->findInstanceOf<NameLoc>())
    attributes.set(tile::KernelOp::kName, named.getName());
  for (NamedAttribute attribute : given ? given.getValue() : std::nullopt) {
    StringRef name = attribute.getName();
    if (name == "tt.divisibility")
      attributes.set(tile::KernelOp::kDivisibility, attribute.getValue());
    else if (name == tile::KernelOp::kName)
      attributes.set(name, attribute.getValue());
    else if (!llvm::is_contained({"tt.contiguity", "tt.constancy", "tt.pointer_range",
                                  "tt.max_divisibility", "tt.nv_tma_desc"},
                                 name))
      return b.emitError() << "argument " << argument.getArgNumber() << " has the attribute "
                           << attribute.getName()
                           << ", whose meaning Tilewright does not know; remove it";
  }
  return attributes.getDictionary(b.getContext());
}

LogicalResult importKernel(Importer &b, Operation *function, const Settings &settings) {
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
    FailureOr<DictionaryAttr> ours = importArgumentAttributes(
        b, argument, given ? cast<DictionaryAttr>(given[argument.getArgNumber()]) : nullptr);
    if (failed(ours))
      return failure();
    attributes.push_back(*ours);
    places.push_back(argument.getLoc());
  }

  auto kernel = b.create<tile::KernelOp>(TypeRange(), ValueRange());
  kernel.setSymNameAttr(SymbolTable::getSymbolName(function));
  kernel.setFunctionType(b.getFunctionType(types, {}));
  kernel.setNumWarps(settings.warps);
  kernel.setMaxRegistersAttr(settings.maxRegisters);
  kernel.setArgAttrsAttr(b.getArrayAttr(attributes));
  Block *body = b.createBlock(&kernel.getBody(), {}, types, places);
  FailureOr<SmallVector<Value>> results = b.inlineFunction(function, body->getArguments());
  if (failed(results))
    return failure();
  if (!results->empty())
    return function->emitOpError()
           << "returns a value, which a kernel cannot; store it through a pointer";
  b.create<tile::ReturnOp>();
  return success();
}

LogicalResult importModule(ModuleOp module) {
  SmallVector<Operation *> functions;
  for (Operation &op : module)
    if (isTritonFunction(&op))
      functions.push_back(&op);
  if (functions.empty())
    return success();

  Settings settings;
  for (NamedAttribute attribute : module->getAttrs())
    if (failed(readSetting(module, attribute, settings)))
      return failure();
  if (!settings.warps)
    return emitError(module.getLoc()) << "the module does not say how many warps run it; add "
                                         "attributes {\"ttg.num-warps\" = 4 : i32}";

  Importer importer(module);
  bool found = false;
  for (Operation *function : functions) {
    if (SymbolTable::getSymbolVisibility(function) != SymbolTable::Visibility::Public)
      continue;
    found = true;
    if (failed(importKernel(importer, function, settings)))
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
  void runOnOperation() override {
    if (failed(triton::importModule(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace tilewright
