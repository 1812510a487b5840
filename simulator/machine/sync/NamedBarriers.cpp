#include "machine/Machine.h"

namespace sim {

void NamedBarriers::arrive(const Lanes &x, u32 number, std::optional<u32> expected, bool waits,
                           const Reduction *reduction) {
  if (number >= kCount)
    throw x.fault("no_such_barrier", list(number, kCount));
  if (expected && (!*expected || *expected % kWarp))
    throw x.fault("barrier_count", list(*expected));
  checkFollowsLast(x, number);
  if (!open[number]) {
    open[number].reset(new Generation{expected.value_or(0), x.op()});
    opened.push_back(int(number));
  }
  Generation &barrier = *open[number];
  u32 ours = expected.value_or(block.threads),
      theirs = barrier.expected ? barrier.expected : block.threads;
  if (ours != theirs)
    throw x.fault("two_counts", list(number, ours, theirs, barrier.openedBy));
  // Lanes that arrive again before the rest of their warp has arrived once count only once.
  if (x.set & barrier.assembling)
    x.ledger().doubt("barrier", x.op());
  barrier.mixesCounts |= expected.has_value() != (barrier.expected != 0);

  Tick tick = x.ledger().nextTick();
  x.clocks().releaseInto(barrier.vector, x);
  for (int warp : BitsOf{x.set.warps()})
    barrier.arrivals.emplace_back(x.base + warp * kWarp + lowestBit(x.set.lanes(warp)), tick);
  barrier.arrived |= x.set;
  barrier.assembling |= x.set;
  block.note(x.set, waits ? "wait" : "arrive", block.op->pc, number);
  if (waits) {
    barrier.waiting |= x.set;
    barrier.waits.push_back(block.park(x.set, [this, number] {
      const Generation &awaited = *open[number];
      return list("barrier", number, kWarp * awaited.warps, kWarp * warpsNeeded(awaited),
                  awaited.arrived);
    }));
  }
  if (reduction) {
    const u32 *votes = x.known(reduction->vote, "a barrier's vote", 1);
    barrier.votes += x.set.count();
    x.set.forEach([&](int thread) { barrier.ayes += votes[thread] != 0; });
    barrier.reductions.emplace_back(x.set, *reduction);
  }
  settle(number);
}

/// An arrival that is not ordered after the last completion could have been counted in it.
void NamedBarriers::checkFollowsLast(const Lanes &x, u32 number) const {
  const Generation *last = completed[number].get();
  if (!last)
    return;
  x.part(x.set - last->waiting).byWarp([&](const Lanes &warp) {
    for (auto [thread, tick] : last->arrivals) {
      bool isKnown = warp.set.has(thread - x.base);
      x.clocks().forEachShare(warp,
                              [&, thread = thread, tick = tick](int, u32, const Vector &vector) {
                                isKnown |= vector.known[thread] >= tick;
                              });
      if (!isKnown)
        throw warp.fault("barrier_overrun",
                         list(number, kWarp * last->warps, last->arrived, last->openedBy));
    }
  });
}

int NamedBarriers::warpsNeeded(const Generation &barrier) const {
  return barrier.expected ? int(barrier.expected / kWarp) : countBits(block.alive.warps());
}

/// Counts the warps that have arrived in full, and completes the barrier if they are enough.
void NamedBarriers::settle(u32 number) {
  Generation &barrier = *open[number];
  for (int warp : BitsOf{barrier.assembling.warps()})
    if (!(block.alive.lanes(warp) & ~barrier.assembling.lanes(warp))) {
      // Nothing waits for the exits that made this warp's arrival complete.
      if (barrier.assembling.lanes(warp) != block.everyone.lanes(warp) &&
          barrier.assembling.lanes(warp) & ~barrier.waiting.lanes(warp))
        block.launch.machine.ledger.doubt("barrier", barrier.openedBy);
      barrier.assembling.put(warp, 0);
      ++barrier.warps;
    }
  if (barrier.warps < warpsNeeded(barrier))
    return;
  if (barrier.expected && (u32(barrier.warps * kWarp) > barrier.expected || barrier.assembling))
    throw Lanes(block, barrier.arrived)
        .fault("barrier_crowded", list(number, barrier.expected, barrier.arrived));
  if (barrier.mixesCounts && !(barrier.waiting == block.everyone))
    block.launch.machine.ledger.doubt("barrier", barrier.openedBy);
  completed[number] = std::move(open[number]);
  opened.erase(std::find(opened.begin(), opened.end(), number));
  ++block.launch.counts[barrier.openedBy - block.launch.firstOp].barriers;
  if (!barrier.expected)
    barrier.vector.join(departed);
  if (barrier.waiting)
    block.cluster.clocks.meet({barrier.waiting, block.firstAgent}, std::move(barrier.vector));
  block.noteMeeting(barrier.waiting);
  for (auto &[threads, reduction] : barrier.reductions) {
    int results[] = {barrier.ayes, barrier.ayes == barrier.votes, barrier.ayes > 0};
    Lanes(block, threads).fill(reduction.dest, results[reduction.kind]);
  }
  for (Waiting wait : barrier.waits) {
    block.note(wait->set, "pass", wait->pc, number);
    block.wake(wait);
  }
}

void NamedBarriers::syncWarps(const Lanes &x, const u32 *masks) {
  u32 common = kFullWarp;
  x.set.forEach([&](int thread) { common &= masks[thread]; });
  if (!x.set.partialWarps() && common == kFullWarp) {
    x.byWarp([&](const Lanes &warp) { x.clocks().meet(warp, x.clocks().release(warp)); });
    block.noteMeeting(x.set);
    return;
  }
  x.byWarp([&](const Lanes &warp) {
    warp.byValue(masks, [&](u32 mask, const Lanes &group) {
      Threads needed = Threads::inWarp(warp.set.first() / kWarp, mask);
      if (group.set - needed)
        throw group.fault("member_mask", list(mask));
      warpWaits.push_back(
          {needed, block.park(group.set, [needed] { return list("warp_barrier", needed); })});
    });
  });
  settleWarps();
}

void NamedBarriers::settleWarps() {
  for (size_t i = 0; i < warpWaits.size();) {
    Threads needed = warpWaits[i].needed, present;
    for (const WarpWait &entry : warpWaits)
      if (entry.needed == needed)
        present |= entry.wait->set;
    if ((needed & block.alive) - present) {
      ++i;
      continue;
    }
    Lanes x(block, present);
    x.clocks().meet(x, x.clocks().release(x));
    block.noteMeeting(present);
    eraseIf(warpWaits, [&](const WarpWait &entry) {
      if (entry.needed == needed)
        block.wake(entry.wait);
      return entry.needed == needed;
    });
  }
}

void NamedBarriers::leave(const Lanes &x) {
  x.clocks().releaseInto(departed, x);
  if (!block.alive)
    return;
  for (int number : std::vector<int>(opened))
    settle(number);
  settleWarps();
}

} // namespace sim
