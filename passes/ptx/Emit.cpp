#include "dialect/tile/Discardable.h"
#include "passes/analysis/SourcePlace.h"
#include "passes/ptx/Backend.h"
#include "passes/ptx/Passes.h"
#include "passes/target/Target.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/BinaryFormat/Dwarf.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/BuryPointer.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_EMITPTX
#include "passes/ptx/Passes.h.inc"

/// A file's name as PTX can hold it: ptxas reads ASCII only, and no escapes.
static std::string printableName(StringRef name) {
  std::string text;
  for (char c : name)
    text += llvm::isPrint(c) && !StringRef("\"\\%").contains(c)
                ? std::string(1, c)
                : "%" + llvm::toHex(StringRef(&c, 1));
  return text.empty() ? "<unknown>" : text;
}

/// Gives each op a debug scope, so that the PTX gets its `.loc` lines and nothing more.
static void addLineInformation(LLVM::LLVMFuncOp function) {
  MLIRContext *context = function.getContext();
  auto fileOf = [&](FileLineColLoc place) {
    return LLVM::DIFileAttr::get(context, printableName(place.getFilename()), "");
  };
  auto start = sourcePlaceOf(function.getLoc());
  if (!start)
    start = FileLineColLoc::get(context, "", 0, 0);
  auto unit = LLVM::DICompileUnitAttr::get(
      DistinctAttr::create(UnitAttr::get(context)), llvm::dwarf::DW_LANG_C, fileOf(start),
      StringAttr::get(context, "Tilewright"),
      /*isOptimized=*/true, LLVM::DIEmissionKind::DebugDirectivesOnly);
  auto program = LLVM::DISubprogramAttr::get(
      context, DistinctAttr::create(UnitAttr::get(context)), unit, fileOf(start),
      function.getNameAttr(), function.getNameAttr(), fileOf(start), start.getLine(),
      start.getLine(), LLVM::DISubprogramFlags::Definition | LLVM::DISubprogramFlags::Optimized,
      LLVM::DISubroutineTypeAttr::get(context, llvm::dwarf::DW_CC_normal, {}));

  DenseMap<Location, Location> scoped;
  auto scope = [&](Location loc) {
    auto [entry, isNew] = scoped.try_emplace(loc, loc);
    if (isNew) {
      auto place = sourcePlaceOf(loc);
      place = place ? place : start;
      entry->second = FusedLoc::get(
          context, {place}, LLVM::DILexicalBlockFileAttr::get(context, program, fileOf(place), 0));
    }
    return entry->second;
  };
  function.getBody().walk([&](Operation *op) { op->setLoc(scope(op->getLoc())); });
  function->setLoc(FusedLoc::get(context, {start}, program));
}

namespace {
struct EmitPtx : impl::EmitPtxBase<EmitPtx> {
  using EmitPtxBase::EmitPtxBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto devices = module.getOps<gpu::GPUModuleOp>();
    if (!llvm::hasSingleElement(devices)) {
      emitError(module.getLoc()) << "there must be exactly one gpu.module; run -tile-to-nvvm first";
      return signalPassFailure();
    }
    gpu::GPUModuleOp device = *devices.begin();
    Location loc = device.getLoc();
    for (auto function : device.getOps<LLVM::LLVMFuncOp>())
      if (!function.isExternal())
        addLineInformation(function);

    auto context = std::make_unique<llvm::LLVMContext>();
    std::unique_ptr<llvm::Module> translated =
        translateModuleToLLVMIR(device, *context, "tilewright");
    if (!translated)
      return signalPassFailure();
    llvm::Expected<std::string> ptx =
        compileToPtx(*translated, Target::of(module).name, libdevice, fusesFloats);
    if (!ptx) {
      // A function is declared at its first call, which is the place for a complaint about it.
      std::string message = llvm::toString(ptx.takeError());
      for (auto function : device.getOps<LLVM::LLVMFuncOp>())
        if (function.isExternal() &&
            llvm::is_contained(llvm::split(message, ' '), function.getName()))
          loc = function.getLoc();
      emitError(loc) << message;
      // LLVM may have stopped in mid-pass, with IR that cannot be torn down safely.
      llvm::BuryPointer(std::move(translated));
      llvm::BuryPointer(std::move(context));
      return signalPassFailure();
    }
    module->setAttr(tile::kPtx, StringAttr::get(&getContext(), *ptx));
    device.erase();
  }
};
} // namespace

} // namespace tilewright
