#include "machine/Costs.h"

namespace sim {
namespace {

template <class Visit>
void forEachWarpOf(const u16 *threads, int count, Visit visit) {
  for (int first = 0, end; first < count; first = end) {
    int warp = threads[first] / kWarp;
    end = std::min(first + kWarp, count);
    while (threads[end - 1] / kWarp != warp)
      --end;
    visit(first, end);
  }
}

/// `units` is -1 for a lane that takes no part.
int passesOfGroup(const int *units, int lanes, int banks) {
  u32 used = 0, clashes = 0;
  int firsts[kWarp];
  for (int lane = 0; lane < lanes; ++lane) {
    if (units[lane] < 0)
      continue;
    int bank = units[lane] & (banks - 1);
    if (used >> bank & 1)
      clashes |= firsts[bank] != units[lane];
    else
      firsts[bank] = units[lane];
    used |= 1u << bank;
  }
  if (!clashes)
    return used != 0;
  int depths[kWarp] = {}, deepest = 0;
  for (int lane = 0; lane < lanes; ++lane)
    if (units[lane] >= 0 && std::find(units, units + lane, units[lane]) == units + lane)
      deepest = std::max(deepest, ++depths[units[lane] & (banks - 1)]);
  return deepest;
}

/// Whether each group of lanes has one unit in every bank.
bool fillsBanks(const int *units, int group) {
  u32 slots = 0;
  for (int lane = 0; lane < kWarp; ++lane)
    slots |= 1u << ((units[lane] & (group - 1)) | (lane & -group));
  return slots == kFullWarp;
}

bool readsInPairs(const int *units, int distance) {
  for (int lane = 0; lane < kWarp; ++lane)
    if (int other = units[lane ^ distance]; units[lane] != other && units[lane] >= 0 && other >= 0)
      return false;
  return true;
}

} // namespace

i64 distinctSectors(const i64 *offsets, int count) {
  i64 steps = 0, falls = 0;
  for (int i = 1; i < count; ++i) {
    steps += offsets[i] >> kSectorShift != offsets[i - 1] >> kSectorShift;
    falls += offsets[i] >> kSectorShift < offsets[i - 1] >> kSectorShift;
  }
  if (!falls)
    return steps + (count > 0);
  if (count > kWarp) {
    std::vector<i64> sorted(offsets, offsets + count);
    std::sort(sorted.begin(), sorted.end());
    return distinctSectors(sorted.data(), count);
  }
  i64 distinct = 0;
  for (int i = 0; i < count; ++i) {
    i64 repeats = 0;
    for (int j = 0; j < i; ++j)
      repeats += !((offsets[i] ^ offsets[j]) & ~lowBits(kSectorShift));
    distinct += !repeats;
  }
  return distinct;
}

void countSectors(Counts &counts, const u16 *threads, Places places) {
  forEachWarpOf(threads, places.count, [&](int first, int end) {
    counts.globalSectors += distinctSectors(places.offsets + first, end - first);
  });
}

void countPasses(Counts &counts, const u16 *threads, Places places, bool isLoad) {
  constexpr int rowBytes = 128;
  int shift = lowestBit(std::max(places.size, 4)), group = rowBytes >> shift;
  forEachWarpOf(threads, places.count, [&](int first, int end) {
    int units[kWarp];
    u32 lanes = kFullWarp;
    if (end - first == kWarp) {
      for (int lane = 0; lane < kWarp; ++lane)
        units[lane] = int(places.offsets[first + lane]) >> shift;
    } else {
      std::fill_n(units, kWarp, -1);
      lanes = 0;
      for (int i = first; i < end; ++i) {
        units[threads[i] % kWarp] = int(places.offsets[i]) >> shift;
        lanes |= 1u << threads[i] % kWarp;
      }
    }
    if (lanes == kFullWarp && fillsBanks(units, group)) {
      counts.sharedPasses += kWarp / group;
      return;
    }
    bool isPaired = isLoad && group < kWarp && (readsInPairs(units, 1) || readsInPairs(units, 2));
    int passes = 0, least = 0, served = isPaired ? 2 * group : group;
    for (int lane = 0; lane < kWarp; lane += served)
      passes += passesOfGroup(units + lane, served, group);
    for (int lane = 0; lane < kWarp; lane += group)
      least += (lanes >> lane & lowBits(group)) != 0;
    counts.sharedPasses += passes;
    counts.bankConflicts += std::max(passes - least, 0);
  });
}

} // namespace sim
