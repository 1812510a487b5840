#include "races/Shadow.h"

#include <tuple>

namespace sim {
namespace {

constexpr u32 kLeastPatience = 8;

bool conflict(int a, int b) { return (a | b) & kWrite && !(a & b & kStrong); }

/// Whether PTX asks for a proxy fence between an access with the flags `earlier` and the touch.
bool crossesProxies(int earlier, const Touch &touch) {
  int later = touch.flags(), from = earlier & kProxy, to = later & kProxy;
  // PTX asks for a fence here too, but Triton's pipelines feed wgmma from cp.async without one.
  if (earlier & later & kStrong || (from == kCpAsync && touch.trustsCpAsync))
    return false;
  if (later & kWrite)
    return to == kAsync && from <= kCpAsync;
  return earlier & kWrite && (to <= kCpAsync ? from == kAlias : from <= kCpAsync);
}

} // namespace

template <class Visit>
void Shadow::forEachIn(Stamp log, Visit visit) const {
  if (!isList(log)) {
    if (log)
      visit(log);
    return;
  }
  for (u32 node = tickOf(log); node; node = nodes[node].next)
    visit(nodes[node].stamp);
}

/// Goes through the cells of one touch, and sets aside for the judge the pairs that are not plainly
/// ordered.
class Shadow::Checker {
public:
  Checker(Shadow &shadow, const Touch &touch)
      : shadow(shadow), ledger(shadow.ledger), touch(touch), vector(touch.vector),
        isNarrow(!shadow.isGlobal && touch.clocks.agents.blocks > 1) {
    shadow.pairs.clear();
    int flags = touch.flags();
    for (int earlier : BitsOf{shadow.flagsSeen}) {
      conflicts |= u32(conflict(earlier, flags)) << (earlier & kKind);
      crossings |= u32(crossesProxies(earlier, touch)) << earlier;
    }
  }

  /// Whether the memory has seen any access that the touch could race with.
  bool hasWork() const { return conflicts; }
  bool hasMetAtomics() const { return kindsMet >> (kStrong | kWrite) & 1; }

  void moveTo(int next) {
    place = next;
    if (!touch.threads)
      return;
    thread = touch.threadAt(place);
    if (thread / kWarp == warp && lanes >> thread % kWarp & 1)
      return;
    const Clocks::Share &share = touch.clocks.shareOf(thread);
    warp = thread / kWarp;
    lanes = share.lanes;
    if (share.vector.get() != vector)
      plainWrite = plainLog = 0;
    vector = share.vector.get();
  }

  [[gnu::always_inline]] void check(const Page &page, int cell, i64 offset) {
    if (Stamp last = page.writes ? page.writes[cell] : 0; last && last != plainWrite)
      if (isPlain(last, true, page, cell, offset))
        plainWrite = last;
    Stamp log = page.logs ? page.logs[cell] : 0;
    if (!log || log == plainLog)
      return;
    u32 kinds = isList(log) ? agentOf(log) : 1 << (ledger.flagsOf(log) & kKind);
    kindsMet |= kinds;
    if (!(kinds & conflicts))
      return;
    bool arePlain = true;
    shadow.forEachIn(log, [&](Stamp stamp) {
      if (conflicts >> (ledger.flagsOf(stamp) & kKind) & 1)
        arePlain &= isPlain(stamp, false, page, cell, offset);
    });
    if (arePlain)
      plainLog = log;
  }

  /// The touch's own entry leaves a log as harmless as it was.
  void noteGrowth(Stamp before, Stamp after) {
    if (before == plainLog)
      plainLog = after;
  }

private:
  /// Returns whether the stamp is harmless to every thread that has this vector.
  [[gnu::always_inline]] bool isPlain(Stamp stamp, bool isLastWrite, const Page &page, int cell,
                                      i64 offset) {
    int agent = agentOf(stamp);
    Tick tick = tickOf(stamp);
    bool isOurs = !shadow.isGlobal || ledger.serialOf(tick) == ledger.current();
    bool isKnown =
        isOurs && (vector->known[agent] >= tick || (isNarrow && isNarrowlyKnown(agent, tick)));
    bool needsFence = crossings && crossings >> (ledger.flagsOf(stamp) & (kKind | kProxy)) & 1 &&
                      (shadow.isGlobal || vector->fenced[agent] < tick);
    if (isKnown && !needsFence)
      return true;
    bool isLate = !isKnown && !(isOurs && agent == thread && tick != kInFlight);
    if (isLate || needsFence)
      setAside({stamp, (offset & ~kPageMask) + (cell << page.shift()), place, isLastWrite, isLate,
                needsFence});
    return false;
  }
  [[gnu::noinline]] void setAside(const Pair &pair) { shadow.pairs.push_back(pair); }

  /// An mbarrier at .cta scope does not order a thread's accesses to another block.
  bool isNarrowlyKnown(int agent, Tick tick) const {
    const Agents &agents = touch.clocks.agents;
    return vector->narrow[agent] >= tick &&
           (agent >= agents.threads ||
            unsigned(agent - shadow.rank * agents.perBlock) < unsigned(agents.perBlock));
  }

  Shadow &shadow;
  Ledger &ledger;
  const Touch &touch;
  const Vector *vector;
  bool isNarrow;
  u32 conflicts = 0, crossings = 0, kindsMet = 0, lanes = 0;
  int place = 0, thread = -1, warp = -1;
  Stamp plainWrite = 0, plainLog = 0; ///< The last of each that was found harmless.
};

Shadow::Shadow(Ledger &ledger, i64 size, Value name, int rank)
    : ledger(ledger), name(std::move(name)), rank(rank), isGlobal(rank < 0),
      pages(zeros<Page>((size >> kPageShift) + 1)), nodes(1) {}

Shadow::~Shadow() {
  for (Page *page : usedPages) {
    std::free(page->writes);
    std::free(page->logs);
  }
}

Stamp *Shadow::allocate(Page &page, Stamp *&array) {
  if (!page.writes && !page.logs)
    usedPages.push_back(&page);
  return array = zeros<Stamp>(page.cells()).release();
}

void Shadow::refine(Page &page, int shift) {
  int finer = page.shift() - shift;
  for (Stamp **array : {&page.writes, &page.logs}) {
    if (!*array)
      continue;
    Zeros<Stamp> fine = zeros<Stamp>(page.cells() << finer);
    for (int cell = 0; cell < page.cells() << finer; ++cell) {
      Stamp old = (*array)[cell >> finer];
      if (isList(old) && cell & lowBits(finer)) {
        scratch.clear();
        forEachIn(old, [&](Stamp stamp) { scratch.push_back(stamp); });
        refill(fine[cell], scratch);
      } else {
        fine[cell] = old;
      }
    }
    std::free(*array);
    *array = fine.release();
  }
  page.halvings += finer;
}

inline u32 Shadow::newNode(Stamp stamp, u32 next, u32 patience) {
  u32 node = freeNodes;
  if (node) {
    freeNodes = nodes[node].next;
    nodes[node] = {stamp, next, patience};
    return node;
  }
  if (nodes.size() == kInFlight)
    throw std::bad_alloc();
  nodes.push_back({stamp, next, patience});
  return u32(nodes.size() - 1);
}

inline void Shadow::clear(Stamp &log) {
  if (isList(log)) {
    u32 last = tickOf(log);
    while (nodes[last].next)
      last = nodes[last].next;
    nodes[last].next = freeNodes;
    freeNodes = tickOf(log);
  }
  log = 0;
}

void Shadow::refill(Stamp &log, const std::vector<Stamp> &newestFirst) {
  clear(log);
  if (newestFirst.size() == 1) {
    log = newestFirst[0];
    return;
  }
  u32 first = 0, kinds = 0, patience = std::max(kLeastPatience, u32(newestFirst.size()));
  for (auto stamp = newestFirst.rbegin(); stamp != newestFirst.rend(); ++stamp) {
    first = newNode(*stamp, first, patience);
    kinds |= 1 << (ledger.flagsOf(*stamp) & kKind);
  }
  log = withTick(kinds, first);
}

inline void Shadow::remember(Page &page, int cell, Stamp stamp, i64 offset) {
  Stamp &log = arrayOf(page, page.logs)[cell];
  if (!log)
    log = stamp;
  else
    extend(log, stamp, {(offset & ~kPageMask) + (cell << page.shift()), 1 << page.shift()});
}

inline void Shadow::extend(Stamp &log, Stamp stamp, Stretch where) {
  Stamp &newest = isList(log) ? nodes[tickOf(log)].stamp : log;
  int flags = ledger.flagsOf(stamp), before = ledger.flagsOf(newest);
  bool isSame = agentOf(newest) == agentOf(stamp) && before == flags;
  if (isGlobal) {
    int serial = ledger.serialOf(tickOf(newest)), own = ledger.serialOf(tickOf(stamp));
    // A cluster that released nothing is ordered before nobody. What would race with the new access
    // races with its.
    const Owner &owner = ledger.owner(serial);
    if (owner.hasEnded && !owner.hasReleased && !((before ^ flags) & (kKind | kTriggered)))
      return;
    // Whether an update in place is harmless depends on which instruction loaded.
    isSame = serial == own && u32(newest) == u32(stamp);
    if (!isSame && (serial != own || !isList(log)))
      extended[own].push_back(where);
  }
  if (isSame) {
    newest = std::max(newest, stamp);
    return;
  }
  if (!isList(log))
    log = withTick(1 << (before & kKind), newNode(log, 0, kLeastPatience));
  u32 patience = nodes[tickOf(log)].patience - 1;
  log = withTick(log | 1 << (flags & kKind), newNode(stamp, tickOf(log), patience));
  if (!patience)
    tidy(log);
}

/// Only an agent's latest access of each kind matters.
void Shadow::tidy(Stamp &log) {
  scratch.clear();
  forEachIn(log, [&](Stamp stamp) { scratch.push_back(stamp); });
  int bits = bitLength(scratch.size()) + 1;
  keys.assign(size_t(1) << bits, 0);
  eraseIf(scratch, [&](Stamp stamp) {
    if (isGlobal && ledger.serialOf(tickOf(stamp)) != ledger.current())
      return false;
    u32 key = isGlobal ? u32(stamp) : (ledger.flagsOf(stamp) + 1) << kAgentBits | agentOf(stamp);
    size_t slot = key * 0x9E3779B97F4A7C15 >> (64 - bits);
    while (keys[slot] && keys[slot] != key)
      slot = (slot + 1) & lowBits(bits);
    return std::exchange(keys[slot], key) == key;
  });
  refill(log, scratch);
}

void Shadow::read(const Touch &touch, Places places, bool remembers) {
  Checker checker(*this, touch);
  int sizeShift = lowestBit(places.size);
  bool hasWork = checker.hasWork();
  if (remembers)
    flagsSeen |= 1 << (touch.flags() & (kKind | kProxy));
  for (int i = 0; (hasWork || remembers) && i < places.count; ++i) {
    i64 offset = places.offsets[i];
    auto [page, first, end] = cellsAt(offset, sizeShift);
    if (hasWork) {
      checker.moveTo(i);
      for (int cell = first; cell < end; ++cell)
        checker.check(page, cell, offset);
    }
    if (remembers) {
      Stamp stamp = touch.stampAt(i);
      for (int cell = first; cell < end; ++cell) {
        Stamp before = arrayOf(page, page.logs)[cell];
        remember(page, cell, stamp, offset);
        checker.noteGrowth(before, page.logs[cell]);
      }
    }
  }
  if (checker.hasMetAtomics())
    ledger.site(touch.stamp).readsAtomics = true;
  if (!pairs.empty())
    Judge(touch, name, isGlobal).decide(pairs);
}

bool Shadow::write(const Touch &touch, Places places, const std::function<bool(int)> &isUnchanged) {
  Checker checker(*this, touch);
  int sizeShift = lowestBit(places.size);
  for (int i = 0; checker.hasWork() && i < places.count; ++i) {
    auto [page, first, end] = cellsAt(places.offsets[i], sizeShift);
    checker.moveTo(i);
    for (int cell = first; cell < end; ++cell)
      checker.check(page, cell, places.offsets[i]);
  }
  if (!pairs.empty()) {
    Judge judge(touch, name, isGlobal);
    judge.isUnchanged = isUnchanged;
    judge.hasReadToo = [&](const Pair &pair) {
      const Page &page = pages[pair.offset >> kPageShift];
      bool isFound = false;
      forEachIn(page.logs[(pair.offset & kPageMask) >> page.shift()], [&](Stamp stamp) {
        isFound |= agentOf(stamp) == touch.threadAt(pair.place) &&
                   !(ledger.flagsOf(stamp) & kWrite) &&
                   ledger.site(stamp).op == ledger.site(pair.stamp).op &&
                   ledger.serialOf(tickOf(stamp)) == ledger.current();
      });
      return isFound;
    };
    judge.decide(pairs);
  }

  flagsSeen |= 1 << (touch.flags() & (kKind | kProxy));
  bool overlaps = false;
  for (int i = 0; i < places.count; ++i) {
    auto [page, first, end] = cellsAt(places.offsets[i], sizeShift);
    Stamp stamp = touch.stampAt(i), *writes = arrayOf(page, page.writes);
    for (int cell = first; cell < end; ++cell) {
      Stamp old = std::exchange(writes[cell], stamp);
      if ((old ^ stamp) >> kAgentBits) {
        if (page.logs)
          clear(page.logs[cell]);
      } else if (old != stamp) {
        overlaps = true;
        if (tickOf(old) != kInFlight)
          remember(page, cell, old, places.offsets[i]);
      }
    }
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
    remember(page, int(pair.offset & kPageMask) >> page.shift(), pair.stamp, pair.offset);
  }
  if (overlaps)
    ledger.site(touch.stamp).hasCopies = true;
  return overlaps;
}

void Shadow::land(const Touch &touch, Places places, Tick issued) {
  int sizeShift = lowestBit(places.size);
  bool writes = touch.flags() & kWrite;
  flagsSeen |= 1 << (touch.flags() & (kKind | kProxy));
  for (int i = 0; i < places.count; ++i) {
    i64 offset = places.offsets[i];
    auto [page, first, end] = cellsAt(offset, sizeShift);
    Stamp stamp = touch.stampAt(i);
    for (int cell = first; cell < end; ++cell) {
      if (writes) {
        Stamp old = std::exchange(arrayOf(page, page.writes)[cell], stamp);
        if (tickOf(old) > issued && tickOf(old) != kInFlight && old != stamp)
          remember(page, cell, old, offset);
        continue;
      }
      // Nothing may have written what the copy was reading.
      Stamp since = page.writes && tickOf(page.writes[cell]) > issued ? page.writes[cell] : 0;
      if (Stamp log = page.logs ? page.logs[cell] : 0; !isList(log) || agentOf(log) >> kWrite)
        forEachIn(log, [&](Stamp other) {
          since =
              !since && tickOf(other) > issued && ledger.flagsOf(other) & kWrite ? other : since;
        });
      if (since)
        throw race(touch, (offset & ~kPageMask) + (cell << page.shift()),
                   withTick(stamp, kInFlight), since);
      remember(page, cell, stamp, offset);
    }
  }
}

void Shadow::retire(int serial) {
  auto found = extended.find(serial);
  if (found == extended.end())
    return;
  for (Stretch stretch : found->second) {
    auto [page, first, end] = cellsAt(stretch.offset, lowestBit(stretch.size));
    for (int cell = first; cell < end; ++cell) {
      if (!isList(page.logs[cell]))
        continue;
      // Of each kind the latest stays, but one that can never be ordered stays in preference.
      Stamp kept[8] = {};
      bool isFinal[8] = {};
      scratch.clear();
      forEachIn(page.logs[cell], [&](Stamp stamp) {
        const Owner &owner = ledger.owner(ledger.serialOf(tickOf(stamp)));
        int flags = ledger.flagsOf(stamp), kind = (flags & kKind) | (flags & kTriggered ? 4 : 0);
        if (!owner.hasEnded) {
          scratch.push_back(stamp);
        } else if (!kept[kind] || (!isFinal[kind] && !owner.hasReleased)) {
          kept[kind] = stamp;
          isFinal[kind] = !owner.hasReleased;
        }
      });
      std::copy_if(std::rbegin(kept), std::rend(kept), std::back_inserter(scratch),
                   [](Stamp stamp) { return stamp; });
      refill(page.logs[cell], scratch);
    }
  }
  extended.erase(found);
}

Stamp Shadow::lastWrite(i64 offset) const {
  const Page &page = pages[offset >> kPageShift];
  return page.writes ? page.writes[(offset & kPageMask) >> page.shift()] : 0;
}

Stamp Shadow::find(i64 offset, int size, const std::function<bool(int)> &test) const {
  Stamp found = 0;
  for (i64 at = offset; at < offset + size && !found;) {
    const Page &page = pages[at >> kPageShift];
    for (Stamp *array : {page.writes, page.logs})
      forEachIn(array ? array[(at & kPageMask) >> page.shift()] : 0, [&](Stamp stamp) {
        found = !found && test(ledger.flagsOf(stamp)) ? stamp : found;
      });
    at = (at | lowBits(page.shift())) + 1;
  }
  return found;
}

void Shadow::checkFollows(const Touch &touch, i64 offset, const std::vector<Stamp> &stamps) const {
  int thread = touch.threadAt(0);
  const Vector &vector = *touch.clocks.shareOf(thread).vector;
  std::vector<Pair> late;
  for (Stamp stamp : stamps)
    if (agentOf(stamp) != thread && vector.known[agentOf(stamp)] < tickOf(stamp))
      late.push_back({stamp, offset, 0, false, true, false});
  Judge(touch, name, isGlobal).decide(late);
}

} // namespace sim
