#include "dialect/tile/Attributes.h"
#include "passes/Pipeline.h"
#include "passes/import/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

using namespace mlir;

namespace tilewright {

void registerDialects(DialectRegistry &registry) {
  registry.insert<tile::TileDialect>();
  registerTritonDialects(registry);
  registry.insert<arith::ArithDialect, math::MathDialect, scf::SCFDialect>();
}

void registerPasses() {
  static std::once_flag once;
  std::call_once(once, [] {
    registerTransformsPasses();
    register_import_Passes();
  });
}

} // namespace tilewright
