// The rule for Triton's warp specialisation.
//
// Triton runs the code around a `warp_specialize` on the default warps alone, while the others
// wait. So the whole kernel becomes a role, beside one for each partition. They meet at a named
// barrier where the op starts and where it ends.
#include "dialect/hopper/Ops.h"
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::triton {
namespace {

/// The kernel's roles, or null. Until the kernel is finished they stand before its own code.
hopper::RolesOp rolesIn(tile::KernelOp kernel) {
  auto all = kernel.getBody().getOps<hopper::RolesOp>();
  return all.empty() ? nullptr : *all.begin();
}

/// One scalar in shared memory, which the default warps write before a meeting.
class Mailbox {
public:
  Mailbox(Importer &b, Type type) {
    buffer =
        OpBuilder(rolesIn(b.kernel))
            .create<tile::SharedAllocOp>(
                b.getLoc(), tile::SharedType::get(
                                {1}, type, tile::SwizzledAttr::get(b.getContext(), 1, 1, 1, {0})));
  }

  void write(ImplicitLocOpBuilder &b, Value value) const {
    b.create<tile::SharedScatterOp>(value, buffer, position(b), Value());
  }

  Value read(ImplicitLocOpBuilder &b) const {
    return b.create<tile::SharedGatherOp>(cast<tile::SharedType>(buffer.getType()).getElementType(),
                                          buffer, position(b), Value(), Value());
  }

private:
  static Value position(ImplicitLocOpBuilder &b) { return b.create<arith::ConstantIntOp>(0, 32); }

  Value buffer;
};

/// Brings the values that one `warp_specialize` captures into its partitions.
class Captures {
public:
  /// `start` is the default warps' first meeting with them.
  Captures(Importer &b, Operation *start) : b(b), start(start) {}

  /// `value` at the insertion point, where `known` has what is there already. Null if it cannot be.
  Value fetch(Value value, IRMapping &known, unsigned depth = 0) {
    constexpr unsigned kDeepest = 32;
    if (Value found = known.lookupOrNull(value))
      return found;
    Operation *op = value.getDefiningOp();
    if (!op && value.getParentBlock() == &b.kernel.getBody().front())
      return value;
    if (isa_and_present<tile::SharedAllocOp>(op)) {
      op->moveBefore(rolesIn(b.kernel));
      return value;
    }
    // What is computed again keeps its constants and its alignment.
    bool isScalar = tile::isElementType(value.getType());
    auto isTile = llvm::IsaPred<TensorType>;
    if (op && (isPure(op) || isa<hopper::DescriptorAtOp>(op)) && !op->getNumRegions() &&
        !isa<tile::InlinePtxOp>(op) && (depth < kDeepest || !isScalar) &&
        !isTile(value.getType()) && llvm::none_of(op->getOperandTypes(), isTile)) {
      for (Value operand : op->getOperands())
        if (!fetch(operand, known, depth + 1))
          return {};
      b.clone(*op, known);
      return known.lookup(value);
    }
    if (!isScalar)
      return {};
    auto mail = mailboxes.find(value);
    if (mail == mailboxes.end()) {
      mail = mailboxes.try_emplace(value, b, value.getType()).first;
      ImplicitLocOpBuilder sender(b.getLoc(), start);
      mail->second.write(sender, value);
    }
    known.map(value, mail->second.read(b));
    return known.lookup(value);
  }

private:
  Importer &b;
  Operation *start;
  DenseMap<Value, Mailbox> mailboxes;
};

/// Wraps what is built next in a loop, which meets the default warps until `goesOn` is 0.
void repeatWhile(Importer &b, Value meeting, const Mailbox &goesOn) {
  auto loop = b.create<scf::WhileOp>(TypeRange(), ValueRange());
  b.createBlock(&loop.getBefore());
  b.create<hopper::NamedSyncOp>(meeting);
  Value flag = goesOn.read(b);
  b.create<scf::ConditionOp>(b.create<arith::CmpIOp>(arith::CmpIPredicate::ne, flag, b.constant(0)),
                             ValueRange());
  b.createBlock(&loop.getAfter());
  b.setInsertionPoint(b.create<scf::YieldOp>());
}

LogicalResult translate(Importer &b, WarpSpecializeOp op) {
  Block &body = b.kernel.getBody().front();
  if (op->getParentOfType<WarpSpecializeOp>() ||
      b.getInsertionBlock()->getParent()->getParentOfType<hopper::RoleOp>())
    return op.emitOpError() << "stands inside another; give one op all the partitions";
  if (!rolesIn(b.kernel))
    OpBuilder::atBlockBegin(&body).create<hopper::RolesOp>(b.getLoc()).getRegion().emplaceBlock();
  hopper::RolesOp roles = rolesIn(b.kernel);
  Value meeting = OpBuilder(roles).create<hopper::NamedBarrierOp>(
      b.getLoc(), hopper::NamedBarrierType::get(b.getContext()), "warp_specialize", nullptr,
      nullptr);

  // In a loop or a branch, the partitions are told each time whether to run or to end.
  std::optional<Mailbox> goesOn;
  if (b.getInsertionBlock() != &body) {
    goesOn.emplace(b, b.getI32Type());
    goesOn->write(b, b.constant(1));
    ImplicitLocOpBuilder last(b.getLoc(), b.getContext());
    last.setInsertionPointToEnd(&b.farewell);
    goesOn->write(last, last.create<arith::ConstantIntOp>(0, 32));
    last.create<hopper::NamedSyncOp>(meeting);
  }
  Captures captures(b, b.create<hopper::NamedSyncOp>(meeting));
  for (auto [index, region] : llvm::enumerate(op.getPartitions())) {
    OpBuilder::InsertionGuard guard(b);
    b.setLoc(op.getLoc());
    b.setInsertionPointToEnd(roles.getBody());
    std::optional<ArrayRef<int32_t>> asked = op.getRequestedRegisters();
    auto role = b.create<hopper::RoleOp>(
        "partition " + std::to_string(roles.getBody()->getOperations().size()),
        op.getPartitionNumWarps()[index], 1, asked ? b.getI64IntegerAttr((*asked)[index]) : nullptr,
        nullptr);
    b.createBlock(&role.getRegion());
    goesOn ? repeatWhile(b, meeting, *goesOn) : (void)b.create<hopper::NamedSyncOp>(meeting);
    IRMapping known;
    SmallVector<Value> arguments;
    for (auto [captured, argument] : llvm::zip(op.getCaptures(), region.getArguments())) {
      Value ours = b.get(captured);
      if (!arguments.emplace_back(argument.use_empty() ? ours : captures.fetch(ours, known)))
        return op.emitOpError() << "passes a partition " << captured.getType()
                                << ", which is a tile or was chosen by a loop or a branch; pass "
                                   "scalars and buffers, and choose in the partition";
    }
    if (failed(b.inlineRegion(region, arguments, {})))
      return failure();
    b.create<hopper::NamedSyncOp>(meeting);
  }
  FailureOr<SmallVector<Value>> results =
      b.inlineRegion(op.getDefaultRegion(), {}, op->getResultTypes());
  if (failed(results))
    return failure();
  b.create<hopper::NamedSyncOp>(meeting);
  return b.replace(op, *results);
}

/// Each warpgroup of partitions gets the most that one of them asks for, and the default warps get
/// the rest. If that gains them nothing or leaves them too few, no role has a budget.
void shareRegistersOut(hopper::RolesOp roles, hopper::RoleOp own, int64_t groups) {
  constexpr int64_t kLeast = 24, kMost = 256, kPlenty = 248, kStep = 8;
  auto partitions = llvm::drop_begin(roles.getOps<hopper::RoleOp>());
  int64_t entry = roles.getEntryRegisters(), ownGroups = own.getScopeWarps() / kWarpgroupWarps;
  SmallVector<int64_t> budgets(groups, kLeast);
  for (hopper::RoleOp role : partitions) {
    auto asked = int64_t(
        llvm::alignTo(std::min<uint64_t>(role.getRegisters().value_or(entry), kMost), kStep));
    for (int64_t warp = role.getScopeFirstWarp(); warp < role.getEndWarp(); ++warp)
      budgets[warp / kWarpgroupWarps] = std::max(budgets[warp / kWarpgroupWarps], asked);
  }
  int64_t left = entry * groups;
  for (int64_t budget : llvm::drop_begin(budgets, ownGroups))
    left -= budget;
  left = ownGroups ? std::min(left / ownGroups / kStep * kStep, kMost) : 0;
  bool hasBudgets = entry < kPlenty && left >= kLeast;
  own.setRegisters(hasBudgets ? std::optional<uint64_t>(left) : std::nullopt);
  for (hopper::RoleOp role : partitions)
    role.setRegisters(
        hasBudgets ? std::optional<uint64_t>(budgets[role.getScopeFirstWarp() / kWarpgroupWarps])
                   : std::nullopt);
}

} // namespace

void finishRoles(Importer &b) {
  hopper::RolesOp roles = rolesIn(b.kernel);
  if (!roles)
    return;
  // From the widest to the narrowest, they leave no gaps.
  auto partitions = llvm::to_vector(roles.getOps<hopper::RoleOp>());
  llvm::stable_sort(partitions,
                    [](hopper::RoleOp x, hopper::RoleOp y) { return x.getWarps() > y.getWarps(); });
  for (hopper::RoleOp role : partitions)
    role->moveBefore(roles.getBody(), roles.getBody()->end());
  b.setInsertionPointToStart(roles.getBody());
  auto own = b.create<hopper::RoleOp>("default", b.kernel.getNumWarps(), 1, nullptr, nullptr);
  Block &from = b.kernel.getBody().front();
  auto &code = own.getRegion().emplaceBlock().getOperations();
  code.splice(code.end(), from.getOperations(), std::next(Block::iterator(roles)),
              std::prev(from.end()));
  code.splice(code.end(), b.farewell.getOperations());
  auto groups = int64_t(llvm::divideCeil(cast<hopper::RoleOp>(roles.getBody()->back()).getEndWarp(),
                                         kWarpgroupWarps));
  b.kernel.setNumWarps(groups * kWarpgroupWarps);
  shareRegistersOut(roles, own, groups);
}

Outcome importPartitionOp(Importer &importer, Operation *op) {
  auto split = dyn_cast<WarpSpecializeOp>(op);
  return split ? Outcome(translate(importer, split)) : std::nullopt;
}

} // namespace tilewright::triton
