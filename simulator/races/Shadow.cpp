#include "races/Shadow.h"

#include <tuple>

namespace sim {
namespace {

bool conflict(int a, int b) { return (a | b) & kWrite && !(a & b & kStrong); }

/// Whether PTX asks for a proxy fence between one with the flags `earlier` and this access.
bool crossesProxies(int earlier, const Access &access) {
  int later = access.flags(), from = earlier & kProxy, to = later & kProxy;
  // PTX asks for a fence here too, but Triton's pipelines feed wgmma from cp.async without one.
  if (earlier & later & kStrong || (from == kCpAsync && access.trustsCpAsync))
    return false;
  if (from == kFabric || to == kFabric)
    return from != to;
  if (later & kWrite)
    return to == kAsync && from <= kCpAsync;
  return earlier & kWrite && (to <= kCpAsync ? from == kAlias : from <= kCpAsync);
}

/// Where the threads from `first` on stop being among some lanes of the first one's warp.
int endOfShare(const u16 *threads, int first, int count, u32 lanes) {
  int warp = threads[first] / kWarp, end = first + kWarp;
  if (lanes == kFullWarp && end <= count && threads[end - 1] / kWarp == warp)
    return end;
  for (end = first;
       end < count && threads[end] / kWarp == warp && lanes >> threads[end] % kWarp & 1;)
    ++end;
  return end;
}

} // namespace

/// Compares remembered accesses with one access, and sets aside for the judge those that are not
/// plainly ordered before it.
class Shadow::Checker {
public:
  Checker(Shadow &shadow, const Access &access) : shadow(shadow), access(access) {
    for (int earlier : BitsOf{shadow.flagsSeen}) {
      conflicts |= u32(conflict(earlier, access.flags())) << (earlier & kKind);
      crossings |= u32(crossesProxies(earlier, access)) << earlier;
    }
  }

  /// Returns whether the stamp is harmless to every thread that has the vector.
  [[gnu::noinline]] bool check(const Vector &vector, Pair pair) const {
    Ledger &ledger = shadow.ledger;
    int agent = agentOf(pair.stamp), flags = ledger.flagsOf(pair.stamp);
    if (!(conflicts >> (flags & kKind) & 1))
      return true;
    Tick tick = tickOf(pair.stamp);
    bool isOurs = !shadow.isGlobal || ledger.serialOf(tick) == ledger.current();
    bool isKnown = isOurs && (vector.known[agent] >= tick || isNarrowlyKnown(vector, agent, tick));
    pair.needsFence = crossings >> (flags & (kKind | kProxy)) & 1 &&
                      (shadow.isGlobal || vector.fenced[agent] < tick);
    pair.isLate =
        !isKnown && !(isOurs && agent == access.threadAt(pair.place) && tick != kInFlight);
    if (pair.isLate || pair.needsFence)
      shadow.pairs.push_back(pair);
    return isKnown && !pair.needsFence;
  }

  u32 conflicts = 0; ///< A bit for each kind that the memory has seen, and that could race.
  u32 crossings = 0; ///< A bit for each kind and proxy that needs a fence before the access.

private:
  /// An mbarrier at .cta scope does not order a thread's accesses to another block.
  bool isNarrowlyKnown(const Vector &vector, int agent, Tick tick) const {
    const Agents &agents = access.clocks.agents;
    int inOwnBlock = agent - shadow.rank * agents.perBlock;
    return !shadow.isGlobal && vector.narrow[agent] >= tick &&
           (agent >= agents.threads || (inOwnBlock >= 0 && inOwnBlock < agents.perBlock));
  }

  Shadow &shadow;
  const Access &access;
};

/// Adds one access's stamps to logs. Neighbouring cells mostly have the same log, and get the same
/// again.
class Shadow::Recorder {
public:
  explicit Recorder(Shadow &shadow) : shadow(shadow) {}

  [[gnu::always_inline]] void add(Page &page, int cell, Stamp stamp) {
    if (!page.logs)
      page.logs = shadow.arena.take(page.cells());
    Log old = page.logs[cell];
    if (!old) {
      page.logs[cell] = stamp;
      return;
    }
    if (old >> kAgentBits == sufficient)
      return;
    if (old != before || stamp != added) {
      after = shadow.logs.with(before = old, added = stamp);
      // Then it is an ended cluster's, and so is every stamp of its tick and site.
      if (shadow.isGlobal && after == old && !isList(old) &&
          shadow.ledger.owner(shadow.ledger.serialOf(tickOf(old))).hasEnded)
        sufficient = old >> kAgentBits;
    }
    page.logs[cell] = after;
    if (isList(after) && page.lister != shadow.ledger.current() + 1)
      shadow.noteList(page);
  }

private:
  Shadow &shadow;
  Stamp before = 0, added = 0, after = 0, sufficient = 0;
};

Shadow::Shadow(Ledger &ledger, i64 size, Value name, int rank)
    : ledger(ledger), name(std::move(name)), rank(rank), isGlobal(rank < 0),
      pages(zeros<Page>((size >> kPageShift) + 1)), logs(ledger, isGlobal) {}

void Shadow::refine(Page &page, int shift) {
  int finer = page.shift() - shift;
  for (Stamp **array : {&page.writes, &page.logs})
    if (*array) {
      Stamp *fine = arena.take(page.cells() << finer);
      for (int cell = 0; cell < page.cells() << finer; ++cell)
        fine[cell] = (*array)[cell >> finer];
      arena.giveBack(std::exchange(*array, fine), page.cells());
    }
  page.halvings += finer;
}

void Shadow::noteList(Page &page) {
  if (!std::exchange(page.lister, ledger.current() + 1))
    pagesWithLists.push_back(&page);
  if (isGlobal)
    listedBy[ledger.current()].push_back(&page);
}

void Shadow::begin(const Access &access, bool isRemembered) {
  pairs.clear();
  if (isRemembered)
    flagsSeen |= 1 << (access.flags() & (kKind | kProxy));
  if (!logs.wantsCollection())
    return;
  std::vector<std::pair<Log *, int>> arrays;
  eraseIf(pagesWithLists, [&](Page *page) {
    if (std::any_of(page->logs, page->logs + page->cells(), isList))
      arrays.emplace_back(page->logs, page->cells());
    else
      page->lister = 0;
    return !page->lister;
  });
  logs.collect(arrays);
}

template <class Visit>
[[gnu::always_inline]] inline void Shadow::forEachCell(Places places, int first, int end,
                                                       Visit visit) {
  const int shift = lowestBit(places.size), halvings = kWidestShift - shift;
  Page *const table = pages.get();
  for (int place = first; place < end; ++place) {
    i64 offset = places.offsets[place];
    Page &page = table[offset >> kPageShift];
    if (page.halvings == halvings) {
      visit(page, int(offset & kPageMask) >> shift, place);
      continue;
    }
    if (page.halvings < halvings)
      refine(page, shift);
    for (int cell = page.cellAt(offset), left = 1 << (page.halvings - halvings); left--; ++cell)
      visit(page, cell, place);
  }
}

template <class Visit>
[[gnu::always_inline]] inline void Shadow::check(const Access &access, Places places, Visit visit) {
  const Checker checker(*this, access);
  const u32 logConflicts = checker.conflicts & kindsLogged, crossings = checker.crossings;
  const Tick oursSince = isGlobal ? ledger.currentSince() : 0;
  const u8 *const flags = ledger.flags.data();
  const u16 *const threads = access.threads;
  const int base = access.base;
  u32 kindsMet = 0;
  const Vector *vector = access.vector;
  Stamp plainWrite = 0, plainLog = 0; // The last of each that was harmless to all with this vector.
  for (int first = 0, end = places.count; first < places.count; first = end) {
    if (threads) {
      const Clocks::Share &share = access.clocks.shareOf(base + threads[first]);
      end = endOfShare(threads, first, places.count, share.lanes);
      if (std::exchange(vector, share.vector.get()) != share.vector.get())
        plainWrite = plainLog = 0;
    }
    const Ticks::View known = vector->known.view();
    const Ticks::View fenced = isGlobal ? Ticks::View() : vector->fenced.view();
    forEachCell(places, first, end,
                [&](Page &page, int cell, int place) __attribute__((always_inline)) {
                  // The common cases are decided here, and the checker is asked about the rest.
                  auto isPlain = [&](Stamp stamp, bool isLastWrite) __attribute__((always_inline)) {
                    int agent = agentOf(stamp);
                    Tick tick = tickOf(stamp);
                    if (tick >= oursSince &&
                        (!crossings || fenced[agent] >= tick ||
                         !(crossings >> (flags[siteOf(stamp)] & (kKind | kProxy)) & 1))) {
                      if (known[agent] >= tick)
                        return true;
                      if (threads && agent == base + threads[place] && tick != kInFlight)
                        return false;
                    }
                    i64 offset = (places.offsets[place] & ~kPageMask) + (cell << page.shift());
                    return checker.check(*vector, {stamp, offset, place, isLastWrite});
                  };
                  if (Stamp last = page.writes ? page.writes[cell] : 0;
                      last != plainWrite && last && isPlain(last, true))
                    plainWrite = last;
                  Log log = logConflicts && page.logs ? page.logs[cell] : 0;
                  if (log != plainLog && log) {
                    u32 kinds = isList(log) ? agentOf(log) : 1 << (flags[siteOf(log)] & kKind);
                    bool arePlain = true;
                    kindsMet |= kinds;
                    if (kinds & logConflicts)
                      logs.forEach(log, [&](Stamp stamp) __attribute__((always_inline)) {
                        arePlain &= isPlain(stamp, false);
                      });
                    plainLog = arePlain ? log : plainLog;
                  }
                  visit(page, cell, place);
                  // The access's own entry leaves a log as harmless as it was.
                  if (log && log == plainLog)
                    plainLog = page.logs[cell];
                });
  }
  if (kindsMet >> (kStrong | kWrite) & 1 && !(access.flags() & kWrite))
    ledger.site(access.stamp).readsAtomics = true;
}

void Shadow::read(const Access &access, Places places, bool remembers) {
  begin(access, remembers);
  bool couldRace = Checker(*this, access).conflicts;
  Recorder recorder(*this);
  const Access::Stamper stampAt = access.stamper();
  auto record = [&](Page &page, int cell, int place) __attribute__((always_inline)) {
    if (remembers)
      recorder.add(page, cell, stampAt(place));
  };
  if (couldRace)
    check(access, places, record);
  else if (remembers)
    forEachCell(places, 0, places.count, record);
  kindsLogged |= u32(remembers) << (access.flags() & kKind);
  if (!pairs.empty())
    Judge(access, name, isGlobal).decide(pairs);
}

bool Shadow::write(const Access &access, Places places,
                   const std::function<bool(int)> &isUnchanged) {
  begin(access, true);
  check(access, places, [](Page &, int, int) {});
  if (!pairs.empty()) {
    Judge judge(access, name, isGlobal);
    judge.isUnchanged = isUnchanged;
    judge.hasReadToo = [&](const Pair &pair) {
      const Page &page = pages[pair.offset >> kPageShift];
      bool isFound = false;
      logs.forEach(page.logs[page.cellAt(pair.offset)], [&](Stamp stamp) {
        isFound |= agentOf(stamp) == access.threadAt(pair.place) &&
                   !(ledger.flagsOf(stamp) & kWrite) &&
                   ledger.site(stamp).op == ledger.site(pair.stamp).op &&
                   ledger.serialOf(tickOf(stamp)) == ledger.current();
      });
      return isFound;
    };
    judge.decide(pairs);
  }

  bool overlaps = false;
  Recorder recorder(*this);
  const Access::Stamper stampAt = access.stamper();
  forEachCell(places, 0, places.count,
              [&](Page &page, int cell, int place) __attribute__((always_inline)) {
                if (!page.writes)
                  page.writes = arena.take(page.cells());
                Stamp stamp = stampAt(place), old = std::exchange(page.writes[cell], stamp);
                if ((old ^ stamp) >> kAgentBits) {
                  if (page.logs)
                    page.logs[cell] = 0;
                } else if (old != stamp) {
                  overlaps = true;
                  if (tickOf(old) != kInFlight)
                    recorder.add(page, cell, old);
                }
              });
  if (overlaps) {
    kindsLogged |= 1 << kWrite;
    ledger.site(access.stamp).hasCopies = true;
  }

  eraseIf(pairs, [&](const Pair &pair) {
    return !pair.isKept || tickOf(pair.stamp) == kInFlight ||
           (isGlobal && ledger.owner(ledger.serialOf(tickOf(pair.stamp))).hasEnded);
  });
  std::sort(pairs.begin(), pairs.end(), [](const Pair &a, const Pair &b) {
    return std::tie(a.offset, a.stamp) < std::tie(b.offset, b.stamp);
  });
  for (const Pair &pair : pairs) {
    Page &page = pages[pair.offset >> kPageShift];
    Recorder(*this).add(page, page.cellAt(pair.offset), pair.stamp);
    kindsLogged |= 1 << (ledger.flagsOf(pair.stamp) & kKind);
  }
  return overlaps;
}

void Shadow::land(const Access &access, Places places, Tick issued) {
  begin(access, true);
  const Access::Stamper stampAt = access.stamper();
  if (access.flags() & kWrite) {
    forEachCell(places, 0, places.count,
                [&](Page &page, int cell, int place) __attribute__((always_inline)) {
                  Stamp stamp = stampAt(place), old = std::exchange(page.writes[cell], stamp);
                  if (tickOf(old) != kInFlight && tickOf(old) > issued && old != stamp) {
                    Recorder(*this).add(page, cell, old);
                    kindsLogged |= 1 << kWrite;
                  }
                });
    return;
  }
  // Nothing may have written what the copy was reading.
  const bool logsWrites = kindsLogged >> kWrite;
  Recorder recorder(*this);
  forEachCell(
      places, 0, places.count, [&](Page &page, int cell, int place) __attribute__((always_inline)) {
        Stamp since = page.writes && tickOf(page.writes[cell]) > issued ? page.writes[cell] : 0;
        if (logsWrites && page.logs)
          logs.forEach(page.logs[cell], [&](Stamp other) {
            since =
                !since && tickOf(other) > issued && ledger.flagsOf(other) & kWrite ? other : since;
          });
        if (since)
          throw race(access, (places.offsets[place] & ~kPageMask) + (cell << page.shift()),
                     withTick(stampAt(place), kInFlight), since);
        recorder.add(page, cell, stampAt(place));
      });
  kindsLogged |= 1 << kRead;
}

void Shadow::retire(int serial) {
  auto found = listedBy.find(serial);
  if (found == listedBy.end())
    return;
  std::vector<Page *> &listed = found->second;
  std::sort(listed.begin(), listed.end());
  listed.erase(std::unique(listed.begin(), listed.end()), listed.end());
  Log before = 0, after = 0;
  for (Page *page : listed)
    for (Log *log = page->logs; log != page->logs + page->cells(); ++log)
      if (isList(*log)) {
        after = *log == before ? after : logs.folded(before = *log);
        *log = after;
      }
  listedBy.erase(found);
}

Stamp Shadow::lastWrite(i64 offset) const {
  const Page &page = pages[offset >> kPageShift];
  return page.writes ? page.writes[page.cellAt(offset)] : 0;
}

Stamp Shadow::find(i64 offset, int size, const std::function<bool(int)> &test) const {
  Stamp found = 0;
  for (i64 at = offset; at < offset + size && !found;) {
    const Page &page = pages[at >> kPageShift];
    for (Stamp *array : {page.writes, page.logs})
      logs.forEach(array ? array[page.cellAt(at)] : 0, [&](Stamp stamp) {
        found = !found && test(ledger.flagsOf(stamp)) ? stamp : found;
      });
    at = (at | lowBits(page.shift())) + 1;
  }
  return found;
}

void Shadow::checkFollows(const Access &access, i64 offset,
                          const std::vector<Stamp> &stamps) const {
  int thread = access.threadAt(0);
  const Vector &vector = *access.clocks.shareOf(thread).vector;
  std::vector<Pair> late;
  for (Stamp stamp : stamps)
    if (agentOf(stamp) != thread && vector.known[agentOf(stamp)] < tickOf(stamp))
      late.push_back({stamp, offset, 0, false, true, false});
  Judge(access, name, isGlobal).decide(late);
}

} // namespace sim
