#include "races/Judge.h"

namespace sim {

Fault Judge::race(i64 offset, Stamp first, Stamp second, bool lacksFence) const {
  return {"race", list(memory, offset, ledger.describe(first, serialOf(first)),
                       ledger.describe(second, serialOf(second)), lacksFence)};
}

void Judge::raise(const Pair &pair, bool lacksFence) {
  bool isSameValue = !lacksFence && ledger.flagsOf(pair.stamp) & kWrite &&
                     tickOf(pair.stamp) != kInFlight && isUnchanged && isUnchanged(pair.place);
  ledger.raise(ledger.site(pair.stamp).op, access.op(), isSameValue, [&] {
    return race(pair.offset, pair.stamp, access.stampAt(pair.place), lacksFence);
  });
}

void Judge::decide(std::vector<Pair> &pairs) {
  for (bool lastWrites : {true, false}) {
    Group late, unfenced;
    for (Pair &pair : pairs)
      if (pair.isLastWrite == lastWrites) {
        if (pair.isLate)
          late.push_back(&pair);
        if (pair.needsFence)
          unfenced.push_back(&pair);
      }
    // A report names the earliest access in a log.
    auto isEarlier = [](Pair *a, Pair *b) { return a->stamp < b->stamp; };
    for (Group *group : {&late, &unfenced})
      if (!lastWrites)
        std::stable_sort(group->begin(), group->end(), isEarlier);
    followAcquires(late);
    for (Pair *pair : late) {
      if (pair->isLate && !areCopies(*pair) && !isUpdate(*pair))
        raise(*pair, false);
      pair->isKept = pair->isLate;
    }
    findFences(unfenced);
    for (Pair *pair : unfenced)
      if (pair->needsFence)
        raise(*pair, true);
  }
}

/// Groups the pairs by what their threads know. `visit` also gets the earliest tick of a group.
void Judge::forEachView(const Group &pairs,
                        const std::function<void(const Vector &, Group &, Tick)> &visit) {
  std::map<std::pair<const Vector *, int>, Group> views;
  for (Pair *pair : pairs) {
    int thread = access.threadAt(pair->place);
    if (access.vector)
      views[{access.vector, -1}].push_back(pair);
    else
      views[{clocks.shareOf(thread).vector.get(), clocks.hasAcquired(thread) ? thread : -1}]
          .push_back(pair);
  }
  for (auto &[view, group] : views) {
    Vector vector = *view.first;
    if (!access.vector)
      vector.known.raise(access.threadAt(group[0]->place), kInFlight - 1);
    Tick since = kInFlight;
    for (Pair *pair : group)
      since = std::min(since, tickOf(pair->stamp));
    visit(vector, group, since);
  }
}

void Judge::followAcquires(const Group &late) {
  if (clocks.history.acquires.empty())
    return;
  forEachView(late, [&](const Vector &vector, Group &group, Tick since) {
    auto knowledge = clocks.learned(vector, since);
    for (Pair *pair : group)
      if (auto found = knowledge->find(serialOf(pair->stamp)); found != knowledge->end())
        pair->isLate = found->second.vector.known[agentOf(pair->stamp)] < tickOf(pair->stamp);
    ledger.doubt("acquire", access.op(), ledger.site(group[0]->stamp).op);
  });
}

/// Whether the pair are one instruction's writes of one value, from threads that hold one element.
bool Judge::areCopies(const Pair &pair) {
  const Site &earlier = ledger.site(pair.stamp), &later = ledger.site(access.stamp);
  if (!isUnchanged || earlier.op != later.op || earlier.issuer != later.issuer ||
      !(ledger.flagsOf(pair.stamp) & kWrite))
    return false;
  bool isOther = agentOf(pair.stamp) != agentOf(access.stampAt(pair.place)) ||
                 serialOf(pair.stamp) != ledger.current();
  if (!isOther || !isUnchanged(pair.place))
    return false;
  // The first write has displaced what came before it, and this one was not checked against that.
  ledger.doubt("copies", later.op);
  return true;
}

bool Judge::isUpdate(const Pair &pair) {
  int flags = access.flags(), earlier = ledger.flagsOf(pair.stamp);
  if (!isGlobal || !access.threads || flags & kStrong || serialOf(pair.stamp) != ledger.current())
    return false;
  int thread = access.threadAt(pair.place), other = agentOf(pair.stamp);
  int load = access.op(), store = ledger.site(pair.stamp).op, warp = thread / kWarp;
  if (flags & kWrite) {
    if (earlier & kWrite || other >= clocks.agents.threads || !hasReadToo(pair))
      return false;
    // The writer's own warp loaded its copies together with the writer's.
    if (other / kWarp == warp)
      return true;
    std::swap(load, store);
    warp = other / kWarp;
  } else if ((earlier | flags) & (kProxy | kStrong) ||
             !access.updates.hasOvertaken(load, store, other)) {
    return false;
  }
  if (!access.updates.isSuspect(load, warp)) {
    access.updates.suspect(load, warp, race(pair.offset, pair.stamp, access.stampAt(pair.place)));
    ledger.doubt("update", load, store);
  }
  return true;
}

void Judge::findFences(const Group &unfenced) {
  forEachView(unfenced, [&](const Vector &vector, Group &group, Tick) {
    std::shared_ptr<const Knowledge> knowledge;
    Tick since = kInFlight;
    for (Pair *pair : group) {
      int agent = agentOf(pair->stamp);
      Tick tick = tickOf(pair->stamp);
      // For a read of global memory, a fence for shared memory will do. Another cluster's needs
      // none.
      if (!isGlobal || !(ledger.flagsOf(pair->stamp) & kWrite || involvesFabric(*pair))) {
        pair->needsFence = serialOf(pair->stamp) == ledger.current() && vector.fenced[agent] < tick;
        if (pair->needsFence && !knowledge)
          knowledge = clocks.learned(vector, 0);
        if (pair->needsFence && knowledge->count(ledger.current())) {
          pair->needsFence = knowledge->at(ledger.current()).vector.fenced[agent] < tick;
          ledger.doubt("acquire", access.op(), ledger.site(pair->stamp).op);
        }
      }
      since = pair->needsFence ? std::min(since, tick) : since;
    }
    eraseIf(group, [](Pair *pair) { return !pair->needsFence; });
    if (!isGlobal)
      return;
    Group ofFabric;
    std::copy_if(group.begin(), group.end(), std::back_inserter(ofFabric),
                 [&](Pair *pair) { return involvesFabric(*pair); });
    eraseIf(group, [&](Pair *pair) { return involvesFabric(*pair); });
    if (!ofFabric.empty())
      findFabricFences(vector, ofFabric, since);
    if (!group.empty())
      findGlobalFences(vector, group, since);
  });
}

/// Whether the holder of `held` comes after a fence that ran from the tick `since` on.
static bool followsFence(const Vector &held, const Release &fence, Tick since) {
  bool isKnown = false;
  for (int lane = 0, first = fence.thread / kWarp * kWarp; lane < kWarp; ++lane)
    isKnown |=
        fence.vector->known[first + lane] == fence.tick && held.known[first + lane] >= fence.tick;
  return isKnown && fence.tick >= since;
}

/// Drops the pairs whose earlier access was known at a fence.
void Judge::coverByFence(const Release &fence, Group &pairs, Tick since, bool isThroughMemory) {
  auto cover = [&](int serial, const Vector &covered, bool isAcquired) {
    size_t before = pairs.size();
    eraseIf(pairs, [&](Pair *pair) {
      pair->needsFence = serialOf(pair->stamp) != serial ||
                         covered.known[agentOf(pair->stamp)] < tickOf(pair->stamp);
      return !pair->needsFence;
    });
    if (isAcquired && pairs.size() < before)
      ledger.doubt("acquire", access.op());
  };
  cover(fence.history->serial, *fence.vector, isThroughMemory);
  if (!pairs.empty())
    for (const auto &[serial, learned] : follow(*fence.history, *fence.vector, since))
      cover(serial, learned.vector, true);
}

/// Looks at each proxy fence that the holder of `vector` knows of, and at what was known there.
void Judge::findGlobalFences(const Vector &vector, Group &pairs, Tick since) {
  auto search = [&](const History &history, const Vector &held, bool isThroughMemory) {
    auto &fences = (access.flags() & kProxy) == kAsync ? history.asyncFences : history.aliasFences;
    for (auto fence = fences.rbegin(); fence != fences.rend() && !pairs.empty(); ++fence)
      if (followsFence(held, *fence, since))
        coverByFence(*fence, pairs, since, isThroughMemory);
  };
  search(clocks.history, vector, false);
  if (pairs.empty())
    return;
  auto knowledge = clocks.learned(vector, since);
  for (const auto &[serial, learned] : *knowledge)
    search(*learned.history, learned.vector, true);
}

/// The same, for a fence in two halves: from each acquire, it goes on to the releases known there.
void Judge::findFabricFences(const Vector &vector, Group &pairs, Tick since) {
  auto way = (access.flags() & kProxy) == kFabric ? &History::intoFabric : &History::outOfFabric;
  auto forEachKnown = [&](const History &history, const Vector &held,
                          std::deque<Release> History::OneWay::*half, auto visit) {
    auto search = [&](const History &holder, const Vector &known, bool isThroughMemory) {
      const std::deque<Release> &fences = (holder.*way).*half;
      for (auto fence = fences.rbegin(); fence != fences.rend() && !pairs.empty(); ++fence)
        if (followsFence(known, *fence, since))
          visit(*fence, isThroughMemory);
    };
    search(history, held, false);
    if (!pairs.empty())
      for (const auto &[serial, learned] : follow(history, held, since))
        search(*learned.history, learned.vector, true);
  };
  forEachKnown(clocks.history, vector, &History::OneWay::acquires,
               [&](const Release &acquire, bool isFar) {
                 forEachKnown(*acquire.history, *acquire.vector, &History::OneWay::releases,
                              [&](const Release &release, bool isFarther) {
                                coverByFence(release, pairs, since, isFar || isFarther);
                              });
               });
}

} // namespace sim
