// A thread's place in the grid, and barriers.
#include "passes/lower/Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace tilewright::lower {

template <typename Op, typename X, typename Y, typename Z>
static LogicalResult lowerGridRegister(Op op, Lowering &b) {
  Type type = b.getI32Type();
  b.define(op, ValueRange(op.getAxis() == tile::Axis::X   ? b.pure<X>(type, {})
                          : op.getAxis() == tile::Axis::Y ? b.pure<Y>(type, {})
                                                          : b.pure<Z>(type, {})));
  return success();
}

static LogicalResult lowerThreadId(tile::ThreadIdOp op, Lowering &b) {
  b.define(op, ValueRange(b.thread()));
  return success();
}

static LogicalResult lowerBarrier(tile::BarrierOp op, Lowering &b) {
  op.getWarp() ? b.warpBarrier() : b.scopeBarrier();
  b.remark(op, "barrier", llvm::json::Object{{"scope", op.getWarp() ? "warp" : "block"}});
  return success();
}

void addGridRules(Rules &rules) {
  rules.add(
      lowerGridRegister<tile::ProgramIdOp, NVVM::BlockIdXOp, NVVM::BlockIdYOp, NVVM::BlockIdZOp>);
  rules.add(
      lowerGridRegister<tile::NumProgramsOp, NVVM::GridDimXOp, NVVM::GridDimYOp, NVVM::GridDimZOp>);
  rules.add(lowerThreadId);
  rules.add(lowerBarrier);
}

} // namespace tilewright::lower
