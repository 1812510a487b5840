#include "dialect/hopper/Ops.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tilewright::hopper {

constexpr int64_t kRegisterFile = 65536, kLeastBudget = 24, kMostBudget = 256;
constexpr int64_t kWarpgroupThreads = int64_t(kWarpgroupWarps) * kWarpSize;

int64_t copiesOf(Operation *scope) {
  auto role = dyn_cast_if_present<RoleOp>(scope);
  return role ? int64_t(role.getCopies()) : 1;
}

SmallVector<tile::WarpScope> scopesUsing(Value value) {
  llvm::SetVector<tile::WarpScope, SmallVector<tile::WarpScope>> found;
  for (Operation *user : value.getUsers())
    found.insert(user->getParentOfType<tile::WarpScope>());
  SmallVector<tile::WarpScope> scopes = found.takeVector();
  llvm::stable_sort(scopes, [](tile::WarpScope a, tile::WarpScope b) {
    return a.getScopeFirstWarp() < b.getScopeFirstWarp();
  });
  return scopes;
}

void RolesOp::getSuccessorRegions(RegionBranchPoint point,
                                  SmallVectorImpl<RegionSuccessor> &regions) {
  regions.push_back(point.isParent() ? RegionSuccessor(&getRegion()) : RegionSuccessor());
}

void RoleOp::getSuccessorRegions(RegionBranchPoint point,
                                 SmallVectorImpl<RegionSuccessor> &regions) {
  if (point.isParent())
    regions.emplace_back(&getRegion());
  regions.emplace_back();
}

int64_t RoleOp::getScopeFirstWarp() {
  auto before = dyn_cast_if_present<RoleOp>(getOperation()->getPrevNode());
  return int64_t(llvm::alignTo(before ? before.getEndWarp() : 0,
                               std::clamp<int64_t>(getScopeWarps(), 1, kWarpgroupWarps)));
}

/// A tile belongs to the threads of the scope that made it. Inference deals with those that have no
/// layout yet.
static LogicalResult verifyNoTileEnters(RoleOp role) {
  WalkResult result = role.walk([&](Operation *op) {
    for (Value operand : op->getOperands()) {
      if (!operand || !tile::hasLayout(operand.getType()) ||
          role.getRegion().isAncestor(operand.getParentRegion()))
        continue;
      InFlightDiagnostic error = op->emitError()
                                 << "the role \"" << role.getName()
                                 << "\" uses a tile from outside, which other threads hold";
      error.attachNote(operand.getLoc())
          << "compute this in the role, or pass it through a shared buffer";
      return WalkResult::interrupt();
    }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult RoleOp::verify() {
  if (!llvm::has_single_bit(getWarps()) || getWarps() > kMaxWarps)
    return emitOpError() << "has " << getScopeWarps() << " warps; use 1, 2, 4, 8, 16 or 32, or "
                         << "several copies of a role";
  if (getCopies() < 1 || getCopies() > kMaxWarps)
    return emitOpError() << "has " << int64_t(getCopies()) << " copies; choose 1 to 32";
  if (std::optional<uint64_t> budget = getRegisters();
      budget && (*budget < kLeastBudget || *budget > kMostBudget || *budget % 8))
    return emitOpError() << "has a budget of " << int64_t(*budget)
                         << " registers; choose a multiple of 8 from 24 to 256";
  TypeRange arguments = getRegion().getArgumentTypes();
  if (arguments.size() > 1 || (arguments.size() == 1 && !arguments[0].isInteger(32)))
    return emitOpError() << "may have one argument, the i32 number of the copy; use other values "
                         << "from outside directly";
  return failure(failed(verifyNoTileEnters(*this)) || failed(tile::verifyTilesInScope(*this)));
}

int64_t RolesOp::getEntryRegisters() {
  auto kernel = getOperation()->getParentOfType<tile::KernelOp>();
  int64_t share = kRegisterFile / (kernel.getScopeWarps() * kWarpSize);
  return std::min(share, int64_t(kernel.getMaxRegisters().value_or(255))) / 8 * 8;
}

SmallVector<int64_t> RolesOp::getBudgets() {
  auto roles = getOps<RoleOp>();
  if (llvm::none_of(roles, [](RoleOp role) { return role.getRegisters().has_value(); }))
    return {};
  auto kernel = getOperation()->getParentOfType<tile::KernelOp>();
  SmallVector<int64_t> budgets(kernel.getScopeWarps() / kWarpgroupWarps, kLeastBudget);
  for (RoleOp role : roles)
    for (int64_t warp = role.getScopeFirstWarp(); warp < role.getEndWarp(); ++warp)
      budgets[warp / kWarpgroupWarps] = int64_t(role.getRegisters().value_or(getEntryRegisters()));
  return budgets;
}

static LogicalResult verifyBudgets(RolesOp op, tile::KernelOp kernel) {
  int64_t warps = kernel.getScopeWarps(), entry = op.getEntryRegisters();
  for (RoleOp role : op.getOps<RoleOp>()) {
    if (role.getRegisters() && warps % kWarpgroupWarps)
      return role.emitError() << "a register budget applies to whole warpgroups, but the block has "
                              << warps << " warps; give it "
                              << llvm::alignTo(warps, kWarpgroupWarps) << ", and the rest idle";
    auto before = dyn_cast_if_present<RoleOp>(role->getPrevNode());
    if (!before || role.getScopeFirstWarp() % kWarpgroupWarps == 0 ||
        before.getRegisters() == role.getRegisters())
      continue;
    InFlightDiagnostic error =
        role.emitError() << "the roles \"" << before.getName() << "\" and \"" << role.getName()
                         << "\" share a warpgroup, which can have only one register budget";
    error.attachNote(before.getLoc()) << "give this role the same budget, or 4 warps";
    return error;
  }

  int64_t total = 0;
  SmallVector<std::string> terms;
  for (int64_t budget : op.getBudgets()) {
    total += budget * kWarpgroupThreads;
    terms.push_back(std::to_string(budget));
  }
  int64_t pool = entry * warps * kWarpSize;
  if (total <= pool)
    return success();
  return op.emitError() << "the register budgets need 128 x (" << llvm::join(terms, " + ")
                        << ") = " << total << " registers, but the block has " << warps * kWarpSize
                        << " x " << entry << " = " << pool << ", so it would hang; make the "
                        << "warpgroups' budgets sum to at most " << pool / kWarpgroupThreads;
}

LogicalResult RolesOp::verifyRegions() {
  for (Operation &op : getRegion().getOps())
    if (!isa<RoleOp>(op))
      return op.emitOpError() << "stands between roles; move it into one, or before hopper.roles";
  if (getBody()->empty() || getBody()->getOperations().size() > kMaxWarps)
    return emitOpError() << "has " << getBody()->getOperations().size() << " roles; give it 1 to "
                         << kMaxWarps;
  auto kernel = getOperation()->getParentOfType<tile::KernelOp>();
  if (!kernel || getOperation()->getParentOfType<RoleOp>())
    return emitError() << "only a whole block can split into roles; move this into the kernel";
  int64_t needed = cast<RoleOp>(getBody()->back()).getEndWarp();
  if (needed <= kernel.getScopeWarps())
    return verifyBudgets(*this, kernel);
  InFlightDiagnostic error = emitError()
                             << "the roles need " << needed << " warps, but the block has "
                             << kernel.getScopeWarps() << "; set num_warps to " << needed
                             << ", which may be at most " << kMaxWarps;
  for (RoleOp role : getOps<RoleOp>())
    error.attachNote(role.getLoc()) << "\"" << role.getName() << "\" takes warps "
                                    << role.getScopeFirstWarp() << " to " << role.getEndWarp() - 1;
  return error;
}

} // namespace tilewright::hopper
