// mbarriers, and the completion of the copies that signal them.
//
// A copy moves its data at once, but stays in flight for the race checker, and leaves its barrier's
// phase open, until a thread waits for it and nothing else in the cluster can run.
#pragma once

#include "machine/Addresses.h"
#include "machine/sync/Phases.h"
#include "machine/sync/Waits.h"

namespace sim {

/// A copy in flight. When it lands it brings `arrivals` arrivals and `bytes` bytes.
struct Signal {
  Lanes x;
  int op;
  i64 arrivals, bytes;
  std::function<void(Tick, int agent)> land;
  /// For a fabric operation, whose `bytes` count units of 16: when it was issued, and if it failed.
  Tick issued = 0;
  bool hasFailed = false;
};

class MBarrier : public std::enable_shared_from_this<MBarrier> {
public:
  static constexpr i64 kLimit = (1 << 20) - 1; ///< Of arrivals, and of bytes.

  MBarrier(Block &block, i64 offset, i64 count, int agent);

  Value name() const;
  Value describe() const;
  /// Checks that the threads may use it.
  void use(const Lanes &x);
  void expect(const Lanes &x, i64 bytes);
  void arrive(const Lanes &x, int op, i64 arrivals);
  /// The threads release what they know, or else what `fence` does.
  void release(const Lanes &x, int scope, const Vector *fence = nullptr);
  void addSignal(Signal signal);
  void settle();
  bool isHeldUpByCopies() const;
  void land();
  /// Throws if a fabric operation that completes here has not been submitted.
  void requireSubmitted() const;
  /// Throws if one has not completed.
  void requireFlushed() const;
  /// No thread will use it again.
  void finish();

  Block &block;
  const i64 offset;
  const int agent;
  i64 count, pending, phase = 0;
  i64 expected = 0, delivered = 0; ///< Bytes, in this phase.
  std::vector<Signal> signals;
  std::vector<Waiting> waits;
  bool isPolled = false;
  bool takesReports = false;                 ///< It has `.layout::v1`.
  bool hasReport = false, hadReport = false; ///< Of a failure in this phase, and in the last.
  Vector vector, released;
  /// What other blocks release at .cluster scope. Only a wait at that scope acquires all of it.
  Vector wide, releasedWide;
  Stamp created;
  bool isFenced = false;   ///< By fence.mbarrier_init.
  i64 publishedBy = 0;     ///< The completion of the cluster barrier that came after that, from 1.
  std::vector<Stamp> uses; ///< Each of the block's threads' last.
  Phases phases;

private:
  struct Arrivals {
    int rank, op;
    Threads threads;
  };
  i64 arrivalsToCome() const;
  i64 bytesToCome() const;

  std::vector<Arrivals> arrived; ///< In this phase.
  std::vector<Threads> checked;  ///< By block: those known to follow its initialisation.
};

/// The mbarriers in one block's shared memory.
class MBarriers {
public:
  explicit MBarriers(Block &block) : block(block) {}
  MBarrier *find(i64 offset) const;
  void create(const Lanes &x, i64 offset, i64 count);
  /// Ends a barrier, which must follow every use of it.
  void destroy(const Lanes &x, i64 offset);
  void checkEnd(const Lanes &x) const;

  std::vector<std::shared_ptr<MBarrier>> live; ///< A wait keeps its barrier, to describe it.
  std::map<int, Tick> submitted;               ///< Each thread's last `fabric.submit`.

private:
  void overwrite(const Lanes &x, const Access &access, i64 offset, u64 contents);

  Block &block;
  std::set<i64> offsetsUsed;
};

struct BarrierPlace {
  Block &block;
  i64 offset;
};
BarrierPlace barrierPlace(const Lanes &x, Space space, i64 address);
/// The live barrier at an address, after checking that the threads may use it.
MBarrier &barrierAt(const Lanes &x, Space space, i64 address);

template <class Visit>
void forEachBarrier(const Lanes &x, const Address &address, Visit visit) {
  address.byValue(x, [&](i64 value, const Lanes &group) {
    visit(barrierAt(group, address.space, value), group);
  });
}

} // namespace sim
