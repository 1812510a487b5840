#include "passes/schedule/loads/Lookahead.h"

#include "passes/schedule/Plain.h"
#include "passes/schedule/Slice.h"

using namespace mlir;

namespace tilewright::schedule {

bool isRepeatableWait(Operation *op) {
  return isa<tile::DependencyWaitOp>(op) && isa<tile::KernelOp>(op->getParentOp());
}

Lookahead::Lookahead(tile::KernelOp kernel) : kernel(kernel) {
  kernel.walk([&](Operation *op) {
    if (writesOrOrders(op) && !isRepeatableWait(op) && !isa<tile::DependencyTriggerOp>(op))
      writes.push_back(op);
    if (isa<tile::AssertOp>(op))
      asserts.push_back(op);
  });
}

/// A load that is repeated to compute a position may also run later than the original. If the two
/// disagreed, the producer and the consumers would count different iterations, and hang.
std::string Lookahead::findConflict(Operation *load, Operation *limit, bool isRepeated,
                                    Disjoint &disjoint) const {
  for (Operation *check : asserts)
    if (!Access(load).promise && mayPrecede(check, load, limit))
      return nameOf(check) + " may be what keeps " + nameOf(load) +
             " in bounds; use x.load on a tensor, or remove the assert";
  for (Operation *write : writes) {
    if (!(isRepeated ? limit->isAncestor(write) : mayPrecede(write, load, limit)))
      continue;
    if (!onlyWrites(write))
      return nameOf(load) + " must keep its place beside " + nameOf(write);
    if (!disjoint.assume(load, write))
      return nameOf(write) + " may change what " + nameOf(load) +
             " reads; if it cannot, access two different tensor arguments, by x.load and x.store";
  }
  return {};
}

std::string Lookahead::whyNotPastWrites(Operation *load, Operation *limit,
                                        Disjoint &disjoint) const {
  return findConflict(load, limit, /*isRepeated=*/false, disjoint);
}

std::string Lookahead::whyNot(tile::LoadOp load, Operation *limit, Disjoint &disjoint) const {
  Slice slice(limit);
  slice.addInputsOf(load);
  for (Operation *op : slice.operations()) {
    if (op == load || !isRepeatable(op))
      return "its position, or whether it runs, depends on " + nameOf(op) +
             "; compute those from integers that are known earlier";
    if (!isa<tile::LoadOp>(op))
      continue;
    if (std::string reason = findConflict(op, limit, /*isRepeated=*/true, disjoint);
        !reason.empty())
      return reason;
  }
  return whyNotPastWrites(load, limit, disjoint);
}

} // namespace tilewright::schedule
