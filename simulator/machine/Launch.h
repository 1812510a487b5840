// One kernel launch: its layout in memory, which of its clusters are resident, and what it reports.
#pragma once

#include "machine/Cluster.h"

#include <array>

namespace sim {

/// Parameters, or constant memory.
struct ReadOnly {
  Memory memory;
  Window window;
  ReadOnly(Space space, const std::string &bytes);
};

class Launch {
public:
  /// `reader` has the fields in the order of this class's members.
  Launch(Machine &machine, int rank, const Program &program, Reader reader);

  /// A block's registers, with its constants, variables' addresses and special registers set.
  std::unique_ptr<Registers> takeRegisters(i64 cluster, int block);
  i64 nextCluster();
  Value report() const;

  /// Checks an access to global memory against the launches that may still be running.
  void checkOverlap(const Lanes &x, const Memory &memory, const Access &access,
                    Places places) const {
    if (mayOverlap)
      findOverlap(x, memory, access, places);
  }

  Machine &machine;
  const int rank;
  const Program &program;
  const int firstOp; ///< The number of its program's first instruction, for the ledger.
  const i64 startTime, clusterCount, capacity;
  const int threadCount;
  Agents agents;
  const i64 sharedEnd, localBytes, localStride;
  const int entryRegisters;
  const bool hasRegisterBudgets;
  const bool
      checksArithmetic; ///< Its source leaves a division by 0 and an oversized shift undefined.
  const bool mayOverlap;
  ReadOnly parameters, constants;

  i64 waiting = clusterCount;
  std::vector<std::unique_ptr<Registers>> spareRegisters;
  std::vector<std::unique_ptr<Cluster>> resident;
  /// Whether a block waited for the launch before, and only then let the next one start.
  bool shieldsNext = false;

  std::vector<Counts> counts; ///< By instruction.
  i64 steps = 0;
  Value timeline = list(), unbalancedBarriers = list();

private:
  using Triple = std::array<i64, 3>;
  /// A register that differs from block to block: `base` plus `factor` times something of the
  /// block.
  struct Varying {
    int reg;
    std::string kind;
    int axis;
    u64 base, factor;
  };

  void findOverlap(const Lanes &x, const Memory &memory, const Access &access, Places places) const;

  Triple clusters, clusterShape;
  /// Registers that are the same in every block, with one value or one for each thread.
  std::vector<std::pair<int, std::vector<u64>>> fixed;
  std::vector<Varying> varying;
  std::vector<i64> shuffled;
};

} // namespace sim
