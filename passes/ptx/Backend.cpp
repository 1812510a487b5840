#include "passes/ptx/Backend.h"

#include "dialect/layout/Errors.h"

#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/IPO/AlwaysInliner.h"
#include "llvm/Transforms/Scalar.h"

#include <mutex>
#include <stdexcept>

namespace tilewright {
namespace {

constexpr llvm::StringLiteral kTriple = "nvptx64-nvidia-cuda";

struct BackendFailure : std::runtime_error {
  using runtime_error::runtime_error;
};

void initializeBackend() {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // LLVM 19 offers these only as global options.
  auto enable = [](llvm::StringRef name) {
    static_cast<llvm::cl::opt<bool> *>(llvm::cl::getRegisteredOptions().lookup(name))
        ->setValue(true);
  };
  enable("nvptx-short-ptr");      // Shared addresses take one register.
  enable("disable-machine-sink"); // A load that sinks into a branch loses its source line.
  // LLVM would end the process. Unwinding through it leaks a little memory instead.
  llvm::install_fatal_error_handler(
      [](void *, const char *reason, bool) { throw BackendFailure(reason); });
}

std::unique_ptr<llvm::TargetMachine> createMachine(llvm::StringRef chip, bool fusesFloats) {
  std::string unused;
  llvm::TargetOptions options;
  options.AllowFPOpFusion = fusesFloats ? llvm::FPOpFusion::Fast : llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(kTriple.str(), unused)
          ->createTargetMachine(kTriple, chip, "+ptx84", options, llvm::Reloc::PIC_));
}

bool isLibdeviceDeclaration(const llvm::Function &function) {
  return function.isDeclaration() && !function.use_empty() &&
         function.getName().starts_with("__nv_") && function.getName() != "__nvvm_reflect";
}

Error linkLibdevice(llvm::Module &module, llvm::StringRef path) {
  auto needed = llvm::find_if(module, isLibdeviceDeclaration);
  if (needed == module.end())
    return Error::success();
  llvm::SMDiagnostic why;
  std::unique_ptr<llvm::Module> library =
      path.empty() ? nullptr : llvm::getLazyIRFileModule(path, why, module.getContext());
  if (!library)
    return formatError("the kernel calls {0}, but libdevice could not be read from '{1}'; pass "
                       "libdevice=PATH, with the libdevice.10.bc of Triton or the CUDA toolkit",
                       needed->getName(), path);
  llvm::SmallPtrSet<llvm::Function *, 4> own;
  for (llvm::Function &function : module) {
    llvm::Function *defined = library->getFunction(function.getName());
    if (!function.isDeclaration())
      own.insert(&function);
    else if (isLibdeviceDeclaration(function) &&
             (!defined || defined->getFunctionType() != function.getFunctionType()))
      return formatError(
          "libdevice has no function {0} with these argument and result types; check "
          "both against its manual. In Python, pass the full name and dtype= if they differ",
          function.getName());
  }
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    return formatError("libdevice at '{0}' could not be linked; pass another libdevice=PATH", path);
  for (llvm::Function &function : module) {
    if (function.isDeclaration() || own.contains(&function))
      continue;
    // A call anywhere in a kernel makes ptxas serialise its wgmmas.
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
  return Error::success();
}

/// Tells LLVM what MLIR cannot: which inline PTX is pure, and that the rest may involve other
/// lanes.
void describeInlinePtx(llvm::Function &function) {
  function.setConvergent();
  for (llvm::Instruction &instruction : llvm::instructions(function)) {
    auto *call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (!call || !call->isInlineAsm())
      continue;
    call->setDoesNotThrow();
    if (llvm::cast<llvm::InlineAsm>(call->getCalledOperand())->hasSideEffects()) {
      call->setConvergent();
    } else {
      call->setDoesNotAccessMemory();
      call->addFnAttr(llvm::Attribute::WillReturn);
    }
  }
}

void replaceFirst(std::string &text, llvm::StringRef from, llvm::StringRef to) {
  if (size_t at = text.find(from); at != std::string::npos)
    text.replace(at, from.size(), to);
}

void throwOnError(const llvm::DiagnosticInfo *info, void *) {
  if (info->getSeverity() != llvm::DS_Error)
    return;
  std::string message;
  llvm::raw_string_ostream stream(message);
  llvm::DiagnosticPrinterRawOStream printer(stream);
  info->print(printer);
  throw BackendFailure(message);
}

Expected<std::string> compile(llvm::Module &module, llvm::StringRef target,
                              llvm::StringRef libdevice, bool fusesFloats) {
  // LLVM 19 knows nothing past sm_90a, and emits nothing that sm_100a lacks.
  bool isBlackwell = target == "sm_100a";
  std::unique_ptr<llvm::TargetMachine> machine =
      createMachine(isBlackwell ? "sm_90a" : target, fusesFloats);
  module.setTargetTriple(kTriple);
  module.setDataLayout(machine->createDataLayout());
  module.getContext().setDiagnosticHandlerCallBack(throwOnError);
  for (llvm::Function &function : module)
    if (!function.isDeclaration())
      describeInlinePtx(function);
  if (Error error = linkLibdevice(module, libdevice))
    return error;

  // The lowering has already chosen the instructions, and ptxas optimises again. LLVM's full
  // pipeline would double the compile time, and rewrite the address arithmetic for the worse.
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
  passes.add(llvm::createAlwaysInlinerLegacyPass());
  passes.add(llvm::createEarlyCSEPass());
  llvm::SmallString<0> buffer;
  llvm::raw_svector_ostream stream(buffer);
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile))
    return formatError("this build of LLVM cannot emit PTX; use the one in environment.yml");
  passes.run(module);

  std::string ptx(buffer);
  if (isBlackwell) {
    // Only a kernel that needs the newer version asks for it, since an older ptxas refuses that.
    static const llvm::Regex usesFabric(
        R"(fabric\.(try_|submit|wait)|::fabric|fabric::|layout::v1)");
    replaceFirst(ptx, ".version 8.4", usesFabric.match(ptx) ? ".version 9.3" : ".version 8.7");
    replaceFirst(ptx, ".target sm_90a", ".target sm_100a");
  }
  return ptx;
}

} // namespace

Expected<std::string> compileToPtx(llvm::Module &module, llvm::StringRef target,
                                   llvm::StringRef libdevice, bool fusesFloats) {
  static std::once_flag once;
  std::call_once(once, initializeBackend);
  try {
    return compile(module, target, libdevice, fusesFloats);
  } catch (const BackendFailure &failure) {
    return formatError(
        "LLVM could not compile the kernel: {0}; check any inline PTX, and otherwise "
        "report this as a fault in Tilewright",
        failure.what());
  }
}

} // namespace tilewright
