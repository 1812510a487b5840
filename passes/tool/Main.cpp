// tilewright-opt: mlir-opt with Tilewright's dialects, passes and reader.
#include "passes/Pipeline.h"
#include "passes/reader/Reader.h"
#include "passes/reader/SourceChecks.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

// The C API holds the registration of all upstream dialects and passes compiled; the C++ headers
// for it take minutes to build.
#include "mlir-c/RegisterEverything.h"
#include "mlir/CAPI/IR.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlirRegisterAllDialects(wrap(&registry));
  mlirRegisterAllPasses();
  tilewright::registerDialects(registry);
  tilewright::registerPasses();

  auto [inputPath, outputPath] =
      mlir::registerAndParseCLIOptions(argc, argv, "Tilewright's optimiser driver\n", registry);
  llvm::InitLLVM llvm(argc, argv);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects())
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, inputPath, outputPath, registry));

  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input = mlir::openInputFile(inputPath, &problem);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? mlir::openOutputFile(outputPath, &problem) : nullptr;
  if (!output) {
    llvm::errs() << problem << "\n";
    return EXIT_FAILURE;
  }
  if (!input->getBuffer().starts_with("ML\xEFR")) { // Bytecode is read as it is.
    if (auto fault = tilewright::findSourceFault(input->getBuffer())) {
      llvm::errs() << input->getBufferIdentifier() << ":" << fault->line << ":" << fault->column
                   << ": error: " << fault->message << "\n";
      return EXIT_FAILURE;
    }
    input = llvm::MemoryBuffer::getMemBufferCopy(
        tilewright::normalizeSource(input->getBuffer(), input->getBufferIdentifier()),
        input->getBufferIdentifier());
  }
  if (mlir::failed(mlir::MlirOptMain(output->os(), std::move(input), registry, config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
