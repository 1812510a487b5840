// Shares shared memory out among the rings.
#include "passes/schedule/Plain.h"
#include "passes/schedule/loads/Streams.h"
#include "passes/target/Target.h"

using namespace mlir;

namespace tilewright::schedule {
namespace {

/// More stages than this hide no more latency.
constexpr int64_t kMostUsefulStages = 6;
/// For barriers, and for the least scratch that conversions can work with.
constexpr int64_t kSpareBytes = 3 << 10;

/// What a kernel wants of shared memory, in bytes.
struct Demand {
  /// What it cannot do without; one stage of all busy rings; and buffers for its results.
  int64_t fixed = kSpareBytes, stage = 0, results = 0;
  /// With this many stages, one more gains less than buffers for the results do.
  int64_t enough = 3;

  int64_t stagesIn(int64_t bytes) const {
    int64_t alone = (bytes - fixed) / stage;
    // Results can also leave in pieces, which take half the room or less.
    for (int64_t kept : {results, results / 2, results / 4})
      if (int64_t beside = (bytes - fixed - kept) / stage; beside >= std::min(alone, enough))
        return beside;
    return alone;
  }
};

Demand demandOf(tile::KernelOp kernel, std::deque<Ring> &rings) {
  Demand demand;
  DenseSet<Operation *> replaced;
  for (Ring &ring : rings) {
    (ring.isBusy ? demand.stage : demand.fixed) += ring.stageBytes();
    for (Group &group : ring.groups)
      for (Stream &stream : group)
        if (stream.filling)
          replaced.insert(stream.filling.getBuffer().getDefiningOp());
  }
  demand.fixed +=
      peakSharedBytes(kernel, [&](Operation *alloc) { return !replaced.contains(alloc); });
  bool hasWgmma = contains<hopper::WgmmaOp>(kernel);
  kernel.walk([&](tile::StoreOp store) {
    if (hasWgmma && followsProduct(store.getValue()))
      demand.results += bytesOf(store.getValue().getType());
  });
  // In a chain, each ring is refilled while the products of the others run.
  if (llvm::any_of(rings, [](Ring &ring) { return ring.isBusy && ring.isChained; }))
    demand.enough = 2;
  return demand;
}

} // namespace

bool hasEnoughStages(tile::KernelOp kernel, std::deque<Ring> &rings) {
  Demand demand = demandOf(kernel, rings);
  return demand.fixed + demand.enough * demand.stage + demand.results / 4 <=
         Target::of(kernel).sharedBytes;
}

void chooseStages(tile::KernelOp kernel, std::deque<Ring> &rings, int64_t most) {
  Demand demand = demandOf(kernel, rings);
  if (!demand.stage)
    return;
  int64_t blocks = blocksWanted(kernel, [&](int64_t bytes) { return demand.stagesIn(bytes) >= 2; });
  Target target = Target::of(kernel);
  int64_t all = target.sharedBytes, room = target.sharedBytesOfEach(blocks);
  int64_t stages = std::min(demand.stagesIn(room), kMostUsefulStages);
  if (auto wanted = kernel->getAttrOfType<IntegerAttr>(tile::kNumStages)) {
    stages = std::min(wanted.getInt(), (all - demand.fixed) / demand.stage);
    if (stages < wanted.getInt())
      remark(kernel, "stages",
             llvm::formatv("shared memory has no room for num_stages={0}, at {1} bytes each; use "
                           "smaller tiles",
                           wanted.getInt(), demand.stage));
  }
  stages = std::clamp<int64_t>(stages, 1, most ? most : INT64_MAX);
  int64_t left = most ? 0 : room - demand.fixed - demand.results - stages * demand.stage;
  for (Ring &ring : rings) {
    // With a second stage, an outer loop's next tile arrives while its last one is still in use.
    if (ring.isBusy) {
      ring.stages = stages;
    } else if (ring.groups.front().front().lead == Lead::Kernel && ring.stageBytes() <= left) {
      ring.stages = 2;
      left -= ring.stageBytes();
    }
  }
}

} // namespace tilewright::schedule
