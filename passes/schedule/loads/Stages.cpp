// Shares shared memory out among the rings.
#include "passes/schedule/Plain.h"
#include "passes/schedule/loads/Streams.h"
#include "passes/target/Target.h"

using namespace mlir;

namespace tilewright::schedule {

/// More stages than this hide no more latency.
constexpr int64_t kMostUsefulStages = 6;
/// With this many, a ring gains less from one more than a result gains from a buffer of its own.
constexpr int64_t kEnoughStages = 3;
/// For barriers, and for the least scratch that conversions can work with.
constexpr int64_t kSpareBytes = 3 << 10;

void chooseStages(tile::KernelOp kernel, std::deque<Ring> &rings, int64_t most) {
  DenseSet<Operation *> replaced;
  int64_t fixed = kSpareBytes, stage = 0, result = 0;
  for (Ring &ring : rings) {
    (ring.isBusy ? stage : fixed) += ring.stageBytes();
    for (Group &group : ring.groups)
      for (Stream &stream : group)
        if (stream.filling)
          replaced.insert(stream.filling.getBuffer().getDefiningOp());
  }
  if (!stage)
    return;
  fixed += peakSharedBytes(kernel, [&](Operation *alloc) { return !replaced.contains(alloc); });
  kernel.walk([&](tile::StoreOp store) {
    if (followsProduct(store.getValue()))
      result = std::max(result, bytesOf(store.getValue().getType()));
  });
  auto stagesIn = [&](int64_t bytes) {
    int64_t alone = (bytes - fixed) / stage, beside = (bytes - fixed - result) / stage;
    return beside >= std::min(alone, kEnoughStages) ? beside : alone;
  };

  int64_t room = Target::of(kernel).sharedBytes, stages = stagesIn(room);
  // One warpgroup leaves the tensor cores idle whenever it computes, so a second block should fit.
  if (int64_t shared = stagesIn(halfOfSharedBytes(kernel));
      kernel.getScopeWarps() <= kWarpgroupWarps && shared >= 2)
    stages = shared;
  stages = std::min(stages, kMostUsefulStages);
  if (auto wanted = kernel->getAttrOfType<IntegerAttr>(tile::kNumStages)) {
    stages = std::min(wanted.getInt(), (room - fixed) / stage);
    if (stages < wanted.getInt())
      remark(kernel, "stages",
             llvm::formatv("shared memory has no room for num_stages={0}, at {1} bytes each; use "
                           "smaller tiles",
                           wanted.getInt(), stage));
  }
  for (Ring &ring : rings)
    if (ring.isBusy)
      ring.stages = std::clamp<int64_t>(stages, 1, most ? most : INT64_MAX);
}

} // namespace tilewright::schedule
