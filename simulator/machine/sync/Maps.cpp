#include "machine/Machine.h"

namespace sim {

/// 0 if only the host has written the map, or if writes are not remembered.
static Stamp lastWriteToMap(Location map) {
  Stamp last = 0;
  for (int at = 0; map.memory->shadow && at < kMapBytes; ++at)
    last = std::max(last, map.memory->shadow->lastWrite(map.offset + at));
  return last;
}

/// Whether `thread`, which holds `vector`, may follow what `agent` did at `tick`. An order through
/// atomics is not in the vector, and gets the benefit of the doubt.
static bool mayFollow(const Lanes &x, int thread, const Vector &vector, int agent, Tick tick) {
  return agent == thread || vector.reached(agent) >= tick || !x.clocks().history.acquires.empty();
}

void Maps::release(const Lanes &x) {
  MapReleases &releases = x.machine().mapReleases;
  releases.byCluster[x.cluster().serial].join(x.clocks().release(x).known);
  if (!x.clocks().history.acquires.empty())
    releases.open = x.ledger().now();
}

void Maps::acquire(const Lanes &x, Location map) {
  Stamp write = lastWriteToMap(map);
  if (!write)
    return;
  MapReleases &releases = x.machine().mapReleases;
  Tick written = tickOf(write), tick = x.ledger().nextTick();
  int serial = x.ledger().serialOf(written);
  bool isReleased = std::max(releases.byCluster[serial][agentOf(write)], releases.open) >= written;
  x.set.forEach([&](int id) {
    int thread = x.base + id;
    if (serial == x.cluster().serial &&
        !mayFollow(x, thread, *x.clocks().shareOf(thread).vector, agentOf(write), written))
      return;
    Acquired &own = acquires[{map.memory, map.offset}][thread];
    if (own.written != written || !own.wasReleased)
      own = {tick, written, isReleased};
  });
}

void Maps::checkFenced(const Lanes &x, Location map) const {
  Stamp write = lastWriteToMap(map);
  if (!write)
    return;
  int user = x.firstAgent();
  bool isAcquired = false;
  if (auto found = acquires.find({map.memory, map.offset}); found != acquires.end())
    for (const auto &[thread, acquired] : found->second) {
      bool isInBlock = thread >= x.base && thread < x.base + x.block.threads;
      if (!isInBlock || acquired.written != tickOf(write) ||
          !mayFollow(x, user, *x.clocks().shareOf(user).vector, thread, acquired.tick))
        continue;
      if (acquired.wasReleased)
        return;
      isAcquired = true;
    }
  throw x.fault(isAcquired ? "map_not_released" : "map_not_acquired",
                list(map.memory->place(map.offset), x.ledger().site(write).op));
}

Tick &Maps::use(const Lanes &x, Location map, int barrier) {
  Use &latest = uses[{map.memory, map.offset}][{x.firstAgent(), barrier}];
  latest = {x.op(), size_t(groups[x.firstAgent()].committed), 0};
  return latest.landed;
}

void Maps::commit(const Lanes &x) {
  for (auto &[thread, own] : groups)
    own.committed +=
        thread >= x.base && thread < x.base + x.block.threads && x.set.has(thread - x.base);
}

void Maps::wait(const Lanes &x, i64 newest) {
  for (auto &[thread, own] : groups)
    if (thread >= x.base && thread < x.base + x.block.threads && x.set.has(thread - x.base) &&
        own.committed - newest > i64(own.awaited.size()))
      own.awaited.resize(own.committed - newest, x.ledger().nextTick());
}

void Maps::checkUses(const Lanes &x, Memory &memory, const Access &access, Places places) const {
  if (auto first = uses.lower_bound({&memory, 0});
      first == uses.end() || first->first.first != &memory)
    return;
  for (int i = 0; i < places.count; ++i) {
    int writer = access.threadAt(i);
    const Vector &vector = access.vector ? *access.vector : *x.clocks().shareOf(writer).vector;
    auto end = uses.lower_bound({&memory, places.offsets[i] + places.size});
    for (auto map = uses.upper_bound({&memory, places.offsets[i] - kMapBytes}); map != end; ++map)
      for (const auto &[key, use] : map->second) {
        auto [thread, barrier] = key;
        const std::vector<Tick> &awaited = groups.at(thread).awaited;
        if ((use.landed && mayFollow(x, writer, vector, barrier, use.landed)) ||
            (use.group < awaited.size() &&
             mayFollow(x, writer, vector, thread, awaited[use.group])))
          continue;
        throw x.fault("map_in_use", list(memory.place(map->first.second), use.op, barrier >= 0),
                      access.threads ? access.threads[i] : -1);
      }
  }
}

} // namespace sim
