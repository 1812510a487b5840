// The plan of tile-stream-loads: which loads go through which ring, and how deep each ring is.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_STREAMS_H
#define TILEWRIGHT_PASSES_SCHEDULE_STREAMS_H

#include "passes/schedule/Arrays.h"

#include <deque>

namespace tilewright::schedule {

/// How far ahead a load runs.
enum class Lead {
  /// It stays in its place.
  None,
  /// Some iterations of its loop, in the same warps.
  Loop,
  /// As far as its ring allows, in a producer role.
  Kernel,
};

struct Stream {
  tile::LoadOp load;
  /// The type of its slot.
  tile::SharedType buffer;
  /// The store by which it fills a wgmma's buffer, which the slot replaces; or null.
  tile::SharedStoreOp filling;
  /// Why it goes by cp.async; empty if by TMA.
  std::string whyNoTma;
  Lead lead = Lead::None;
  /// Why it does not run further ahead, if it repeats.
  std::string whyNotFurther;
  /// Whether the kernel may have written what it reads, before its loop.
  bool followsWrites = false;
};

/// The loads of one block that fill one stage, in program order.
using Group = SmallVector<Stream, 2>;

struct Ring {
  /// They take the ring's stages in turn, and have the same types.
  SmallVector<Group, 1> groups;
  /// Whether it is filled more than once with no other ring's loop in between.
  bool isBusy = false;
  /// Whether its products wait for another product of the same iteration.
  bool isChained = false;
  int64_t stages = 1;

  int64_t stageBytes() const;
};

/// Finds the loads to stream, and records what that assumes about the arrays.
std::deque<Ring> planStreams(tile::KernelOp kernel);

/// Whether shared memory has room for as many stages as hide the loads' latency.
bool hasEnoughStages(tile::KernelOp kernel, std::deque<Ring> &rings);

/// Gives each ring its stages. `most` is a limit, unless it is 0.
void chooseStages(tile::KernelOp kernel, std::deque<Ring> &rings, int64_t most);

} // namespace tilewright::schedule

#endif
