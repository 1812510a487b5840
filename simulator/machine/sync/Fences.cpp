#include "machine/Machine.h"

namespace sim {

Order::Order(const Value &description) : isStrong(description.kind != Value::None) {
  if (!isStrong)
    return;
  Reader reader(description);
  releases = reader.flag();
  acquires = reader.flag();
  scope = int(reader.number());
}

void Fences::defer(const Lanes &x, const Vector &vector, int scope) {
  for (Deferred &entry : deferred)
    if (entry.crew.base == x.base && entry.crew.set == x.set && entry.scope == scope)
      return entry.vector.join(vector);
  deferred.push_back({x, scope, vector});
}

std::vector<Release> Fences::before(const Lanes &x) const {
  std::vector<Release> found;
  if (latest.empty())
    return found;
  Vector vector = x.clocks().release(x);
  for (const auto &[key, fence] : latest)
    for (int lane : BitsOf{fence.lanes})
      if (vector.known[key.first / kWarp * kWarp + lane] >= fence.release.tick) {
        found.push_back(fence.release);
        break;
      }
  return found;
}

void Fences::fence(const Lanes &x, const Order &order) {
  Clocks &clocks = x.clocks();
  for (const Deferred &entry : deferred)
    if (Threads both = entry.crew.set & x.set;
        order.acquires && entry.crew.base == x.base && both && entry.scope <= order.scope)
      clocks.acquire(x.part(both), entry.vector);
  x.byWarp([&](const Lanes &warp) {
    if (order.acquires && !unfenced.empty()) {
      Vector vector = clocks.release(warp);
      Tick tick = x.ledger().nextTick();
      for (auto entry = unfenced.begin(); entry != unfenced.end();) {
        const Acquire &read = entry->second;
        bool isOwn =
            read.thread / kWarp == warp.firstAgent() / kWarp && warp.set.has(read.thread - x.base);
        if (vector.known[read.thread] >= read.tick)
          clocks.record({tick, isOwn ? read.thread : warp.firstAgent(), read.releases, read.seen,
                         std::min(read.scope, order.scope)});
        entry = isOwn && order.scope >= read.scope ? unfenced.erase(entry) : std::next(entry);
      }
    }
    if (order.releases)
      latest[{warp.firstAgent(), order.scope}] = {clocks.snapshot(warp, order.scope),
                                                  warp.set.lanes(warp.set.first() / kWarp)};
  });
}

void Fences::afterRead(const Part &part, const Order &order) {
  auto &releases = part.memory.releases;
  if (releases.empty())
    return;
  Tick tick = part.x.ledger().nextTick();
  for (int i = 0; i < part.count; ++i) {
    auto found = releases.find(part.offsets[i]);
    if (found == releases.end())
      continue;
    Acquire acquire{tick, part.x.base + part.ids[i], found->second, found->second->size(),
                    order.scope};
    if (order.acquires)
      part.x.clocks().record(acquire);
    else
      unfenced[{acquire.thread, reinterpret_cast<i64>(acquire.releases.get())}] = acquire;
  }
}

std::vector<Release> Fences::releasedBy(const Lanes &warp, const Order &order) const {
  std::vector<Release> released =
      order.releases ? std::vector{warp.clocks().snapshot(warp, order.scope)} : before(warp);
  for (Release &release : released) {
    release.tick = warp.ledger().now();
    release.scope = std::min(release.scope, order.scope);
  }
  warp.ledger().owner(warp.cluster().serial).hasReleased |= !released.empty();
  return released;
}

/// Leaves what a warp's write releases at one offset, for the acquires that read it.
static void leaveReleases(const Lanes &warp, Memory &memory, i64 offset,
                          const std::vector<Release> &released, bool isUpdate) {
  Releases &all = memory.releases[offset];
  if (!all || !isUpdate) {
    auto kept = std::make_shared<std::vector<Release>>();
    if (all && released.empty())
      std::copy_if(all->begin(), all->end(), std::back_inserter(*kept),
                   [&](const Release &release) {
                     return release.history == &warp.clocks().history &&
                            release.thread / kWarp == warp.firstAgent() / kWarp;
                   });
    all = kept;
  }
  all->insert(all->end(), released.begin(), released.end());
  if (all->empty())
    memory.releases.erase(offset);
}

void Fences::afterWrite(const Part &part, const Order &order, bool isUpdate) {
  if (!order.releases && latest.empty() && (part.memory.releases.empty() || isUpdate))
    return;
  const i64 *next = part.offsets;
  part.x.byWarp([&](const Lanes &warp) {
    std::vector<Release> released = releasedBy(warp, order);
    std::vector<i64> offsets(next, next + warp.set.count());
    next += offsets.size();
    std::sort(offsets.begin(), offsets.end());
    offsets.erase(std::unique(offsets.begin(), offsets.end()), offsets.end());
    for (i64 offset : offsets)
      leaveReleases(warp, part.memory, offset, released, isUpdate);
  });
}

void Fences::afterStretch(const Lanes &thread, Memory &memory, i64 start, i64 bytes,
                          const Order &order, bool isUpdate) {
  std::vector<Release> released = releasedBy(thread, order);
  for (i64 offset = start; offset < start + bytes; offset += sizeof(u32))
    leaveReleases(thread, memory, offset, released, isUpdate);
}

} // namespace sim
