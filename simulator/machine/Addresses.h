// The windows through which threads reach memory, and the checks of bounds and alignment.
#pragma once

#include "machine/Memory.h"

namespace sim {

// The top 16 bits of a generic address say which argument, or which state space, it points into. So
// an access that runs off one argument cannot land in the next.
constexpr int kTagShift = 48;
constexpr i64 kFirstSpaceTag = 0x7FF0;
inline i64 genericBase(Space space) { return (kFirstSpaceTag + int(space)) << kTagShift; }
// A shared address is (the block's rank in its cluster << 24) + offset. The first KiB is reserved.
constexpr int kRankShift = 24;
constexpr i64 kFirstShared = 0x400;

/// The addresses from `start` to before `end`, at which `memory` lies from the address `base` on.
struct Window {
  Memory *memory = nullptr;
  i64 base = 0, start = 0, end = 0;
  bool isWritable = true;
  int buffer = -1;                            ///< In global memory, the array's number.
  const std::vector<int> *replicas = nullptr; ///< The buffers that a multicast address stands for.

  bool holds(i64 address, i64 size) const { return start <= address && address <= end - size; }
  Window moved(i64 by) const {
    return {memory, base + by, start + by, end + by, isWritable, buffer, replicas};
  }
  Value name() const { return list(memory->space, buffer); }
};

/// All arrays that kernels can reach. Arrays that overlap share one Memory, and so alias.
class GlobalMemory {
public:
  GlobalMemory(const Value &description, Ledger &ledger, bool keepsUndo);
  /// Its `memory` is null if the pointer is no array's.
  Window windowAt(i64 pointer) const;

  std::deque<Memory> memories;
  std::vector<Window> windows; ///< By buffer, at the host's addresses.

private:
  std::deque<std::vector<int>> replicas;
  std::vector<int> searchOrder;
};

/// The window that holds `size` bytes from `address`. A fault blames `thread`.
Window reach(const Lanes &x, Space space, i64 address, i64 size, int thread = -1);
/// Checks that the threads may use a window at all.
void admit(const Lanes &x, const Window &window, bool writes);
Fault misaligned(const Lanes &x, const Memory &memory, i64 offset, i64 alignment, int thread = -1);

struct Location {
  Memory *memory;
  i64 offset;
};
/// Checks one stretch of bytes.
Location locateRange(const Lanes &x, Space space, i64 address, i64 size, i64 alignment,
                     bool writes);

/// The threads of an access that reach one memory, with a place for each.
struct Part : ThreadList {
  Lanes x;
  Memory &memory;
  int size;
  PerThread<i64> offsets;

  /// Checks alignment, and that the window may be used.
  Part(const Lanes &threads, const Window &window, const i64 *addresses, int size, bool writes);
  Places places() const { return {offsets, count, size}; }
  Access access(int flags) const { return x.access(flags, ids); }
  void addToReport(bool isLoad = false) const { memory.count(x, ids, places(), isLoad); }
};

/// The threads whose accesses lie in a window.
Threads inside(const Threads &set, const Window &window, const i64 *addresses, int size);

/// Checks one address for each thread, and visits the threads by memory.
template <class Visit>
void locate(const Lanes &x, Space space, const i64 *addresses, int size, bool writes, Visit visit) {
  for (Threads rest = x.set; rest;) {
    Window window = reach(x, space, addresses[rest.first()], size, rest.first());
    Threads chosen = inside(rest, window, addresses, size);
    rest -= chosen;
    // No access is made if any is out of bounds.
    rest.forEach([&](int thread) { reach(x, space, addresses[thread], size, thread); });
    visit(Part(x.part(chosen), window, addresses, size, writes));
  }
}

/// An operand `[base + offset]` in some state space.
struct Address {
  int reg;
  i64 offset;
  Space space;

  explicit Address(const Value &description);
  void evaluate(const Lanes &x, PerThread<i64> addresses) const;
  /// The first thread's address.
  i64 first(const Lanes &x) const;

  template <class Visit>
  void locate(const Lanes &x, int size, bool writes, Visit visit) const {
    PerThread<i64> addresses;
    evaluate(x, addresses);
    sim::locate(x, space, addresses, size, writes, visit);
  }
  /// Calls `visit(address, threads)` for each different address.
  template <class Visit>
  void byValue(const Lanes &x, Visit visit) const {
    PerThread<i64> addresses;
    evaluate(x, addresses);
    x.byValue(addresses, visit);
  }
};

} // namespace sim
