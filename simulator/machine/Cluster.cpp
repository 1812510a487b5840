#include "machine/Machine.h"

namespace sim {

ClusterBarrier::ClusterBarrier(Cluster &cluster)
    : cluster(cluster), arrived(cluster.launch.agents.blocks), toWait(arrived.size()) {}

void ClusterBarrier::arrive(const Lanes &x, bool releases) {
  if (arrived[x.block.rank] & x.set)
    throw x.fault("arrives_twice");
  if (toWait[x.block.rank] & x.set)
    x.ledger().doubt("cluster_barrier", x.op());
  arrived[x.block.rank] |= x.set;
  toWait[x.block.rank] |= x.set;
  lastArrival = x.op();
  arrivalTicks.resize(x.clocks().agents.threads);
  seen.resize(arrivalTicks.size());
  Tick tick = x.ledger().nextTick();
  x.set.forEach([&](int thread) { arrivalTicks[x.base + thread] = tick; });
  if (releases)
    x.clocks().releaseInto(vector, x);
  else
    for (const Release &fence : cluster.fences.before(x))
      vector.join(*fence.vector);
  settle(x.block);
}

void ClusterBarrier::wait(const Lanes &x) {
  Threads early = x.set & arrived[x.block.rank], late = x.set - early;
  if (early)
    waits.emplace_back(&x.block, x.block.park(early, [this] {
      Value missing = list();
      for (const auto &block : cluster.blocks)
        missing.add(list(block->name(), block->alive - arrived[block->rank]));
      return list("cluster_barrier", missing);
    }));
  if (!late)
    return;
  if (arrivalTicks.empty() ||
      late.where([&](int thread) { return !arrivalTicks[x.base + thread]; }))
    throw x.fault("waits_unarrived");
  x.clocks().acquire(x.part(late), released);
  late.forEach([&](int thread) { seen[x.base + thread] = completions; });
  toWait[x.block.rank] -= late;
  // The lanes that came too early go on later.
  x.block.stragglingWarps |= late.warps() & (x.block.alive - late).warps();
}

void ClusterBarrier::leave(const Lanes &x) {
  // A block that does not wait may be gone before the barrier has vouched for its visitors.
  if (!x.block.alive && !x.block.visitors.empty() && completions &&
      *std::max_element(&seen[x.base], &seen[x.base] + x.block.threads) < completions)
    x.ledger().doubt("cluster_barrier", lastArrival);
  settle(x.block);
}

void ClusterBarrier::settle(Block &current) {
  bool isOpen = false;
  for (const auto &block : cluster.blocks) {
    isOpen |= bool(arrived[block->rank]);
    if (block->alive - arrived[block->rank])
      return;
  }
  if (!isOpen)
    return;
  ++current.counts().barriers;
  ++completions;
  arrived.assign(arrived.size(), {});
  released = vector;
  for (const auto &block : cluster.blocks) {
    for (const auto &barrier : block->mbarriers.live)
      if (barrier->isFenced && !barrier->publishedBy)
        barrier->publishedBy = completions;
    // A block that is still alive here outlives what its visitors did before they arrived.
    for (auto &[op, ticks] : block->visitors)
      for (size_t agent = 0; agent < ticks.size(); ++agent)
        ticks[agent] = ticks[agent] > arrivalTicks[agent] ? ticks[agent] : 0;
  }
  for (auto [block, wait] : std::exchange(waits, {}))
    block->wake(wait, true);
}

Cluster::Cluster(Launch &launch, i64 index)
    : launch(launch), index(index),
      serial(launch.machine.ledger.admit({launch.rank, launch.agents.threads, index})),
      history(new History{serial, launch.rank, launch.agents.perBlock}),
      clocks(launch.machine.ledger, launch.agents, *history),
      updates(launch.machine.dependence, launch.firstOp, launch.program.ops.size(),
              launch.agents.threads / kWarp),
      barrier(*this) {
  for (int rank = 0; rank < launch.agents.blocks; ++rank)
    blocks.push_back(std::make_unique<Block>(*this, rank));
}

bool Cluster::hasEnded() const {
  return std::none_of(blocks.begin(), blocks.end(),
                      [](const auto &block) { return bool(block->alive); });
}

Value Cluster::describe() const {
  Value all = list();
  for (const auto &block : blocks)
    all.add(block->describe());
  return all;
}

void Cluster::suspect(Fault fault) {
  if (blindReads.empty())
    throw fault;
  if (!suspicion)
    suspicion = std::move(fault);
}

void Cluster::runRound() {
  launch.machine.ledger.switchTo(serial);
  Value later;
  try {
    runUntilStill();
  } catch (Fault &fault) {
    if (!suspicion)
      throw;
    later = fault.toValue();
  }
  if (suspicion)
    throw Fault{"suspected", list(suspicion->toValue(), later,
                                  std::vector<int>(blindReads.begin(), blindReads.end()))};
}

/// Lands the copies of one mbarrier that they alone hold up. Returns whether there was one.
bool Cluster::landCopies(bool evenUnawaited) {
  std::vector<MBarrier *> due;
  for (const auto &block : blocks)
    for (const auto &barrier : block->mbarriers.live)
      if ((evenUnawaited || !barrier->waits.empty() || barrier->isPolled) &&
          barrier->isHeldUpByCopies())
        due.push_back(barrier.get());
  if (!due.empty())
    due[launch.machine.choose(due.size())]->land();
  return !due.empty();
}

void Cluster::runUntilStill() {
  constexpr i64 roundSteps = 20'000;
  Machine &machine = launch.machine;
  spins = waitsOutside = false;
  for (const auto &block : blocks)
    block->startRound(std::min(roundSteps, machine.stepLimit - block->steps));
  std::vector<Block *> runnable;
  while (true) {
    runnable.clear();
    Block *delaying = nullptr;
    bool isBusy = false;
    for (const auto &block : blocks) {
      if (!block->ready.empty())
        runnable.push_back(block.get());
      delaying = block->delayed.empty() ? delaying : block.get();
      isBusy |= !block->yielded.empty() && !spins;
    }
    if (!runnable.empty())
      runnable[machine.choose(runnable.size())]->runStrand();
    else if (landCopies(delaying))
      continue;
    else if (delaying && !isBusy)
      delaying->ready.takeAll(delaying->delayed);
    else
      break;
  }
  roundsWaited = waitsOutside ? roundsWaited + 1 : 0;
  if (hasEnded())
    return updates.check(machine.ledger);
  if (std::all_of(blocks.begin(), blocks.end(),
                  [](const auto &block) { return block->yielded.empty(); }))
    throw Fault{"all_wait", list(describe())};
  for (const auto &block : blocks)
    if (!block->yielded.empty() && block->steps > machine.stepLimit)
      throw Fault{"step_limit", list(block->name(), machine.stepLimit, describe())};
}

void Cluster::leave(const Lanes &x) {
  if (!x.block.alive)
    checkEnd(x);
  barrier.leave(x);
}

/// Nothing may be able to reach a block's shared memory after it has exited.
void Cluster::checkEnd(const Lanes &x) {
  Block &block = x.block;
  for (int number : block.barriers.unbalanced())
    launch.unbalancedBarriers.add(list(block.name(), number));
  block.mbarriers.checkEnd(x);
  block.copies.checkEnd(x);
  for (const auto &[op, ticks] : block.visitors)
    for (int agent = 0; agent < int(ticks.size()); ++agent)
      if (ticks[agent] > block.barriers.departed.reached(agent))
        throw x.fault("exit_before_visit", list(blocks[agent / block.threads]->name(),
                                                agent % block.threads / kWarp, op));
}

} // namespace sim
