#include "machine/Machine.h"

namespace sim {

void Transfer::land(const Access &access) const {
  if (memory->shadow)
    memory->shadow->land(access, {offsets.data(), int(offsets.size()), size}, tickOf(stamp));
}

void Transfer::land(Cluster &cluster, Stamp site, Tick tick, int agent) const {
  land({cluster.clocks, cluster.updates, withTick(site, tick), nullptr, 0, nullptr, agent});
}

void Copies::add(const Part &part, const Access &access) {
  if (!part.memory.shadow)
    return;
  Pending all{{part.memory, access.stamp, part.places()}, part.x.set, committed[part.ids[0]]};
  i64 differences = 0;
  all.threads.forEach([&](int thread) { differences |= committed[thread] ^ all.group; });
  if (!differences)
    return pending.push_back(std::move(all));
  part.x.byValue(committed, [&](i64 group, const Lanes &alike) {
    pending.push_back(partOf(all, alike.set));
    pending.back().group = group;
  });
}

void Copies::commit(const Lanes &x) {
  x.set.forEach([&](int thread) { ++committed[thread]; });
}

Copies::Pending Copies::partOf(const Pending &copy, const Threads &chosen) {
  Pending part = copy;
  part.threads = chosen;
  part.transfer.offsets.clear();
  const i64 *offset = copy.transfer.offsets.data();
  copy.threads.forEach([&](int thread) {
    if (chosen.has(thread))
      part.transfer.offsets.push_back(*offset);
    ++offset;
  });
  return part;
}

void Copies::take(const std::function<Threads(const Pending &)> &pick,
                  const std::function<void(const Pending &)> &land) {
  for (Pending &copy : pending) {
    Threads due = pick(copy);
    if (due == copy.threads) {
      land(copy);
      copy.threads = {};
    } else if (due) {
      land(partOf(copy, due));
      copy = partOf(copy, copy.threads - due);
    }
  }
  eraseIf(pending, [](const Pending &copy) { return !copy.threads; });
}

void Copies::wait(const Lanes &x, i64 newest) {
  Tick tick = x.ledger().nextTick();
  x.set.forEach([&](int thread) { waited[thread] = tick; });
  x.byValue(committed, [&](i64 groups, const Lanes &alike) {
    take(
        [&](const Pending &copy) {
          return copy.group < groups - newest ? copy.threads & alike.set : Threads();
        },
        [&](const Pending &copy) {
          ThreadList threads(copy.threads);
          copy.transfer.land({x.clocks(), x.cluster().updates, withTick(copy.transfer.stamp, tick),
                              threads.ids, x.base});
        });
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
        [&](const Pending &copy) {
          return tickOf(copy.transfer.stamp) < issued ? copy.threads & x.set : Threads();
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

Tick &Copies::addSent(const Lanes &thread, const MBarrier &barrier) {
  return (sent[barrier.agent] = {thread.op(), kInFlight}).landed;
}

void Copies::checkEnd(const Lanes &x) const {
  for (const auto &[agent, copy] : sent) {
    if (copy.landed == kInFlight)
      throw x.fault("exit_before_send", list(copy.op));
    if (block.barriers.departed.reached(agent) < copy.landed)
      x.ledger().doubt("early_exit", copy.op);
  }
  for (const auto &[thread, groups] : bulk)
    if (groups.read < groups.issued)
      throw x.fault("exit_before_store", list(groups.op));
}

} // namespace sim
