// An optimiser driver with Tilewright's dialects and passes, and one pass of its own.
#include "dialect/tile/Ops.h"
#include "passes/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;
namespace tile = tilewright::tile;

namespace {

/// Says how many values each thread holds after each layout conversion.
struct CountRegisters : PassWrapper<CountRegisters, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CountRegisters)

  StringRef getArgument() const override { return "count-registers"; }

  void runOnOperation() override {
    getOperation().walk([](tile::ConvertLayoutOp op) {
      RankedTensorType type = op.getType();
      auto layout = tile::resolveRegisterLayout(type.getEncoding(), type.getShape());
      if (layout)
        op.emitRemark() << layout->numRegisters() << " values in each thread";
      else
        op.emitRemark() << llvm::toString(layout.takeError());
    });
  }
};

} // namespace

int main(int argc, char **argv) {
  DialectRegistry registry;
  tilewright::registerDialects(registry);
  tilewright::registerPasses();
  PassRegistration<CountRegisters>();
  return asMainReturnCode(MlirOptMain(argc, argv, "An example driver\n", registry));
}
