// The threads of one rank that use a team's barrier together.
#ifndef TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMGROUP_H
#define TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMGROUP_H

#include "dialect/hopper/Ops.h"
#include "passes/lower/Lowering.h"

namespace tilewright::lower::team {

/// The threads that share a group's signalling and polling: the lanes of its first warp.
inline int64_t sharersOf(hopper::TeamGroup kind) {
  return kind == hopper::TeamGroup::Thread ? 1 : kWarpSize;
}

/// A thread, a warp, or the whole scope.
class Group {
public:
  Group(hopper::TeamGroup kind, Lowering &b) : b(b), kind(kind) {}

  int64_t sharers() const { return sharersOf(kind); }

  /// Whether some of its threads are no sharers.
  bool hasOtherWarps() const;

  /// The group's number in the scope.
  Value number() const;
  /// The thread's number in the group.
  Value position() const;
  Value isFirst() const { return b.isZero(position()); }

  /// Joins the threads, which orders their accesses.
  void meet() const;

  /// Whether `holds` is true in any sharer. Loops branch only on this, so warps never diverge.
  Value anySharer(Value holds) const;

  /// Joins a group that has other warps, and gives whether `holds` is true in any of its threads.
  Value anyThread(Value holds) const;

private:
  Lowering &b;
  hopper::TeamGroup kind;
};

} // namespace tilewright::lower::team

#endif
