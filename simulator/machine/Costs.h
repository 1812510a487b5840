// The costs of accesses, for the report. `threads` has a thread for each place, in order.
#pragma once

#include "races/Access.h"

namespace sim {

constexpr int kSectorShift = 5;

struct Counts {
  i64 bankConflicts = 0, sharedPasses = 0, globalSectors = 0, barriers = 0;
};

/// How many different sectors the offsets lie in.
i64 distinctSectors(const i64 *offsets, int count);
void countSectors(Counts &counts, const u16 *threads, Places places);

/// Lanes are served in groups that could fill the 32 banks once. A group takes as many passes as it
/// has distinct words in one bank. A wide load serves two groups as one if its lanes read in pairs.
void countPasses(Counts &counts, const u16 *threads, Places places, bool isLoad);

} // namespace sim
