#include "races/Clocks.h"

#include <tuple>

namespace sim {

void Ticks::set(const Crew &crew, Tick tick) {
  size_t end = crew.base + bitLength(crew.set.warps()) * kWarp;
  if (end > ticks.size())
    ticks.resize(end);
  Tick *own = ticks.data() + crew.base;
  crew.set.forEach([&](int thread) { own[thread] = tick; });
}

void Ticks::join(const Ticks &other) {
  size_t count = other.ticks.size();
  if (count > ticks.size())
    ticks.resize(count);
  Tick *ours = ticks.data();
  const Tick *theirs = other.ticks.data();
  for (size_t i = 0; i < count; ++i)
    ours[i] = std::max(ours[i], theirs[i]);
}

void Ticks::intersect(const Ticks &other) {
  ticks.resize(std::min(ticks.size(), other.ticks.size()));
  for (size_t i = 0; i < ticks.size(); ++i)
    ticks[i] = std::min(ticks[i], other.ticks[i]);
}

void Vector::join(const Vector &other) {
  known.join(other.known);
  fenced.join(other.fenced);
  narrow.join(other.narrow);
  ended.join(other.ended);
}

void Vector::joinNarrowly(const Vector &other) {
  fenced.join(other.fenced);
  narrow.join(other.known);
  narrow.join(other.narrow);
  ended.join(other.ended);
}

int Agents::extra(int kind, i64 which) {
  int next = warp(2 * threads) + int(extras.size());
  int agent = extras.try_emplace({kind, which}, next).first->second;
  if (agent >> kAgentBits)
    throw Fault{"cluster_too_large", list(threads)};
  return agent;
}

int History::distance(int thread, const Release &release) const {
  if (release.history != this)
    return release.history->rank == rank ? kGpu : kSys;
  return thread / threadsPerBlock == release.thread / threadsPerBlock ? kCta : kCluster;
}

Knowledge follow(const History &history, const Vector &vector, Tick since) {
  Knowledge known;
  std::map<std::tuple<const void *, int, int, int>, size_t> taken;
  std::map<int, const History *> work = {{history.serial, &history}};
  while (!work.empty()) {
    const History &holder = *work.rbegin()->second;
    work.erase(holder.serial);
    Ticks held = &holder == &history ? vector.known : Ticks();
    if (auto found = known.find(holder.serial); found != known.end())
      held.join(found->second.vector.known);
    for (auto acquire = holder.acquires.rbegin(); acquire != holder.acquires.rend(); ++acquire) {
      if (acquire->tick < since)
        break;
      if (held[acquire->thread] < acquire->tick)
        continue;
      // Acquires that would admit the same releases need to look at each only once.
      int serial = acquire->scope < kGpu ? holder.serial : -1;
      size_t &done = taken[{acquire->releases.get(), acquire->scope, holder.rank, serial}];
      for (size_t index = acquire->seen; index > done; --index) {
        const Release &release = (*acquire->releases)[index - 1];
        if (release.tick < since)
          break;
        if (holder.distance(acquire->thread, release) > std::min(acquire->scope, release.scope))
          continue;
        Learned &learned = known[release.history->serial];
        learned.history = work[release.history->serial] = release.history;
        learned.vector.join(*release.vector);
      }
      done = std::max(done, acquire->seen);
    }
  }
  return known;
}

Clocks::Clocks(Ledger &ledger, Agents &agents, History &history)
    : ledger(ledger), agents(agents), history(history),
      warps(agents.threads / kWarp, {{kFullWarp, std::make_shared<Vector>()}}),
      isAcquirer(agents.threads) {}

/// Changes the threads' vectors, after copying each that another thread has too.
template <class Change>
void Clocks::update(const Crew &crew, Change change) {
  chosen.clear();
  for (int warp : BitsOf{crew.set.warps()}) {
    std::vector<Share> &shares = warps[crew.base / kWarp + warp];
    u32 lanes = crew.set.lanes(warp);
    for (size_t i = 0, count = shares.size(); i < count; ++i)
      if (u32 others = shares[i].lanes & ~lanes; others && others != shares[i].lanes) {
        shares[i].lanes &= lanes;
        shares.push_back({others, shares[i].vector});
      }
    for (Share &share : shares)
      if (share.lanes & lanes)
        chosen.push_back(&share);
  }
  for (auto first = chosen.begin(); first != chosen.end();) {
    const Vector *old = (*first)->vector.get();
    auto last =
        std::partition(first, chosen.end(), [&](Share *s) { return s->vector.get() == old; });
    if ((*first)->vector.use_count() > last - first) {
      auto copy = std::make_shared<Vector>(*old);
      std::for_each(first, last, [&](Share *share) { share->vector = copy; });
    }
    change(*(*first)->vector);
    first = last;
  }
}

void Clocks::releaseInto(Vector &vector, const Crew &crew, bool narrowly) const {
  const Vector *last = nullptr;
  forEachShare(crew, [&](int, u32, const Vector &own) {
    if (&own != last)
      narrowly ? vector.joinNarrowly(own) : vector.join(own);
    last = &own;
  });
  (narrowly ? vector.narrow : vector.known).set(crew, ledger.now());
}

Vector Clocks::release(const Crew &crew) const {
  Vector vector;
  releaseInto(vector, crew);
  return vector;
}

Vector Clocks::common(const Crew &crew) const {
  const Vector *last = shareOf(crew.firstAgent()).vector.get();
  Vector vector = *last;
  forEachShare(crew, [&](int, u32, const Vector &own) {
    if (&own == last)
      return;
    vector.known.intersect(own.known);
    vector.fenced.intersect(own.fenced);
    vector.narrow.intersect(own.narrow);
    vector.ended.intersect(own.ended);
    last = &own;
  });
  if (crew.set.count() == 1)
    vector.known.set(crew, ledger.now());
  return vector;
}

void Clocks::acquire(const Crew &crew, const Vector &vector) {
  update(crew, [&](Vector &own) { own.join(vector); });
}

void Clocks::meet(const Crew &crew, Vector vector) {
  auto shared = std::make_shared<Vector>(std::move(vector));
  for (int warp : BitsOf{crew.set.warps()}) {
    std::vector<Share> &shares = warps[crew.base / kWarp + warp];
    for (Share &share : shares)
      share.lanes &= ~crew.set.lanes(warp);
    eraseIf(shares, [](const Share &share) { return !share.lanes; });
    shares.push_back({crew.set.lanes(warp), shared});
  }
}

void Clocks::observe(const Crew &crew, int agent, Tick tick) {
  update(crew, [&](Vector &own) { own.known.raise(agent, tick); });
}

void Clocks::fenceSharedProxy(const Crew &crew, int op) {
  for (int index : BitsOf{crew.set.warps()}) {
    Crew warp = crew.part(crew.set.within(1u << index));
    const Vector *acquired = nullptr;
    auto knowledge = acquiresOwn ? learned(release(warp), 0) : nullptr;
    if (knowledge && knowledge->count(history.serial)) {
      acquired = &knowledge->at(history.serial).vector;
      ledger.doubt("acquire", op);
    }
    update(warp, [&](Vector &own) {
      for (const Vector *source : {static_cast<const Vector *>(&own), acquired})
        if (source) {
          own.fenced.join(source->known);
          own.fenced.join(source->narrow);
        }
      own.fenced.set(warp, ledger.now());
    });
  }
}

void Clocks::fenceGlobalProxy(const Crew &crew, std::deque<Release> &fences) {
  constexpr size_t kept = 64;
  for (int warp : BitsOf{crew.set.warps()}) {
    fences.push_back(snapshot(crew.part(crew.set.within(1u << warp)), kCta));
    if (fences.size() > kept)
      fences.pop_front();
  }
}

Release Clocks::snapshot(const Crew &warp, int scope) {
  Tick tick = ledger.nextTick();
  return {&history, std::make_shared<Vector>(release(warp)), tick, scope, warp.firstAgent()};
}

void Clocks::record(const Acquire &acquire) {
  // A poll that sees nothing new adds nothing.
  auto &before = seen[{acquire.thread, acquire.releases.get()}];
  if (before == std::pair(acquire.seen, acquire.scope))
    return;
  before = {acquire.seen, acquire.scope};
  history.acquires.push_back(acquire);
  if (!isAcquirer[acquire.thread])
    acquirers.push_back(acquire.thread);
  isAcquirer[acquire.thread] = true;
  acquiresOwn |= (*acquire.releases)[acquire.seen - 1].history == &history;
  lessons.clear();
}

std::shared_ptr<const Knowledge> Clocks::learned(const Vector &vector, Tick since) {
  constexpr size_t kept = 64;
  std::vector<Tick> key;
  for (int thread : acquirers)
    key.push_back(vector.known[thread]);
  if (lessons.size() > kept)
    lessons.clear();
  auto &[from, knowledge] = lessons[key];
  if (!knowledge || from > since) {
    from = since;
    knowledge = std::make_shared<Knowledge>(follow(history, vector, since));
  }
  return knowledge;
}

} // namespace sim
