#include "machine/Machine.h"

namespace sim {

void Positions::add(int pc, const Threads &set) {
  if (!set)
    return;
  auto at = std::find_if(entries.begin(), entries.end(),
                         [&](const Entry &entry) { return entry.pc >= pc; });
  if (at != entries.end() && at->pc == pc)
    at->set |= set;
  else
    entries.insert(at, {pc, set});
}

Threads Positions::take(int pc) {
  for (auto at = entries.begin(); at != entries.end(); ++at)
    if (at->pc == pc) {
      Threads set = at->set;
      entries.erase(at);
      return set;
    }
  return {};
}

void Positions::takeAll(Positions &from) {
  for (const Entry &entry : from.entries)
    add(entry.pc, entry.set);
  from.entries.clear();
}

Block::Block(Cluster &cluster, int rank)
    : cluster(cluster), launch(cluster.launch), rank(rank), threads(launch.agents.perBlock),
      firstAgent(rank * threads), everyone(Threads::firstOf(launch.threadCount)), alive(everyone),
      registers(launch.takeRegisters(cluster.index, rank)),
      shared(Space::Shared, rank, roundUp(launch.sharedEnd, 256)),
      local(Space::Local, 0, launch.localStride * threads), barriers(*this), mbarriers(*this),
      copies(*this), warpgroups(*this) {
  shared.shadow =
      std::make_unique<Shadow>(launch.machine.ledger, launch.sharedEnd, shared.name(), rank);
  i64 base = i64(rank) << kRankShift;
  windows[int(Space::Shared)] = {&shared, base, base + kFirstShared, base + launch.sharedEnd};
  windows[int(Space::Local)] = {&local, 0, 0, launch.localBytes};
  windows[int(Space::Const)] = launch.constants.window;
  windows[int(Space::Param)] = launch.parameters.window;
  ready.add(0, alive);
}

Block::~Block() { launch.spareRegisters.push_back(std::move(registers)); }

Value Block::name() const { return list(launch.rank, cluster.index, rank); }

Counts &Block::counts() const { return launch.counts[op->pc]; }

void Block::note(const Threads &set, const char *kind, int pc, const Value &barrier) const {
  if (!launch.machine.keepsTimeline)
    return;
  i64 step = launch.steps;
  for (const auto &block : cluster.blocks)
    step += block->steps;
  for (int warp : BitsOf{set.warps()})
    launch.timeline.add(list(step, name(), warp, kind, barrier, pc));
}

Value Block::describe() const {
  Value all = list();
  for (const Wait &wait : waits)
    all.add(list("waits", wait.set, wait.pc, wait.describe()));
  for (const auto &[pc, set] : gathering.entries)
    all.add(list("waits", set, pc, list("partners", launch.program.ops[pc].gathers)));
  for (const auto &[pc, spin] : spins)
    all.add(list("polls", spin.set, pc, spin.what));
  for (const auto &[pc, set] : yielded.entries)
    all.add(list("loops", set, pc, Value()));
  return list(name(), all, everyone - alive);
}

u64 Block::fingerprint(u64 seed) const {
  u64 unordered = 0;
  for (const Wait &wait : waits)
    unordered += wait.set.hash(wait.pc);
  for (const auto &[pc, set] : yielded.entries)
    seed = set.hash(mix(seed, pc));
  return local.fingerprint(shared.fingerprint(registers->fingerprint(mix(seed, unordered))));
}

Waiting Block::park(const Threads &set, Describe describe) {
  diverted |= set;
  return waits.insert(waits.end(), {set, op->pc, std::move(describe)});
}

void Block::wake(Waiting wait, bool retries) {
  ready.add(wait->pc + !retries, wait->set);
  waits.erase(wait);
}

void Block::jump(const Threads &set, int target) {
  diverted |= set;
  enqueue(set, target);
}

void Block::enqueue(const Threads &set, int target) {
  if (!givesWay(target))
    return ready.add(target, set);
  isIdle = false;
  yielded.add(target, set);
}

void Block::exit(const Lanes &x) {
  diverted |= x.set;
  alive -= x.set;
  ready.takeAll(gathering);
  barriers.leave(x);
  cluster.leave(x);
}

void Block::polled(const Lanes &x, u64 outcome, const Describe &describe, bool isGlobal) {
  auto [entry, isNew] = polls.try_emplace(x.set.hash(mix(1, op->pc)), outcome);
  if (isNew)
    return;
  if (std::exchange(entry->second, outcome) != outcome) {
    ++launch.machine.progress;
    return;
  }
  isIdle = cluster.spins = true;
  cluster.waitsOutside |= isGlobal;
  spins[op->pc] = {x.set, describe()};
}

void Block::noteMeeting(const Threads &set) {
  for (int warp : BitsOf{stragglingWarps & set.warps()})
    if (!(alive.lanes(warp) & ~set.lanes(warp))) {
      stragglingWarps &= ~(1u << warp);
      if (auto meeting = std::exchange(nextMeetings[warp], nullptr))
        *meeting = launch.machine.ledger.nextTick();
    }
}

void Block::noteVisit(const Lanes &x) {
  if (!alive)
    throw x.fault("visit_after_exit", list(name()));
  std::vector<Tick> &ticks = visitors[x.op()];
  ticks.resize(launch.agents.threads);
  Tick tick = x.ledger().nextTick();
  x.set.forEach([&](int thread) { ticks[x.base + thread] = tick; });
}

void Block::forgetVisit(const Lanes &x) {
  if (auto found = visitors.find(x.op()); found != visitors.end())
    x.set.forEach([&](int thread) { found->second[x.base + thread] = 0; });
}

void Block::startRound(i64 moreSteps) {
  deadline = steps + moreSteps;
  spins.clear();
  ready.takeAll(yielded);
}

Positions::Entry Block::pick() {
  Machine &machine = launch.machine;
  auto lowestWith = [&](u32 warps) -> const Positions::Entry & {
    return *std::find_if(ready.entries.begin(), ready.entries.end(),
                         [&](const Positions::Entry &entry) { return entry.set.warps() & warps; });
  };
  u32 chosen = ~0u;
  if (machine.isShuffled) {
    u32 warps = ready.entries[machine.choose(ready.entries.size())].set.warps();
    if (machine.choose(5) == 0) {
      int warp = lowestBit(warps);
      for (size_t skipped = machine.choose(countBits(warps)); skipped--;)
        warp += 1 + lowestBit(warps >> warp >> 1);
      chosen = machine.choose(2) ? 1u << warp : warps & 15u << warp / 4 * 4;
    } else {
      chosen = lowestWith(warps & -warps).set.warps();
    }
  }
  int pc = lowestWith(chosen).pc;
  Threads set = ready.take(pc);
  ready.add(pc, set.within(~chosen));
  return {pc, set.within(chosen)};
}

/// The threads of the strand that the current instruction's guard lets through.
Threads Block::guarded(const Threads &strand) {
  const u32 *guard = registers->low(op->guard);
  Threads passing;
  for (int warp : BitsOf{strand.warps()})
    passing.put(warp,
                strand.lanes(warp) & (nonzeroLanes(guard + warp * kWarp) ^ -u32(op->isNegated)));
  if (!registers->isUnknown(op->guard, strand))
    return passing;
  Origin origin = registers->origin(op->guard);
  if (origin.isArithmetic())
    return passing;
  Threads unsure = strand.where([&](int thread) { return registers->shadow(op->guard, thread); });
  if (!op->isPure)
    Lanes(*this, unsure).require(op->guard, "a branch", 64);
  for (int reg : op->writes)
    unsure.forEach([&](int thread) { registers->spoil(reg, thread, ~u64(0), origin); });
  return passing - unsure;
}

/// Of the threads that have reached the current instruction, those whose partners all have. The
/// others stay.
Threads Block::gather(const Threads &set) {
  Threads present = set | gathering.take(op->pc), absent = alive - present, complete;
  if (op->members >= 0) {
    const u32 *masks = Lanes(*this, present).known(op->members, "a member mask");
    complete =
        present.where([&](int thread) { return !(masks[thread] & absent.lanes(thread / kWarp)); });
  } else {
    u32 lacking = absent.warps();
    for (int first = 0; op->gathers == kWarpgroup && first < kWarp; first += 4)
      lacking |= lacking >> first & 15 ? 15u << first : 0;
    complete = present.within(~lacking);
  }
  gathering.add(op->pc, present - complete);
  return complete;
}

/// Takes the warp that the schedule delays out of the strand, if this is the place.
Threads Block::delay(const Threads &strand) {
  std::optional<Delay> &wanted = launch.machine.delay;
  int warp = wanted->warp - firstAgent / kWarp;
  if (wanted->launch != launch.rank || wanted->cluster != cluster.index ||
      wanted->op != launch.firstOp + op->pc || warp < 0 || warp >= threads / kWarp ||
      !strand.lanes(warp) || mbarrierOpsRun[warp] < wanted->ordinal)
    return strand;
  wanted.reset();
  delayed.add(op->pc, strand.within(1u << warp));
  return strand.within(~(1u << warp));
}

void Block::runStrand() {
  auto [pc, picked] = pick();
  Lanes strand(*this, picked), part = strand;
  Machine &machine = launch.machine;
  const Op *ops = launch.program.ops.data();
  while (true) {
    op = ops + pc;
    ++steps;
    machine.breathe();
    if (op->usesMbarrier && machine.delay && !(strand.set = delay(strand.set)))
      return;
    Lanes *x = &strand;
    if (op->guard >= 0) {
      part.set = guarded(strand.set);
      x = &part;
    }
    if (op->gathers && x->set && (x->set.partialWarps() || op->gathers == kWarpgroup)) {
      Threads complete = gather(x->set);
      if (!(strand.set = (strand.set - x->set) | complete))
        return;
      part.set = complete;
      x = &part;
    }
    if (op->gathers && stragglingWarps & x->set.warps())
      noteMeeting(x->set.where([&](int thread) {
        return op->members < 0 || registers->low(op->members)[thread] == kFullWarp;
      }));
    ++pc;
    if (x->set) {
      if (warpgroups.areBusy())
        warpgroups.check(*x, *op);
      op->run(*x);
      if (!op->isPure)
        cluster.updates.noteRun(op->pc, *x);
      if (op->usesMbarrier)
        for (int warp : BitsOf{x->set.warps() & ~diverted.warps()})
          ++mbarrierOpsRun[warp];
    }
    if (diverted) {
      Threads moved = std::exchange(diverted, {});
      int target = std::exchange(destination, kAway);
      if (target == kAway || !(moved == strand.set) || givesWay(target)) {
        ready.add(pc, strand.set - moved);
        if (target != kAway)
          enqueue(moved, target);
        return;
      }
      pc = target;
    }
    if (ops[pc].isTarget && !ready.empty() && ready.entries[0].pc <= pc)
      return ready.add(pc, strand.set);
  }
}

} // namespace sim
