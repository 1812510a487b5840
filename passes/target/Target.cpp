#include "passes/target/Target.h"

#include "dialect/tile/Discardable.h"
#include "passes/target/Passes.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_SETTARGET
#include "passes/target/Passes.h.inc"

namespace {

/// The default comes first.
constexpr std::array<Target, 4> kTargets = {{{"sm_90a", 90, 227 << 10},
                                             {"sm_80", 80, 163 << 10},
                                             {"sm_89", 89, 99 << 10},
                                             {"sm_100a", 100, 227 << 10}}};

const Target *findTarget(ModuleOp module) {
  Attribute name = module ? module->getAttr(tile::kTarget) : nullptr;
  const Target *found = llvm::find_if(kTargets, [&](const Target &target) {
    return !name || name == StringAttr::get(name.getContext(), target.name);
  });
  return found == kTargets.end() ? nullptr : found;
}

struct SetTarget : impl::SetTargetBase<SetTarget> {
  using SetTargetBase::SetTargetBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Builder builder(module);
    if (!target.empty())
      module->setAttr(tile::kTarget, builder.getStringAttr(target));
    if (sharedBudget >= 0)
      module->setAttr(tile::kSharedBudget, builder.getI64IntegerAttr(sharedBudget));
    if (findTarget(module))
      return;
    emitError(module.getLoc()) << "the target " << module->getAttr(tile::kTarget)
                               << " is unknown; choose sm_80, sm_89, sm_90a or sm_100a";
    signalPassFailure();
  }
};

} // namespace

Target Target::of(Operation *op) {
  auto module = isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  const Target *found = findTarget(module);
  Target target = found ? *found : kTargets.front();
  if (auto budget = module ? module->getAttrOfType<IntegerAttr>(tile::kSharedBudget) : nullptr)
    target.sharedBytes = int64_t(budget.getValue().getLimitedValue(target.sharedBytes));
  return target;
}

int64_t Target::sharedBytesOfEach(int64_t blocks) const {
  constexpr int64_t kReservedForBlock = 1024;
  int64_t all =
      llvm::find_if(kTargets, [&](const Target &t) { return t.name == name; })->sharedBytes;
  return std::min(sharedBytes, (all - (blocks - 1) * kReservedForBlock) / blocks);
}

LogicalResult Target::require(Operation *op, int least, const Twine &feature) const {
  if (capability >= least)
    return success();
  StringRef needed = least > 90 ? "sm_100a" : least > 89 ? "sm_90a" : "sm_89";
  return op->emitError() << feature << " needs " << needed << ", but the target is " << name
                         << "; pass target=\"" << needed << "\" in Python, or --target " << needed;
}

} // namespace tilewright
