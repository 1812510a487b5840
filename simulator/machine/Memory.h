// Bytes, with the bits among them that were never written and the accesses that could race.
#pragma once

#include "machine/Lanes.h"
#include "races/Shadow.h"

#include <set>

namespace sim {

/// In the order of `SPACES` in Python. An address in `Cluster` can name any block's shared memory.
enum class Space { Shared, Local, Const, Param, Global, Cluster, Generic };

constexpr int kMbarrierBytes = 8;

/// What a run has overwritten in global memory, so that another schedule can be tried.
class Undo {
public:
  Undo(u8 *data, i64 start, i64 end) : data(data), start(start), end(end) {}
  void save(Places places);
  /// Exchanges the saved bytes with those in memory.
  void exchange();

private:
  static constexpr int kPageShift = 12;
  u8 *data;
  i64 start, end;
  std::unordered_map<i64, std::vector<u8>> pages;
};

class Memory {
public:
  /// Memory of the host's.
  Memory(Space space, int number, u8 *data) : space(space), number(number), data(data) {}
  /// Zeros. In shared and local memory, they count as never written.
  Memory(Space space, int number, i64 size);

  /// For reports. `number` is an array's in global memory, and the block's rank in shared memory.
  Value name() const { return list(space, number); }
  Value place(i64 offset) const { return list(name(), offset); }
  Origin originAt(i64 offset, int size, Origin::Kind kind, int op) const;

  /// Checks a read, and moves nothing. Returns whether it meets unknown bits.
  bool checkRead(const Lanes &x, const Access &access, Places places, bool remembers = true);
  /// Writes a row of bytes to each place. `origin` is that of the unknown bits, if there are any.
  void write(const Lanes &x, const Access &access, Places places, const u8 *rows,
             const u8 *unknownRows = nullptr, const Origin &origin = {});
  /// The index of the first place with unknown bits.
  int firstUnknown(Places places) const;
  /// Adds an access with one place for each of `threads` to the report.
  void count(const Lanes &x, const u16 *threads, Places places, bool isLoad = false) const;
  u64 fingerprint(u64 seed) const { return hashBytes(seed, data, size); }

  const Space space;
  const int number;
  u8 *data;
  u8 *unknown = nullptr;
  std::unique_ptr<Shadow> shadow;
  std::unique_ptr<Undo> undo;
  std::unordered_map<i64, Releases> releases; ///< What an acquire of each offset would learn.
  std::set<i64> reserved;                     ///< The offsets of live mbarriers.

private:
  void checkReserved(const Lanes &x, const Access &access, Places places) const;

  i64 size = 0;
  Zeros<u8> storage;
  std::map<i64, Origin> undefined; ///< Where results of undefined arithmetic lie.
};

/// Copies each place's bytes into a row.
void gather(const u8 *from, Places places, u8 *rows);

} // namespace sim
