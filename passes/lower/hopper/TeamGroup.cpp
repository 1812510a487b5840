#include "passes/lower/hopper/TeamGroup.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace tilewright::lower::team {

using hopper::TeamGroup;

bool Group::hasOtherWarps() const {
  return kind == TeamGroup::Scope && b.scope().getScopeWarps() > 1;
}

Value Group::number() const {
  if (kind == TeamGroup::Scope)
    return b.i32(0);
  return kind == TeamGroup::Warp ? b.warp() : b.thread();
}

Value Group::position() const {
  if (kind == TeamGroup::Scope)
    return b.thread();
  return sharers() == 1 ? b.i32(0) : b.binary<arith::AndIOp>(b.thread(), kWarpSize - 1);
}

void Group::meet() const {
  if (kind == TeamGroup::Scope)
    b.scopeBarrier();
  else if (kind == TeamGroup::Warp)
    b.warpBarrier();
}

Value Group::anySharer(Value holds) const {
  if (sharers() == 1)
    return holds;
  Value votes = b.create<NVVM::VoteBallotOp>(b.getI32Type(), b.i32(-1), holds);
  return b.compare(arith::CmpIPredicate::ne, votes, b.i32(0));
}

Value Group::anyThread(Value holds) const {
  int64_t threads = b.scope().getScopeWarps() * kWarpSize, first = b.scope().getScopeBarrier();
  // With the id in a register, ptxas would reserve all 16 barriers.
  if (hopper::copiesOf(b.scope()) == 1)
    return b.ptx({llvm::formatv("bar.red.or.pred $0, {0}, {1}, $1;", first, threads),
                  {b.getI1Type()},
                  {holds}})[0];
  return b.ptx({llvm::formatv("bar.red.or.pred $0, $1, {0}, $2;", threads),
                {b.getI1Type()},
                {b.binary<arith::AddIOp>(b.copy(), first), holds}})[0];
}

} // namespace tilewright::lower::team
