// Warp roles, their register budgets, named barriers and rings of turns.
#include "dialect/hopper/Ops.h"
#include "passes/lower/Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace tilewright::lower {
namespace {

/// A ring of turns, as one of its roles sees it. Member `i` waits on barrier `i`, which completes
/// once each of the others has arrived there too.
class RingMember {
public:
  RingMember(hopper::TurnsOp ring, Operation *role, Lowering &b)
      : b(b), firstId(int64_t(ring.getId().value_or(0))) {
    for (tile::WarpScope scope : hopper::scopesUsing(ring)) {
      if (scope == role)
        place = b.binary<arith::AddIOp>(b.copy(), members);
      members += hopper::copiesOf(scope);
    }
  }

  /// Leaves the barriers as if every member had just had a turn.
  void start() {
    for (int64_t other = 0; other + 1 < members; ++other)
      whenPlace(arith::CmpIPredicate::sgt, other, [&] { arriveAt(b.i32(other)); });
  }

  void wait() { b.create<NVVM::BarrierOp>(idOf(place), threads()); }

  void pass() {
    for (int64_t ahead = 1; ahead < members; ++ahead) {
      Value wraps = b.compare(arith::CmpIPredicate::sge, place, b.i32(members - ahead));
      arriveAt(
          b.binary<arith::AddIOp>(place, b.select(wraps, b.i32(ahead - members), b.i32(ahead))));
    }
  }

  /// Completes the barriers at which the last turns have left arrivals.
  void finish() {
    for (int64_t other = 0; other + 1 < members; ++other) {
      whenPlace(arith::CmpIPredicate::eq, other, [&] { wait(); });
      if (other > 0)
        whenPlace(arith::CmpIPredicate::slt, other, [&] { arriveAt(b.i32(other)); });
    }
  }

private:
  Value idOf(Value member) { return b.binary<arith::AddIOp>(member, firstId); }
  Value threads() { return b.i32(members * kWarpgroupWarps * kWarpSize); }
  void arriveAt(Value member) { b.create<NVVM::BarrierArriveOp>(idOf(member), threads()); }

  void whenPlace(arith::CmpIPredicate predicate, int64_t other, function_ref<void()> body) {
    Value holds = b.compare(predicate, place, b.i32(other));
    if (holds != b.boolean(false))
      b.when(holds == b.boolean(true) ? Value() : holds, body);
  }

  Lowering &b;
  int64_t firstId, members = 0;
  Value place;
};

/// Whole warpgroups that share one register budget, with the roles in them. All warps of a
/// warpgroup must run the same `setmaxnreg`, so the code branches on bands before it does on roles.
struct Band {
  int64_t endWarp, budget;
  SmallVector<hopper::RoleOp> roles;
};

} // namespace

template <typename Declaration, typename Op>
static FailureOr<Declaration> assignedBarrierOf(Op op) {
  auto declaration = op->getOperand(0).template getDefiningOp<Declaration>();
  if (declaration && declaration.getId())
    return declaration;
  return LogicalResult(op.emitOpError() << "has no barrier; run -hopper-assign-barriers first");
}

static LogicalResult lowerNamedBarrier(hopper::NamedBarrierOp op, Lowering &b) {
  b.define(op, ValueRange());
  b.remark(op, "named barrier",
           llvm::json::Object{{"name", llvm::json::fixUTF8(op.getName())},
                              {"id", op.getId()},
                              {"threads", op.getThreads()}});
  return success();
}

template <typename Op, typename Instruction>
static LogicalResult lowerNamedArrival(Op op, Lowering &b) {
  std::optional<hopper::NamedBarrierOp> barrier = assignedBarrierOf<hopper::NamedBarrierOp>(op);
  if (barrier)
    b.create<Instruction>(b.i32(int64_t(barrier->getId().value_or(0))),
                          b.i32(int64_t(barrier->getThreads().value_or(0))));
  return success(barrier.has_value());
}

static LogicalResult lowerTurns(hopper::TurnsOp op, Lowering &b) {
  b.define(op, ValueRange());
  b.remark(op, "turns", llvm::json::Object{{"id", op.getId()}});
  return success();
}

template <typename Op, void (RingMember::*Step)()>
static LogicalResult lowerTurn(Op op, Lowering &b) {
  std::optional<hopper::TurnsOp> ring = assignedBarrierOf<hopper::TurnsOp>(op);
  if (ring)
    (RingMember(*ring, b.scope(), b).*Step)();
  return success(ring.has_value());
}

static LogicalResult lowerRole(hopper::RoleOp role, Lowering &b) {
  if (role.getWarps() > 1 && !role.getBarrier())
    return role.emitOpError() << "has no barrier; run -hopper-assign-barriers first";
  b.remark(role, "role",
           llvm::json::Object{{"name", llvm::json::fixUTF8(role.getName())},
                              {"first warp", role.getScopeFirstWarp()},
                              {"warps", role.getWarps()},
                              {"copies", role.getCopies()},
                              {"registers", role.getRegisters()}});
  llvm::SetVector<hopper::TurnsOp> rings;
  role.walk([&](hopper::TurnWaitOp wait) {
    if (auto ring = wait.getRing().getDefiningOp<hopper::TurnsOp>())
      rings.insert(ring);
  });
  return b.inScope(role, [&] {
    for (BlockArgument copy : role.getBody()->getArguments())
      b.define(copy, ValueRange(b.copy()));
    for (hopper::TurnsOp ring : rings)
      RingMember(ring, role, b).start();
    LogicalResult result = b.lowerOps(*role.getBody());
    for (hopper::TurnsOp ring : rings)
      RingMember(ring, role, b).finish();
    return result;
  });
}

/// Emits `below` for the warps under `warp`, and `rest` for the others.
static LogicalResult splitAtWarp(Lowering &b, int64_t warp, function_ref<LogicalResult()> below,
                                 function_ref<LogicalResult()> rest) {
  Value isBelow = b.compare(arith::CmpIPredicate::ult, b.warp(), b.i32(warp));
  auto branch = b.create<scf::IfOp>(TypeRange(), isBelow, /*addThenBlock=*/true,
                                    /*addElseBlock=*/true);
  for (auto [block, body] : {std::pair(branch.thenBlock(), below), {branch.elseBlock(), rest}}) {
    Emitter::Nested nested(b, block);
    if (failed(body()))
      return failure();
    b.create<scf::YieldOp>();
  }
  return success();
}

/// Emits the roles that lie among the warps from `begin` to `end`.
static LogicalResult branchToRoles(Lowering &b, ArrayRef<hopper::RoleOp> roles, int64_t begin,
                                   int64_t end) {
  if (roles.empty())
    return success();
  hopper::RoleOp role = roles.front();
  if (int64_t first = role.getScopeFirstWarp(); first > begin)
    return splitAtWarp(
        b, first, [] { return success(); }, [&] { return branchToRoles(b, roles, first, end); });
  if (role.getEndWarp() == end)
    return lowerRole(role, b);
  return splitAtWarp(
      b, role.getEndWarp(), [&] { return lowerRole(role, b); },
      [&] { return branchToRoles(b, roles.drop_front(), role.getEndWarp(), end); });
}

static void changeBudget(Lowering &b, int64_t from, int64_t to) {
  if (from != to)
    b.create<NVVM::SetMaxRegisterOp>(to, to > from ? NVVM::SetMaxRegisterAction::increase
                                                   : NVVM::SetMaxRegisterAction::decrease);
}

static SmallVector<Band> bandsOf(hopper::RolesOp op, int64_t warps) {
  SmallVector<Band> bands;
  for (auto [group, budget] : llvm::enumerate(op.getBudgets())) {
    if (bands.empty() || bands.back().budget != budget)
      bands.push_back({0, budget, {}});
    bands.back().endWarp = int64_t(group + 1) * kWarpgroupWarps;
  }
  if (bands.empty())
    bands.push_back({warps, op.getEntryRegisters(), {}});
  for (auto role : op.getOps<hopper::RoleOp>())
    llvm::find_if(bands, [&](const Band &band) {
      return role.getEndWarp() <= band.endWarp;
    })->roles.push_back(role);
  return bands;
}

static bool endsKernel(hopper::RolesOp op) { return isa<tile::ReturnOp>(op->getNextNode()); }

static LogicalResult branchToBands(hopper::RolesOp op, Lowering &b, ArrayRef<Band> bands,
                                   int64_t begin) {
  const Band &band = bands.front();
  auto lowerBand = [&] {
    changeBudget(b, op.getEntryRegisters(), band.budget);
    LogicalResult result = branchToRoles(b, band.roles, begin, band.endWarp);
    if (!endsKernel(op)) {
      // A warpgroup must meet between two changes of its budget. Also, a band that finishes early
      // must not take back registers that another has yet to claim.
      // The bands meet from different places, which the aligned `bar.sync` does not allow.
      b.ptx({"barrier.sync 0, $0;", {}, {b.i32(b.scope().getScopeWarps() * kWarpSize)}});
      changeBudget(b, band.budget, op.getEntryRegisters());
    }
    return result;
  };
  if (bands.size() == 1)
    return lowerBand();
  return splitAtWarp(b, band.endWarp, lowerBand,
                     [&] { return branchToBands(op, b, bands.drop_front(), band.endWarp); });
}

static LogicalResult lowerRoles(hopper::RolesOp op, Lowering &b) {
  if (!op.getBudgets().empty()) {
    if (failed(b.target.require(op, 90, "a register budget")))
      return failure();
    // ptxas ignores setmaxnreg unless it knows the registers at launch.
    b.getInsertionBlock()->getParent()->getParentOfType<LLVM::LLVMFuncOp>()->setAttr(
        "nvvm.maxnreg", b.getI32IntegerAttr(int32_t(op.getEntryRegisters())));
  }
  b.scopeBarrier();
  return branchToBands(op, b, bandsOf(op, b.scope().getScopeWarps()), 0);
}

template <typename T>
static SmallVector<Type> noParts(T) {
  return {};
}

void addRoleRules(Rules &rules) {
  rules.addType(noParts<hopper::NamedBarrierType>);
  rules.addType(noParts<hopper::TurnsType>);
  rules.add(lowerRoles);
  rules.add(lowerNamedBarrier);
  rules.add(lowerNamedArrival<hopper::NamedSyncOp, NVVM::BarrierOp>);
  rules.add(lowerNamedArrival<hopper::NamedArriveOp, NVVM::BarrierArriveOp>);
  rules.add(lowerTurns);
  rules.add(lowerTurn<hopper::TurnWaitOp, &RingMember::wait>);
  rules.add(lowerTurn<hopper::TurnPassOp, &RingMember::pass>);
}

} // namespace tilewright::lower
