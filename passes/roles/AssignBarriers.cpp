#include "dialect/hopper/Ops.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_ASSIGNBARRIERS
#include "passes/roles/Passes.h.inc"

namespace {

constexpr int64_t kHardwareBarriers = 16;

/// An op that needs `count` barriers from `first`.
struct BarrierOwner {
  Operation *op;
  std::string what;
  int64_t first, count;
};

/// The id of a barrier is a constant, so each use must name the op that declares it.
LogicalResult checkBarrierUses(Operation *declaration) {
  Value barrier = declaration->getResult(0);
  for (Operation *user : barrier.getUsers())
    if (!isa<hopper::NamedSyncOp, hopper::NamedArriveOp, hopper::TurnWaitOp, hopper::TurnPassOp>(
            user))
      return user->emitError() << "a named barrier cannot be chosen at run time; branch around the "
                                  "ops that use it";
  SmallVector<tile::WarpScope> scopes = hopper::scopesUsing(barrier);
  for (tile::WarpScope scope : scopes)
    if (scope->getParentOp() != scopes.front()->getParentOp())
      return declaration->emitError() << "this is used by scopes that do not run side by side; "
                                         "declare one for each set of roles";
  return success();
}

LogicalResult countBarrierThreads(hopper::NamedBarrierOp op) {
  if (llvm::none_of(op->getUsers(), llvm::IsaPred<hopper::NamedSyncOp>))
    return op.emitError() << "nothing waits at the barrier \"" << op.getName()
                          << "\"; add a sync, or remove the arrivals";
  // Each scope comes with any number of its copies.
  SmallVector<tile::WarpScope> scopes = hopper::scopesUsing(op);
  llvm::SetVector<int64_t> possible;
  possible.insert(0);
  for (tile::WarpScope scope : scopes)
    for (int64_t sum : possible.takeVector())
      for (int64_t copies = 1; copies <= hopper::copiesOf(scope); ++copies)
        possible.insert(sum + copies * scope.getScopeWarps() * kWarpSize);
  int64_t all = *llvm::max_element(possible), given = int64_t(op.getThreads().value_or(all));
  op.setThreads(given);
  if (possible.contains(given))
    return success();
  InFlightDiagnostic error = op.emitError()
                             << "the barrier \"" << op.getName() << "\" counts " << given
                             << " threads, but " << all << " reach it; leave the count out";
  for (tile::WarpScope scope : scopes)
    error.attachNote(scope.getLoc())
        << hopper::copiesOf(scope) * scope.getScopeWarps() * kWarpSize << " come from here";
  return error;
}

FailureOr<int64_t> countRingMembers(hopper::TurnsOp op) {
  int64_t members = 0;
  for (tile::WarpScope scope : hopper::scopesUsing(op)) {
    auto isHere = [&](Operation *user) { return scope->isAncestor(user); };
    auto users = llvm::make_filter_range(op->getUsers(), isHere);
    if (!isa<hopper::RoleOp>(*scope) || scope.getScopeWarps() != kWarpgroupWarps)
      return LogicalResult((*users.begin())->emitError()
                           << "only a role of 4 warps can take turns; make each warpgroup a role, "
                              "or a copy of one");
    if (llvm::none_of(users, llvm::IsaPred<hopper::TurnWaitOp>) ||
        llvm::none_of(users, llvm::IsaPred<hopper::TurnPassOp>))
      return LogicalResult(
          (*users.begin())->emitError()
          << "this role must both wait for its turn and pass it on; add the other");
    members += hopper::copiesOf(scope);
  }
  if (members == 2 || members == 3)
    return members;
  return LogicalResult(op.emitError() << "2 or 3 warpgroups can take turns, but this ring has "
                                      << members << "; change the roles, or disable the ring");
}

class BarrierDealer {
public:
  /// Sets of roles run one after the other, so they share their barriers.
  void dealToRoles(hopper::RolesOp roles) {
    int64_t before = std::exchange(next, 1);
    for (auto role : roles.getOps<hopper::RoleOp>())
      if (role.getWarps() > 1)
        role.setBarrier(take(role, "the role \"" + role.getName() + "\"", hopper::copiesOf(role)));
    next = std::max(next, before);
  }

  LogicalResult dealTo(Operation *op) {
    if (failed(checkBarrierUses(op)))
      return failure();
    auto ring = dyn_cast<hopper::TurnsOp>(op);
    if (op->use_empty() || (ring && ring.getDisabled())) {
      for (Operation *user : llvm::make_early_inc_range(op->getUsers()))
        user->erase();
      op->erase();
      return success();
    }
    if (auto barrier = dyn_cast<hopper::NamedBarrierOp>(op)) {
      barrier.setId(take(op, "the barrier \"" + barrier.getName() + "\"", 1));
      return countBarrierThreads(barrier);
    }
    std::optional<int64_t> members = countRingMembers(ring);
    if (members)
      ring.setId(take(op, "this ring", *members));
    return success(members.has_value());
  }

  LogicalResult checkSupply() const {
    const auto *last = llvm::find_if(owners, [](const BarrierOwner &owner) {
      return owner.first + owner.count > kHardwareBarriers;
    });
    if (last == owners.end())
      return success();
    InFlightDiagnostic error = last->op->emitError()
                               << "the kernel needs " << next << " named barriers, but a block has "
                               << kHardwareBarriers << "; use mbarriers for some, or fewer roles";
    error.attachNote(last->op->getParentOfType<tile::KernelOp>().getLoc())
        << "the whole block takes 1";
    for (const BarrierOwner &owner : owners)
      error.attachNote(owner.op->getLoc()) << owner.what << " takes " << owner.count;
    return error;
  }

private:
  int64_t take(Operation *op, const Twine &what, int64_t count) {
    owners.push_back({op, what.str(), next, count});
    return std::exchange(next, next + count);
  }

  int64_t next = 1;
  SmallVector<BarrierOwner> owners;
};

/// A thread's number depends on its scope, so CSE must not take one from outside a role.
void markThreadIds(hopper::RoleOp role) {
  role.walk([&](tile::ThreadIdOp op) { op->setAttr(hopper::kRole, role.getNameAttr()); });
}

struct AssignBarriers : impl::AssignBarriersBase<AssignBarriers> {
  void runOnOperation() override {
    getOperation().walk(markThreadIds);
    BarrierDealer dealer;
    getOperation().walk([&](hopper::RolesOp roles) { dealer.dealToRoles(roles); });
    SmallVector<Operation *> declarations;
    getOperation().walk([&](Operation *op) {
      if (isa<hopper::NamedBarrierOp, hopper::TurnsOp>(op))
        declarations.push_back(op);
    });
    for (Operation *op : declarations)
      if (failed(dealer.dealTo(op)))
        return signalPassFailure();
    if (failed(dealer.checkSupply()))
      signalPassFailure();
  }
};

} // namespace
} // namespace tilewright
