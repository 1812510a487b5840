#include "machine/Machine.h"

namespace sim {

void Transfer::land(const Touch &touch) const {
  if (memory->shadow)
    memory->shadow->land(touch, {offsets.data(), int(offsets.size()), size}, tickOf(stamp));
}

void Transfer::land(Cluster &cluster, Stamp site, Tick tick, int agent) const {
  land({cluster.clocks, cluster.updates, withTick(site, tick), nullptr, 0, nullptr, agent});
}

void Copies::add(const Part &part, const Touch &touch) {
  if (!part.memory.shadow)
    return;
  pending.push_back({{part.memory, touch.stamp, part.places()},
                     {part.ids, part.ids + part.count},
                     std::vector<i64>(part.count)});
  for (int i = 0; i < part.count; ++i)
    pending.back().groups[i] = committed[part.ids[i]];
}

void Copies::commit(const Lanes &x) {
  x.set.forEach([&](int thread) { ++committed[thread]; });
}

/// Hands `land` the places for which `isDue(copy, place)` holds, and keeps the others.
template <class IsDue, class Land>
void Copies::take(IsDue isDue, Land land) {
  eraseIf(pending, [&](Pending &copy) {
    size_t count = copy.threads.size(), due = 0;
    for (size_t i = 0; i < count; ++i)
      due += isDue(copy, i);
    if (due == count)
      land(copy);
    if (due == count || !due)
      return due == count;
    Pending parts[2] = {copy, copy};
    for (Pending &part : parts) {
      part.transfer.offsets.clear();
      part.threads.clear();
      part.groups.clear();
    }
    for (size_t i = 0; i < count; ++i) {
      Pending &part = parts[isDue(copy, i)];
      part.transfer.offsets.push_back(copy.transfer.offsets[i]);
      part.threads.push_back(copy.threads[i]);
      part.groups.push_back(copy.groups[i]);
    }
    land(parts[1]);
    copy = std::move(parts[0]);
    return false;
  });
}

void Copies::wait(const Lanes &x, i64 newest) {
  Tick tick = x.ledger().nextTick();
  PerThread<i64> limits;
  std::fill_n(limits, block.threads, 0);
  x.set.forEach([&](int thread) {
    waited[thread] = tick;
    limits[thread] = committed[thread] - newest;
  });
  take([&](const Pending &copy, size_t i) { return copy.groups[i] < limits[copy.threads[i]]; },
       [&](const Pending &copy) {
         copy.transfer.land({x.clocks(), x.cluster().updates, withTick(copy.transfer.stamp, tick),
                             copy.threads.data(), x.base});
       });
  for (const Signalled &entry : signalled)
    if (Threads both = entry.threads & x.set; both && !newest)
      x.clocks().observe(x.part(both), entry.agent, entry.landed);
}

Signal Copies::signal(const Lanes &x, MBarrier &barrier) {
  auto land = [this, x, &barrier, op = x.op(), issued = x.ledger().nextTick()](Tick tick,
                                                                               int agent) {
    Ledger &ledger = x.ledger();
    take(
        [&](const Pending &copy, size_t i) {
          return tickOf(copy.transfer.stamp) < issued && x.set.has(copy.threads[i]);
        },
        [&](const Pending &copy) {
          Stamp stamp = copy.transfer.stamp;
          Stamp site = ledger.stamp(ledger.site(stamp).op, ledger.flagsOf(stamp), x.firstAgent());
          copy.transfer.land(x.cluster(), site, tick, agent);
        });
    x.set.forEach([&](int thread) { barrier.vector.known.raise(x.base + thread, waited[thread]); });
    // A wait that came after the arrival passes on more than it would have in another schedule.
    if (x.set.where([&](int thread) { return waited[thread] > issued; }))
      ledger.doubt("two_ways", op);
    eraseIf(signalled,
            [&](const Signalled &entry) { return entry.agent == agent && entry.threads == x.set; });
    signalled.push_back({x.set, agent, tick});
  };
  return {x, x.op(), x.set.count(), 0, land};
}

void Copies::addBulk(const Lanes &thread) {
  BulkGroups &groups = bulk[thread.set.first()];
  groups.op = thread.op();
  groups.issued = thread.ledger().now();
}

void Copies::commitBulk(const Lanes &x) {
  for (auto &[thread, groups] : bulk)
    if (x.set.has(thread))
      groups.committed.push_back(groups.issued);
}

void Copies::waitBulk(const Lanes &x, i64 newest, bool onlyReads) {
  for (auto &[thread, groups] : bulk) {
    if (!x.set.has(thread) || i64(groups.committed.size()) <= newest)
      continue;
    Tick tick = groups.committed.rbegin()[newest];
    Lanes one = x.part(Threads::only(thread));
    groups.read = std::max(groups.read, tick);
    x.clocks().observe(one, x.clocks().agents.bulkReader(one.firstAgent()), tick);
    if (!onlyReads)
      x.clocks().observe(one, x.clocks().agents.bulkWriter(one.firstAgent()), tick);
  }
}

void Copies::checkEnd(const Lanes &x) const {
  for (const auto &[thread, groups] : bulk)
    if (groups.read < groups.issued)
      throw x.fault("exit_before_store", list(groups.op));
}

} // namespace sim
