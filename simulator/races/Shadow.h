// The race checker: remembers the accesses to one memory, and checks each new one against them.
//
// Each page of memory is cut into cells as wide as its narrowest access so far. A cell holds the
// stamp of its last plain write, and a log of the reads, the strong writes and the extra writers of
// an equal value since. So every access that a later one could race with is still known. When a
// cluster ends, its part of a log shrinks to one access of each kind.
#pragma once

#include "base/Arena.h"
#include "races/Judge.h"
#include "races/Logs.h"

namespace sim {

class Shadow {
public:
  /// `name` is for reports. `rank` is the block's in its cluster, or -1 for global memory.
  Shadow(Ledger &ledger, i64 size, Value name, int rank);

  /// Checks a read, or a strong access of any kind.
  void read(const Access &access, Places places, bool remembers = true);
  /// Checks a plain write. Returns whether several threads write one place.
  bool write(const Access &access, Places places, const std::function<bool(int)> &isUnchanged);
  /// Completes the part in this memory of a copy that was checked at the tick `issued`.
  void land(const Access &access, Places places, Tick issued);
  /// Call this once the ledger says that the cluster has ended.
  void retire(int serial);

  Stamp lastWrite(i64 offset) const;
  /// The first remembered access to these bytes whose flags pass the test, or 0.
  Stamp find(i64 offset, int size, const std::function<bool(int)> &test) const;
  Fault race(const Access &access, i64 offset, Stamp first, Stamp second) const {
    return Judge(access, name, isGlobal).race(offset, first, second);
  }
  /// Throws unless each of the stamps is ordered before the access's first place.
  void checkFollows(const Access &access, i64 offset, const std::vector<Stamp> &stamps) const;

private:
  static constexpr int kPageShift = 10, kWidestShift = 4;
  static constexpr i64 kPageMask = (1 << kPageShift) - 1;

  /// All zeros is a page that nothing has touched.
  struct Page {
    Stamp *writes;
    Log *logs;
    int halvings;
    int lister; ///< One more than the last cluster that made a list in it; 0 if it has none.
    int shift() const { return kWidestShift - halvings; }
    int cells() const { return 1 << (kPageShift - shift()); }
    int cellAt(i64 offset) const { return int(offset & kPageMask) >> shift(); }
  };
  class Checker;
  class Recorder;

  /// Calls `visit(page, cell, place)` for the cells of the places from `first` to before `end`.
  template <class Visit>
  void forEachCell(Places places, int first, int end, Visit visit);
  /// The same for all places, after checking each cell. What is not plainly ordered goes to
  /// `pairs`.
  template <class Visit>
  void check(const Access &access, Places places, Visit visit);
  void refine(Page &page, int shift);
  void noteList(Page &page);
  void begin(const Access &access, bool isRemembered);

  Ledger &ledger;
  Value name;
  int rank;
  bool isGlobal;
  Zeros<Page> pages;
  Arena arena;
  Logs logs;
  u32 flagsSeen = 0;   ///< A bit for each kind and proxy.
  u32 kindsLogged = 0; ///< A bit for each kind.
  std::vector<Page *> pagesWithLists;
  std::map<int, std::vector<Page *>> listedBy; ///< By cluster, for global memory.
  std::vector<Pair> pairs;
};

} // namespace sim
