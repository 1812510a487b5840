#include "machine/Machine.h"

namespace sim {

Machine::Machine(Host &host, const Value &description, const std::vector<const Program *> &programs,
                 std::vector<Machine *> earlier, std::optional<Delay> delay)
    : host(host), earlier(std::move(earlier)), delay(delay), isTrial(delay), dependence(host),
      reader(description), isShuffled(reader.flag()), keepsTimeline(reader.flag()),
      stepLimit(reader.number()), memory(reader.next(), ledger,
                                         std::any_of(programs.begin(), programs.end(),
                                                     [](auto *p) { return p->hasMbarriers; })),
      random(reader.number()), hostTimes(reader.numbers<i64>()), budget(reader.number()) {
  if (reader.flag())
    ledger.tolerant = &host;
  for (const Value &launch : reader.next().items) {
    int rank = int(launches.size());
    launches.push_back(std::make_unique<Launch>(*this, rank, *programs.at(rank), Reader(launch)));
  }
}

void Machine::takeBreath() {
  auto now = std::chrono::steady_clock::now();
  if (now - lastBreath < std::chrono::milliseconds(20))
    return;
  lastBreath = now;
  host.call("advance", list(isTrial ? 0 : std::exchange(blocksEnded, 0)));
}

const Value &Machine::askAboutMap(const char *method, int op, const u8 *map, size_t size) {
  constexpr size_t kept = 1024;
  if (answers.size() > kept)
    answers.clear();
  Value bytes = Value::bytes(map, size);
  auto [entry, isNew] = answers.try_emplace({op, bytes.text});
  if (isNew)
    entry->second = host.call(method, list(op, bytes));
  return entry->second;
}

void Machine::run() {
  constexpr i64 roundTime = 1000, longestRoundTime = 1 << 28;
  constexpr int patience =
      3; // Rounds that a cluster waits, while others progress, before another is let in.
  i64 idleRounds = 0, idleSince = 0;
  size_t actionsDone = 0;
  std::set<u64> fingerprints;
  std::vector<Launch *> started;
  auto hasWork = [](const auto &launch) { return launch->waiting || !launch->resident.empty(); };
  while (std::any_of(launches.begin(), launches.end(), hasWork)) {
    breathe();
    i64 before = progress;
    wasClockRead = false;
    for (; actionsDone < hostTimes.size() && hostTimes[actionsDone] <= nanoseconds; ++progress)
      host.call("act", list(actionsDone++));

    started.clear();
    for (const auto &launch : launches)
      if (launch->startTime <= nanoseconds)
        started.push_back(launch.get());
    if (isShuffled && !idleRounds && started.size() > 1) {
      for (size_t i = 0; i < started.size(); ++i)
        std::swap(started[i], started[i + choose(started.size() - i)]);
      started.resize(1 + choose(started.size()));
    }
    for (Launch *launch : started)
      runLaunch(*launch);
    bool isActive = false;
    for (Launch *launch : started) {
      auto &resident = launch->resident;
      int rounds = progress == before ? 1 : patience;
      if (!resident.empty() && std::all_of(resident.begin(), resident.end(),
                                           [&](auto &c) { return c->roundsWaited >= rounds; }))
        admit(*launch);
      isActive |= std::any_of(resident.begin(), resident.end(), [](auto &c) { return !c->spins; });
    }
    if (isActive || progress != before) {
      idleRounds = 0;
      idleSince = nanoseconds;
    } else {
      ++idleRounds;
    }

    constexpr i64 never = std::numeric_limits<i64>::max();
    i64 due = never;
    for (const auto &launch : launches)
      due = launch->startTime > nanoseconds ? std::min(due, launch->startTime) : due;
    for (size_t action = actionsDone; action < hostTimes.size(); ++action)
      due = hostTimes[action] > nanoseconds ? std::min(due, hostTimes[action]) : due;
    // While all wait, time speeds up, so that a timeout of seconds takes few rounds.
    i64 step = std::clamp((nanoseconds - idleSince) / 4, roundTime, longestRoundTime);
    nanoseconds = std::min(nanoseconds + step, due);
    // Comparing states is costly: do it for four rounds from each power of two on.
    if (idleRounds < 8 || idleRounds - (i64(1) << (bitLength(idleRounds) - 1)) > 3)
      fingerprints.clear();
    else if (due == never && !wasClockRead && !fingerprints.insert(fingerprint()).second)
      throw deadlock();
  }
}

/// Gives each resident cluster a round.
void Machine::runLaunch(Launch &launch) {
  if (launch.resident.empty())
    admit(launch);
  for (size_t position = 0; position < launch.resident.size();) {
    launch.resident[position]->runRound();
    if (launch.resident[position]->hasEnded())
      retire(launch, position);
    else
      ++position;
  }
}

void Machine::admit(Launch &launch) {
  if (!launch.waiting || i64(launch.resident.size()) >= std::max<i64>(launch.capacity, 1))
    return;
  launch.resident.push_back(std::make_unique<Cluster>(launch, launch.nextCluster()));
  ++progress;
}

void Machine::retire(Launch &launch, size_t position) {
  Cluster &cluster = *launch.resident[position];
  Owner &owner = ledger.owner(cluster.serial);
  owner.hasEnded = true;
  for (Memory &each : memory.memories)
    if (each.shadow)
      each.shadow->retire(cluster.serial);
  if (owner.hasReleased)
    histories.push_back(std::move(cluster.history));
  for (const auto &block : cluster.blocks)
    launch.steps += block->steps;
  blocksEnded += i64(cluster.blocks.size());
  launch.resident.erase(launch.resident.begin() + position);
  if (launch.steps > budget && launch.waiting && !isTrial)
    throw Fault{"over_budget",
                list(launch.steps, launch.clusterCount - launch.waiting, launch.clusterCount)};
  ++progress;
}

u64 Machine::fingerprint() const {
  u64 hash = 0;
  for (const auto &launch : launches)
    for (const auto &cluster : launch->resident)
      for (const auto &block : cluster->blocks)
        hash = block->fingerprint(hash);
  return hash;
}

Fault Machine::deadlock() const {
  constexpr size_t described = 8;
  Value clusters = list(), ranks = list();
  size_t count = 0;
  for (const auto &launch : launches) {
    for (const auto &cluster : launch->resident)
      if (++count <= described)
        clusters.add(cluster->describe());
    ranks.add(list(launch->waiting, launch->resident.size()));
  }
  return {"all_poll", list(clusters, count - clusters.items.size(), ranks)};
}

Value Machine::report() const {
  Value reports = list(), doubts = list(), sites = list();
  for (const auto &launch : launches)
    reports.add(launch->report());
  for (const Doubt &doubt : ledger.doubts)
    doubts.add(list(doubt.reason, doubt.op, doubt.otherOp));
  for (size_t i = 1; i < ledger.sites.size(); ++i)
    if (const Site &site = ledger.sites[i];
        ledger.flags[i] & kStrong || site.readsAtomics || site.hasCopies)
      sites.add(list(site.op, bool(ledger.flags[i] & kStrong), site.readsAtomics, site.hasCopies));
  return list(reports, doubts, sites);
}

void Machine::exchangeMemory() {
  for (Memory &each : memory.memories)
    each.undo->exchange();
}

void Machine::shrink() {
  launches.clear();
  histories.clear();
  for (Memory &each : memory.memories) {
    each.undo.reset();
    each.releases.clear();
  }
}

std::pair<Stamp, int> Machine::findAccess(i64 address, int size,
                                          const std::function<bool(int)> &test) {
  for (const Window &window : memory.windows) {
    i64 start = std::max(address, window.start), end = std::min(address + size, window.end);
    if (start >= end || !window.memory->shadow)
      continue;
    if (Stamp stamp = window.memory->shadow->find(start - window.base, int(end - start), test))
      return {stamp, ledger.serialOf(tickOf(stamp))};
  }
  return {};
}

} // namespace sim
