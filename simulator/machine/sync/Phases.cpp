#include "machine/Machine.h"

namespace sim {

void Phases::record(const Lanes &x, std::vector<Deed> &deeds) {
  Tick tick = x.ledger().nextTick();
  for (int warp : BitsOf{x.set.warps()}) {
    Delay place{x.block.launch.rank, x.cluster().index, x.base / kWarp + warp, x.op(),
                x.block.mbarrierOpsRun[warp]};
    if (!(x.block.stragglingWarps >> warp & 1)) {
      deeds.push_back({place, x.set.lanes(warp), tick});
      continue;
    }
    std::shared_ptr<Tick> &meeting = x.block.nextMeetings[warp];
    meeting = meeting ? meeting : std::make_shared<Tick>();
    for (int lane : BitsOf{x.set.lanes(warp)})
      deeds.push_back({place, 1u << lane, tick, meeting});
  }
}

bool Phases::knows(const Lanes &x, const Vector &vector, const Deed &deed) {
  // An ldmatrix or a wgmma starts only when all of its threads have got there.
  int first = deed.place.warp * kWarp;
  const Agents &agents = x.clocks().agents;
  if (vector.reached(agents.warp(first)) > deed.tick ||
      vector.reached(agents.warpgroup(first)) > deed.tick)
    return true;
  for (int lane : BitsOf{deed.lanes})
    if (vector.reached(first + lane) >= deed.tick)
      return true;
  for (int lane = 0; deed.hasMet() && lane < kWarp; ++lane)
    if (vector.reached(first + lane) >= *deed.meeting)
      return true;
  return false;
}

void Phases::dropKnown(const Lanes &x, std::vector<Deed> &deeds) {
  x.clocks().forEachShare(x, [&](int warp, u32 lanes, const Vector &vector) {
    eraseIf(deeds, [&](const Deed &deed) {
      return (deed.place.warp == warp && (deed.lanes & lanes || deed.hasMet())) ||
             knows(x, vector, deed);
    });
  });
}

void Phases::requireEnded(const Lanes &x, const Phase &phase, const char *reason) {
  x.clocks().forEachShare(x, [&](int warp, u32 lanes, const Vector &vector) {
    if (vector.ended[slot] >= phase.endedAt)
      return;
    for (const Deed &deed : phase.deeds)
      if (!(deed.place.warp == warp && (!(lanes & ~deed.lanes) || deed.hasMet())) &&
          !knows(x, vector, deed))
        return ledger.doubt(reason, x.op(), deed.place.op, deed.place);
    if (phase.hasCopies)
      ledger.doubt(reason, x.op(), phase.deeds.back().place.op);
  });
}

void Phases::count(const Lanes &x, Kind kind, bool isNeeded) {
  requireEnded(x, last, "early_arrival");
  if (isNeeded && kind == Arrival)
    dropKnown(x, loose);
  // Bytes are needed only because they are expected, and `end` doubts a loose expectation.
  if (isNeeded && kind != Expectation) {
    dropKnown(x, waits);
    x.clocks().forEachShare(x, [&](int, u32, const Vector &vector) { ended.join(vector.ended); });
  }
  if (kind == Expectation)
    record(x, loose);
  record(x, current.deeds);
  current.hasCopies |= kind == Copy;
}

void Phases::pass(const Lanes &x) {
  requireEnded(x, beforeLast, "early_wait");
  // The same lanes' latest wait stands for their earlier ones.
  eraseIf(waits, [&](const Deed &deed) {
    return !(deed.lanes & ~x.set.lanes(deed.place.warp - x.base / kWarp));
  });
  record(x, waits);
}

const Ticks &Phases::end() {
  for (const Deed &deed : loose)
    ledger.doubt("late_expectation", deed.place.op, -1, deed.place);
  for (const Deed &deed : waits)
    ledger.doubt("overtaken", deed.place.op,
                 current.deeds.empty() ? -1 : current.deeds.back().place.op, deed.place);
  loose.clear();
  waits.clear();
  ended.raise(slot, current.endedAt = ledger.nextTick());
  std::swap(beforeLast, last);
  std::swap(last, current);
  current.deeds.clear();
  current.hasCopies = false;
  return ended;
}

void Phases::destroy(const Lanes &x) {
  requireEnded(x, last, "early_end");
  dropKnown(x, current.deeds);
  for (const Deed &deed : current.deeds)
    ledger.doubt("early_end", x.op(), deed.place.op, deed.place);
}

} // namespace sim
