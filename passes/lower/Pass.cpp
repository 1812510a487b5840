// The lowering pass: the function around a thread's program, and what the host must know of it.
#include "passes/analysis/Alignment.h"
#include "passes/analysis/Placement.h"
#include "passes/lower/hopper/Leader.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;
namespace json = llvm::json;

namespace tilewright::lower {

// Each file of rules defines one of these.
void addAtomicRules(Rules &);
void addAsyncCopyRules(Rules &);
void addBufferRules(Rules &);
void addControlRules(Rules &);
void addConversionRules(Rules &);
void addDebuggingRules(Rules &);
void addDotRules(Rules &);
void addGlobalRules(Rules &);
void addGridRules(Rules &);
void addIndexedRules(Rules &);
void addInlinePtxRules(Rules &);
void addMathRules(Rules &);
void addMbarrierRules(Rules &);
void addPackedRules(Rules &);
void addPieceRules(Rules &);
void addRandomRules(Rules &);
void addReduceRules(Rules &);
void addScanRules(Rules &);
void addRoleRules(Rules &);
void addShapeRules(Rules &);
void addSortRules(Rules &);
void addTmaRules(Rules &);
void addTeamRules(Rules &);
void addWgmmaRules(Rules &);

static const Rules &allRules() {
  static const Rules rules = [] {
    Rules all;
    addAtomicRules(all);
    addAsyncCopyRules(all);
    addBufferRules(all);
    addControlRules(all);
    addConversionRules(all);
    addDebuggingRules(all);
    addDotRules(all);
    addGlobalRules(all);
    addGridRules(all);
    addIndexedRules(all);
    addInlinePtxRules(all);
    addMathRules(all);
    addMbarrierRules(all);
    addPackedRules(all);
    addPieceRules(all);
    addRandomRules(all);
    addReduceRules(all);
    addScanRules(all);
    addRoleRules(all);
    addShapeRules(all);
    addSortRules(all);
    addTmaRules(all);
    addTeamRules(all);
    addWgmmaRules(all);
    return all;
  }();
  return rules;
}

/// The kernel's name, with what PTX does not allow in a name replaced.
static std::string entryName(tile::KernelOp kernel) {
  std::string name = kernel.getName().str();
  std::replace_if(name.begin(), name.end(), [](char c) { return !llvm::isAlnum(c); }, '_');
  bool isTaken =
      name == kSharedSymbol ||
      llvm::is_contained({"function_name", "inlined_at", "vprintf", "WARP_SZ"}, StringRef(name));
  return name.empty() || !llvm::isAlpha(name[0]) || isTaken ? "kernel_" + name : name;
}

static json::Object describeArgument(tile::KernelOp kernel, unsigned index) {
  Type type = kernel.getArgumentTypes()[index];
  auto spell = [](Type each) {
    return isa<LLVM::LLVMPointerType>(each) ? "ptr" : llvm::formatv("{0}", each).str();
  };
  auto name = kernel.getArgAttrOfType<StringAttr>(index, tile::KernelOp::kName);
  json::Object argument{{"name", name ? json::fixUTF8(name) : "arg" + std::to_string(index)},
                        {"type", spell(type)}};
  if (auto element = kernel.getArgAttrOfType<TypeAttr>(index, tile::KernelOp::kElement))
    argument["element"] = spell(element.getValue());
  if (auto step = kernel.getArgAttrOfType<IntegerAttr>(index, tile::KernelOp::kDivisibility))
    argument["divisibility"] = step.getValue().getZExtValue();
  // The rank of an array that also fills the arguments after its address: its extents are the i32.
  if (kernel.getArgAttr(index, hopper::DescriptorType::kExtents))
    argument["extents"] = kernel.getArgumentTypes()
                              .drop_front(index + 1)
                              .take_while([](Type each) { return each.isInteger(32); })
                              .size();
  return argument;
}

static json::Value toJson(Attribute attribute) {
  if (auto number = dyn_cast<IntegerAttr>(attribute))
    return number.getValue().trySExtValue();
  if (auto text = dyn_cast<StringAttr>(attribute))
    return json::fixUTF8(text);
  if (auto list = dyn_cast<ArrayAttr>(attribute))
    return json::Array(llvm::map_range(list, toJson));
  json::Object object;
  if (auto fields = dyn_cast<DictionaryAttr>(attribute))
    for (NamedAttribute field : fields)
      object[json::fixUTF8(field.getName())] = toJson(field.getValue());
  return object;
}

static json::Array listOf(tile::KernelOp kernel, StringRef name) {
  auto list = kernel->getAttrOfType<ArrayAttr>(name);
  return list ? json::Array(llvm::map_range(list, toJson)) : json::Array();
}

static std::optional<json::Array> describeArguments(tile::KernelOp kernel) {
  json::Array arguments;
  for (BlockArgument argument : kernel.getArguments()) {
    json::Object entry = describeArgument(kernel, argument.getArgNumber());
    if (isa<hopper::DescriptorType>(argument.getType())
            ? failed(describeDescriptor(argument, entry))
            : failed(tile::report(tile::checkElementType(argument.getType()), [&] {
                return kernel.emitOpError() << "argument " << argument.getArgNumber() << ": ";
              })))
      return std::nullopt;
    if (Attribute how = kernel.getArgAttr(argument.getArgNumber(), tile::kDerived))
      entry["derived"] = toJson(how);
    arguments.push_back(std::move(entry));
  }
  return arguments;
}

static std::string describeKernel(tile::KernelOp kernel, json::Array arguments, Lowering &b) {
  json::Array remarks = listOf(kernel, tile::kRemarks);
  llvm::append_range(remarks, b.takeRemarks());
  return llvm::formatv("{0}", json::Value(json::Object{
                                  {"name", entryName(kernel)},
                                  {"target", b.target.name},
                                  {"num_warps", kernel.getScopeWarps()},
                                  {"shared_bytes", sharedBytesOf(kernel)},
                                  {"cluster_size", kernel.getClusterSize()},
                                  {"dependent_launch", kernel.getDependentLaunch()},
                                  {"arguments", std::move(arguments)},
                                  {"disjoint", listOf(kernel, tile::kDisjoint)},
                                  {"remarks", std::move(remarks)},
                              }));
}

static LLVM::LLVMFuncOp createEntry(OpBuilder &builder, tile::KernelOp kernel) {
  Location loc = kernel.getLoc();
  builder.create<LLVM::GlobalOp>(loc, LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                                 /*isConstant=*/false, LLVM::Linkage::External, kSharedSymbol,
                                 Attribute(), /*alignment=*/1024, /*addrSpace=*/3);
  auto passed = llvm::map_to_vector(kernel.getArgumentTypes(), [&](Type each) -> Type {
    return isa<hopper::DescriptorType>(each) ? LLVM::LLVMPointerType::get(builder.getContext())
                                             : registerType(each);
  });
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(builder.getContext()), passed);
  auto entry = builder.create<LLVM::LLVMFuncOp>(loc, entryName(kernel), type);
  for (auto [index, each] : llvm::enumerate(kernel.getArgumentTypes()))
    if (isa<hopper::DescriptorType>(each))
      passDescriptorByValue(entry, index);
  entry->setAttr("nvvm.kernel", builder.getUnitAttr());
  entry->setAttr("nvvm.reqntid",
                 builder.getDenseI32ArrayAttr(int32_t(kernel.getScopeWarps() * kWarpSize)));
  if (std::optional<uint64_t> cap = kernel.getMaxRegisters())
    entry->setAttr("nvvm.maxnreg", builder.getI32IntegerAttr(int32_t(*cap)));
  return entry;
}

/// Rules compute for every register what only some may need. Removing the rest here is far cheaper
/// than carrying it through the later passes.
static void removeUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        removeUnused(nested);
    auto ptx = dyn_cast<LLVM::InlineAsmOp>(op);
    if (op.use_empty() && op.getNumRegions() == 0 &&
        (ptx ? !ptx.getHasSideEffects() : wouldOpBeTriviallyDead(&op)))
      op.erase();
  }
}

static LogicalResult lowerKernel(tile::KernelOp kernel) {
  std::optional<json::Array> arguments = describeArguments(kernel);
  if (!arguments)
    return failure();
  OpBuilder builder(kernel);
  auto device =
      builder.create<gpu::GPUModuleOp>(kernel.getLoc(), (kernel.getName() + "_module").str());
  builder.setInsertionPointToStart(device.getBody());
  Block *entry = createEntry(builder, kernel).addEntryBlock(builder);

  AlignmentAnalysis alignment(kernel);
  Lowering b(kernel, entry, allRules(), alignment);
  b.defineCarried(kernel.getArguments(), entry->getArguments());
  if (failed(b.lowerOps(kernel.getBody().front()))) {
    device.erase();
    return failure();
  }
  b.create<LLVM::ReturnOp>(ValueRange());
  removeUnused(*entry);
  kernel->getParentOp()->setAttr(tile::kInfo,
                                 b.getStringAttr(describeKernel(kernel, std::move(*arguments), b)));
  kernel.erase();
  return success();
}

} // namespace tilewright::lower

namespace tilewright {
#define GEN_PASS_DEF_LOWERTILES
#include "passes/lower/Passes.h.inc"

namespace {
/// Whether this pass has already run for the module's target, as when one pipeline follows another.
bool isLowered(ModuleOp module) {
  auto text = module->getAttrOfType<StringAttr>(tile::kInfo);
  auto info = llvm::expectedToOptional(json::parse(text ? text.getValue() : ""));
  const json::Object *fields = info ? info->getAsObject() : nullptr;
  return fields && fields->getString("target") == StringRef(Target::of(module).name) &&
         !module.getOps<gpu::GPUModuleOp>().empty();
}

struct LowerTiles : impl::LowerTilesBase<LowerTiles> {
  void runOnOperation() override {
    auto kernels = llvm::to_vector(getOperation().getOps<tile::KernelOp>());
    if (kernels.empty() && isLowered(getOperation()))
      return;
    if (kernels.size() != 1) {
      emitError(kernels.empty() ? getOperation().getLoc() : kernels[1].getLoc())
          << "the module has " << kernels.size()
          << " kernels; give it exactly one tile.kernel or public tt.func";
      return signalPassFailure();
    }
    if (failed(lower::lowerKernel(kernels.front())))
      signalPassFailure();
  }
};
} // namespace

} // namespace tilewright
