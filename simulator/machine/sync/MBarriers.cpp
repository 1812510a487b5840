#include "machine/Machine.h"

namespace sim {

MBarrier::MBarrier(Block &block, i64 offset, i64 count, int agent)
    : block(block), offset(offset), agent(agent), count(count), pending(count),
      created(block.shared.shadow->lastWrite(offset)), uses(block.threads),
      phases(block.launch.machine.ledger, block.launch.agents.slot(agent)),
      checked(block.cluster.blocks.size()) {}

Value MBarrier::name() const { return list(block.name(), offset); }

i64 MBarrier::arrivalsToCome() const {
  i64 total = 0;
  for (const Signal &signal : signals)
    total += signal.arrivals;
  return total;
}

i64 MBarrier::bytesToCome() const {
  i64 total = 0;
  for (const Signal &signal : signals)
    total += signal.bytes;
  return total;
}

Value MBarrier::describe() const {
  Value from = list();
  for (const Arrivals &entry : arrived)
    from.add(list(block.cluster.blocks[entry.rank]->name(), entry.op, entry.threads));
  bool hasBytes = expected || delivered || !signals.empty();
  return list("mbarrier", name(), phase, count - pending, count, from,
              hasBytes ? list(expected, delivered + bytesToCome()) : Value());
}

void MBarrier::use(const Lanes &x) {
  ThreadList threads(x.set);
  Access access = x.access(kStrong, threads.ids);
  if (x.set - checked[x.block.rank]) {
    if (!publishedBy) {
      std::vector<i64> offsets(threads.count, offset);
      block.shared.shadow->read(access, {offsets.data(), threads.count, kMbarrierBytes}, false);
    } else if (x.set.where([&](int thread) {
                 int own = x.base + thread;
                 return x.cluster().barrier.completionsSeen(own) < publishedBy &&
                        own != agentOf(created) &&
                        x.clocks().shareOf(own).vector->reached(agentOf(created)) < tickOf(created);
               })) {
      x.ledger().doubt("early_use", x.op(), x.ledger().site(created).op);
    }
    checked[x.block.rank] |= x.set;
  }
  if (&x.block == &block)
    x.set.forEach([&](int thread) { uses[thread] = access.stamp | (x.base + thread); });
}

void MBarrier::expect(const Lanes &x, i64 bytes) {
  expected += bytes;
  if (std::abs(expected - delivered) > kLimit)
    throw x.fault("too_many_bytes", list(name(), kLimit, expected));
}

void MBarrier::arrive(const Lanes &x, int op, i64 arrivals) {
  if (arrivals > pending)
    throw x.fault("mbarrier_overrun", list(name(), arrivals, op, count, phase, pending));
  pending -= arrivals;
  for (Arrivals &entry : arrived)
    if (entry.rank == x.block.rank && entry.op == op) {
      entry.threads |= x.set;
      return;
    }
  arrived.push_back({x.block.rank, op, x.set});
}

void MBarrier::release(const Lanes &x, int scope, const Vector *fence) {
  bool isRemote = &x.block != &block;
  if (isRemote && scope > kCta)
    fence ? wide.join(*fence) : x.clocks().releaseInto(wide, x);
  if (!fence)
    x.clocks().releaseInto(vector, x, isRemote);
  else if (isRemote)
    vector.joinNarrowly(*fence);
  else
    vector.join(*fence);
}

void MBarrier::addSignal(Signal signal) {
  phases.count(signal.x, Phases::Copy, signal.arrivals || signal.bytes);
  signals.push_back(std::move(signal));
}

void MBarrier::settle() {
  if (pending || expected != delivered)
    return;
  requireSubmitted();
  hadReport = std::exchange(hasReport, false);
  Ledger &ledger = block.launch.machine.ledger;
  for (const Signal &signal : signals)
    ledger.doubt("stray_copy", signal.op);
  vector.ended.join(phases.end());
  ++phase;
  pending = count;
  expected = delivered = 0;
  released = vector;
  releasedWide = wide;
  arrived.clear();
  for (Waiting wait : waits)
    block.wake(wait, true);
  waits.clear();
}

bool MBarrier::isHeldUpByCopies() const { return !signals.empty() && arrivalsToCome() >= pending; }

void MBarrier::requireSubmitted() const {
  for (const Signal &signal : signals)
    if (signal.issued && signal.issued > block.mbarriers.submitted[signal.x.set.first()])
      throw Fault{"fabric_unsubmitted", list(block.name(), signal.op)};
}

void MBarrier::requireFlushed() const {
  requireSubmitted();
  for (const Signal &signal : signals)
    if (signal.issued)
      throw Fault{"fabric_unflushed", list(name(), signal.op)};
}

void MBarrier::land() {
  requireSubmitted();
  std::vector<Signal> landing = std::exchange(signals, {});
  Machine &machine = block.launch.machine;
  Tick tick = machine.ledger.nextTick();
  isPolled = false;
  vector.known.raise(agent, tick);
  ++machine.progress;
  for (Signal &signal : landing) {
    signal.land(tick, agent);
    delivered += signal.bytes;
    hasReport |= signal.hasFailed;
    if (signal.arrivals)
      arrive(signal.x, signal.op, signal.arrivals);
  }
  if (delivered > expected) {
    Value copies = list();
    for (const Signal &signal : landing)
      copies.add(list(signal.op, signal.bytes));
    throw Fault{"wrong_byte_count", list(name(), phase, expected, delivered, copies)};
  }
  settle();
}

void MBarrier::finish() {
  Ledger &ledger = block.launch.machine.ledger;
  if (arrivalsToCome() > pending)
    ledger.doubt("stray_copy", signals.back().op);
  // Another schedule may land the copies that this one left in flight, or expect less for a while.
  if (phases.hasLooseExpectation() || (arrivalsToCome() == pending && !signals.empty()))
    phases.end();
}

MBarrier *MBarriers::find(i64 offset) const {
  for (const auto &barrier : live)
    if (barrier->offset == offset)
      return barrier.get();
  return nullptr;
}

void MBarriers::overwrite(const Lanes &x, const Access &access, i64 offset, u64 contents) {
  std::vector<i64> offsets(x.set.count(), offset);
  std::vector<u64> rows(offsets.size(), contents);
  block.shared.write(x, access, {offsets.data(), int(offsets.size()), kMbarrierBytes},
                     reinterpret_cast<const u8 *>(rows.data()));
}

void MBarriers::create(const Lanes &x, i64 offset, i64 count) {
  constexpr size_t most = 512;
  if (count < 1 || count > MBarrier::kLimit)
    throw x.fault("mbarrier_count", list(MBarrier::kLimit, count));
  if (MBarrier *old = find(offset))
    throw x.fault("initialised_again", list(old->name(), x.ledger().site(old->created).op));
  ThreadList threads(x.set);
  overwrite(x, x.access(kWrite, threads.ids), offset, count);
  // Had they come apart, the second would have found the barrier live.
  if (threads.count > 1)
    x.ledger().doubt("several_initialise", x.op());
  block.shared.reserved.insert(offset);
  offsetsUsed.insert(offset);
  if (offsetsUsed.size() > most)
    throw x.fault("too_many_mbarriers", list(most));
  live.push_back(std::make_shared<MBarrier>(block, offset, count,
                                            x.clocks().agents.mbarrier(block.rank, offset)));
}

void MBarriers::destroy(const Lanes &x, i64 offset) {
  ThreadList threads(x.set);
  Access access = x.access(kWrite, threads.ids);
  MBarrier *barrier = find(offset);
  if (!barrier)
    throw x.fault("not_live", list(block.shared.place(offset)));
  barrier->requireFlushed();
  if (!barrier->signals.empty())
    throw x.fault("destroyed_early", list(barrier->name(), barrier->signals[0].op));
  block.shared.shadow->checkFollows(access, offset, barrier->uses);
  if (threads.count > 1)
    x.ledger().doubt("several_initialise", x.op());
  barrier->phases.destroy(x);
  barrier->finish();
  block.shared.reserved.erase(offset);
  overwrite(x, access, offset, 0);
  eraseIf(live, [&](const auto &other) { return other.get() == barrier; });
}

void MBarriers::checkEnd(const Lanes &x) const {
  for (const auto &barrier : live) {
    barrier->requireFlushed();
    for (const Signal &signal : barrier->signals)
      if (signal.bytes)
        throw x.fault("exit_before_load", list(barrier->name(), signal.op));
    barrier->finish();
  }
}

BarrierPlace barrierPlace(const Lanes &x, Space space, i64 address) {
  auto [memory, offset] = locateRange(x, space, address, kMbarrierBytes, kMbarrierBytes, true);
  if (memory->space != Space::Shared)
    throw x.fault("mbarrier_not_shared", list(memory->place(offset)));
  return {*x.cluster().blocks[memory->number], offset};
}

MBarrier &barrierAt(const Lanes &x, Space space, i64 address) {
  auto [block, offset] = barrierPlace(x, space, address);
  MBarrier *barrier = block.mbarriers.find(offset);
  if (!barrier)
    throw x.fault("not_initialised", list(block.name(), offset));
  barrier->use(x);
  return *barrier;
}

} // namespace sim
