#include "machine/Costs.h"
#include "machine/Machine.h"

namespace sim {
namespace {

/// Calls `run` with the size, as a constant if it is a common one.
template <class Run>
auto withSize(int size, Run run) {
  switch (size) {
  case 2:
    return run(std::integral_constant<int, 2>());
  case 4:
    return run(std::integral_constant<int, 4>());
  case 8:
    return run(std::integral_constant<int, 8>());
  case 16:
    return run(std::integral_constant<int, 16>());
  default:
    return run(size);
  }
}

void scatter(const u8 *rows, Places places, u8 *to) {
  withSize(places.size, [=](auto size) {
    if (rows)
      for (int i = 0; i < places.count; ++i)
        std::memcpy(to + places.offsets[i], rows + i * size, size);
    else
      for (int i = 0; i < places.count; ++i)
        std::memset(to + places.offsets[i], 0, size);
  });
}

bool hasAnyByte(const u8 *bytes, Places places) {
  return withSize(places.size, [=](auto size) {
    u64 seen = 0;
    for (int i = 0; i < places.count; ++i)
      for (int at = 0; at < size; at += 8) {
        u64 word = 0;
        std::memcpy(&word, bytes + places.offsets[i] + at, std::min<int>(size, 8));
        seen |= word;
      }
    return seen != 0;
  });
}

} // namespace

void gather(const u8 *from, Places places, u8 *rows) {
  withSize(places.size, [=](auto size) {
    for (int i = 0; i < places.count; ++i)
      std::memcpy(rows + i * size, from + places.offsets[i], size);
  });
}

void Undo::save(Places places) {
  i64 last = -1;
  for (int i = 0; i < places.count; ++i) {
    i64 page = places.offsets[i] >> kPageShift;
    if (std::exchange(last, page) != page && !pages.count(page))
      pages[page].assign(data + std::max(start, page << kPageShift),
                         data + std::min(end, (page + 1) << kPageShift));
  }
}

void Undo::exchange() {
  for (auto &[page, saved] : pages) {
    u8 *live = data + std::max(start, page << kPageShift);
    // Bytes that no kernel wrote may be read-only.
    for (size_t i = 0; i < saved.size(); ++i)
      if (live[i] != saved[i])
        std::swap(live[i], saved[i]);
  }
}

Memory::Memory(Space space, int number, i64 size)
    : space(space), number(number), size(size), storage(zeros<u8>(2 * size)) {
  data = storage.get();
  if (space == Space::Shared || space == Space::Local)
    std::memset(unknown = data + size, 0xFF, size);
}

Origin Memory::originAt(i64 offset, int bytes, Origin::Kind kind, int op) const {
  auto after = undefined.lower_bound(offset);
  if (after != undefined.end() && after->first < offset + bytes)
    return after->second;
  return {kind, op, int(space), number, offset};
}

void Memory::checkReserved(const Lanes &x, const Access &access, Places places) const {
  if (reserved.empty())
    return;
  i64 low = *reserved.begin() - places.size, high = *reserved.rbegin() + kMbarrierBytes;
  i64 near = 0;
  for (int i = 0; i < places.count; ++i)
    near |= (places.offsets[i] > low) & (places.offsets[i] < high);
  for (int i = 0; near && i < places.count; ++i) {
    i64 offset = places.offsets[i];
    if (offset <= low || offset >= high)
      continue;
    if (i64 barrier = *reserved.upper_bound(offset - kMbarrierBytes);
        barrier < offset + places.size)
      throw x.fault("mbarrier_touched", list(place(barrier), bool(access.flags() & kWrite)),
                    access.threads ? access.threads[i] : -1);
  }
}

bool Memory::checkRead(const Lanes &x, const Access &access, Places places, bool remembers) {
  if (shadow)
    shadow->read(access, places, remembers);
  if (space == Space::Global)
    x.block.launch.checkOverlap(x, *this, access, places);
  checkReserved(x, access, places);
  if (!unknown || !hasAnyByte(unknown, places))
    return false;
  if (space == Space::Shared)
    x.cluster().blindReads.insert(x.op());
  return true;
}

int Memory::firstUnknown(Places places) const {
  int i = 0;
  while (i + 1 < places.count && !anyByte(unknown + places.offsets[i], places.size))
    ++i;
  return i;
}

void Memory::write(const Lanes &x, const Access &access, Places places, const u8 *rows,
                   const u8 *unknownRows, const Origin &origin) {
  checkReserved(x, access, places);
  auto isUnchanged = [&](int i) {
    return !std::memcmp(data + places.offsets[i], rows + i * places.size, places.size) ||
           (unknownRows && anyByte(unknownRows + i * places.size, places.size));
  };
  auto firstChanged = [&] {
    int i = 0;
    while (i < places.count && isUnchanged(i))
      ++i;
    return i;
  };
  if (space == Space::Global)
    x.cluster().maps.checkWrite(x, *this, access, places);
  bool isStrong = access.flags() & kStrong, overlaps = false;
  if (shadow && isStrong)
    shadow->read(access, places);
  else if (shadow)
    overlaps = shadow->write(access, places, std::ref(isUnchanged));
  if (space == Space::Global) {
    x.block.launch.checkOverlap(x, *this, access, places);
    x.machine().progress += !isStrong || firstChanged() < places.count;
  }
  if (undo)
    undo->save(places);
  scatter(rows, places, data);
  if (unknown)
    scatter(unknownRows, places, unknown);
  bool isUndefined = unknown && unknownRows && origin.isArithmetic();
  for (int i = 0; (isUndefined || !undefined.empty()) && i < places.count; ++i)
    for (i64 at = places.offsets[i]; at < places.offsets[i] + places.size; ++at)
      if (isUndefined && unknown[at])
        undefined[at] = origin;
      else
        undefined.erase(at);
  if (int loser = overlaps ? firstChanged() : places.count; loser < places.count) {
    int winner = places.count - 1;
    while (places.offsets[winner] != places.offsets[loser])
      --winner;
    x.machine().ledger.raise(access.op(), access.op(), false, [&] {
      return shadow->race(access, places.offsets[loser], access.stampAt(loser),
                          access.stampAt(winner));
    });
  }
}

void Memory::count(const Lanes &x, const u16 *threads, Places places, bool isLoad) const {
  if (space == Space::Global)
    countSectors(x.block.counts(), threads, places);
  else if (space == Space::Shared)
    countPasses(x.block.counts(), threads, places, isLoad);
}

} // namespace sim
