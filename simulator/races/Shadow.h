// The race checker: remembers the accesses to one memory, and checks each new one against them.
//
// Each page of memory is cut into cells as wide as its narrowest access so far. A cell holds the
// stamp of its last plain write, and a log of the reads, the strong writes and the extra writers of
// an equal value since. So every access that a later one could race with is still known. When a
// cluster ends, its part of a log shrinks to one access of each kind.
#pragma once

#include "races/Judge.h"

namespace sim {

class Shadow {
public:
  /// `name` is for reports. `rank` is the block's in its cluster, or -1 for global memory.
  Shadow(Ledger &ledger, i64 size, Value name, int rank);
  ~Shadow();
  Shadow(const Shadow &) = delete;

  /// Checks a read, or a strong access of any kind.
  void read(const Touch &touch, Places places, bool remembers = true);
  /// Checks a plain write. Returns whether several threads write one place.
  bool write(const Touch &touch, Places places, const std::function<bool(int)> &isUnchanged);
  /// Completes the part in this memory of a copy that was checked at the tick `issued`.
  void land(const Touch &touch, Places places, Tick issued);
  /// Call this once the ledger says that the cluster has ended.
  void retire(int serial);

  Stamp lastWrite(i64 offset) const;
  /// The first remembered access to these bytes whose flags pass the test, or 0.
  Stamp find(i64 offset, int size, const std::function<bool(int)> &test) const;
  Fault race(const Touch &touch, i64 offset, Stamp first, Stamp second) const {
    return Judge(touch, name, isGlobal).race(offset, first, second);
  }
  /// Throws unless each of the stamps is ordered before the touch's first place.
  void checkFollows(const Touch &touch, i64 offset, const std::vector<Stamp> &stamps) const;

private:
  static constexpr int kPageShift = 10, kWidestShift = 4;
  static constexpr i64 kPageMask = (1 << kPageShift) - 1;

  /// All zeros is a page that nothing has touched.
  struct Page {
    Stamp *writes;
    /// A log is 0, a stamp, or a list. A list has the first node for its tick, site 0, and for its
    /// agent a bit for each kind of access that it may hold.
    Stamp *logs;
    int halvings;
    int shift() const { return kWidestShift - halvings; }
    int cells() const { return 1 << (kPageShift - shift()); }
  };
  struct Node {
    Stamp stamp;
    u32 next;
    u32 patience; ///< In the first node: how many more may come before the list is tidied.
  };
  struct Cells {
    Page &page;
    int first, end;
  };
  struct Stretch {
    i64 offset;
    int size;
  };
  class Checker;

  static bool isList(Stamp log) { return log && !siteOf(log); }
  Cells cellsAt(i64 offset, int sizeShift) {
    Page &page = pages[offset >> kPageShift];
    if (page.shift() > sizeShift)
      refine(page, sizeShift);
    int first = int(offset & kPageMask) >> page.shift();
    return {page, first, first + (1 << (sizeShift - page.shift()))};
  }
  Stamp *arrayOf(Page &page, Stamp *&array) { return array ? array : allocate(page, array); }
  Stamp *allocate(Page &page, Stamp *&array);
  void refine(Page &page, int shift);

  template <class Visit>
  void forEachIn(Stamp log, Visit visit) const;
  u32 newNode(Stamp stamp, u32 next, u32 patience);
  void clear(Stamp &log);
  void refill(Stamp &log, const std::vector<Stamp> &newestFirst);
  void remember(Page &page, int cell, Stamp stamp, i64 offset);
  void extend(Stamp &log, Stamp stamp, Stretch where);
  void tidy(Stamp &log);

  Ledger &ledger;
  Value name;
  int rank;
  bool isGlobal;
  Zeros<Page> pages;
  std::vector<Page *> usedPages;
  std::vector<Node> nodes;
  u32 freeNodes = 0;
  u32 flagsSeen = 0; ///< A bit for each kind and proxy.
  /// By cluster: where it has made a list of global memory longer.
  std::map<int, std::vector<Stretch>> extended;
  std::vector<Pair> pairs;
  std::vector<Stamp> scratch;
  std::vector<u32> keys;
};

} // namespace sim
