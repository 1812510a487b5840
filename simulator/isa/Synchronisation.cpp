// Fences, and barriers of all kinds.
#include "isa/Instructions.h"

namespace sim {
namespace {

Run buildFence(Reader &operands) {
  return [order = Order(operands.next())](Lanes &x) { x.cluster().fences.fence(x, order); };
}

Run buildProxyFence(Reader &operands) {
  bool isAlias = operands.flag(), coversShared = operands.flag(), coversGlobal = operands.flag();
  return [=](Lanes &x) {
    if (coversShared)
      x.clocks().fenceSharedProxy(x, x.op());
    History &history = x.clocks().history;
    if (coversGlobal)
      x.clocks().fenceGlobalProxy(x, isAlias ? history.aliasFences : history.asyncFences);
  };
}

Run buildNamedBarrier(Reader &operands) {
  int number = int(operands.number()), count = int(operands.number());
  bool waits = operands.flag();
  std::optional<NamedBarriers::Reduction> reduction;
  if (std::vector<int> fields = operands.numbers(); !fields.empty())
    reduction = {NamedBarriers::Reduction::Kind(fields[0]), fields[1], fields[2]};
  return [=](Lanes &x) {
    auto arrive = [&](const Lanes &part, u32 id, std::optional<u32> expected) {
      x.block.barriers.arrive(part, id, expected, waits, reduction ? &*reduction : nullptr);
    };
    x.byValue(x.known(number, "a barrier's id"), [&](u32 id, const Lanes &group) {
      if (count < 0)
        return arrive(group, id, {});
      group.byValue(group.known(count, "a barrier's count"),
                    [&](u32 expected, const Lanes &part) { arrive(part, id, expected); });
    });
  };
}

Run buildWarpBarrier(Reader &operands) {
  return [mask = int(operands.number())](Lanes &x) {
    x.block.barriers.syncWarps(x, x.known(mask, "a member mask"));
  };
}

Run buildClusterArrive(Reader &operands) {
  return [releases = operands.flag()](Lanes &x) { x.cluster().barrier.arrive(x, releases); };
}

Run buildClusterWait(Reader &) {
  return [](Lanes &x) { x.cluster().barrier.wait(x); };
}

Run buildInitialise(Reader &operands) {
  Address address(operands.next());
  int count = int(operands.number());
  return [=, takesReports = operands.flag()](Lanes &x) {
    address.byValue(x, [&](i64 value, const Lanes &group) {
      auto [block, offset] = barrierPlace(group, address.space, value);
      block.mbarriers.create(group, offset, group.first(count, "an mbarrier's count"));
      block.mbarriers.find(offset)->takesReports = takesReports;
    });
  };
}

Run buildInvalidate(Reader &operands) {
  return [address = Address(operands.next())](Lanes &x) {
    address.byValue(x, [&](i64 value, const Lanes &group) {
      auto [block, offset] = barrierPlace(group, address.space, value);
      block.mbarriers.destroy(group, offset);
    });
  };
}

Run buildInitialisationFence(Reader &) {
  return [](Lanes &x) {
    Vector vector = x.clocks().release(x);
    for (const auto &barrier : x.block.mbarriers.live)
      barrier->isFenced |= vector.known[agentOf(barrier->created)] >= tickOf(barrier->created);
  };
}

struct Amounts {
  i64 total = 0;
  bool arePositive = true;
};

Amounts amountsIn(const Lanes &x, int reg, const char *role) {
  const u32 *values = x.known(reg, role);
  Amounts amounts;
  x.set.forEach([&](int thread) {
    amounts.total += values[thread];
    amounts.arePositive &= values[thread] > 0;
  });
  return amounts;
}

Run buildTransaction(Reader &operands) {
  Address address(operands.next());
  int size = int(operands.number());
  return [=, expects = operands.flag()](Lanes &x) {
    forEachBarrier(x, address, [&](MBarrier &barrier, const Lanes &group) {
      auto [total, arePositive] = amountsIn(group, size, "a byte count");
      barrier.expect(group, expects ? total : -total);
      barrier.phases.count(group, expects ? Phases::Expectation : Phases::Bytes, arePositive);
      barrier.settle();
    });
  };
}

Run buildArrive(Reader &operands) {
  Address address(operands.next());
  int amount = int(operands.number()), state = int(operands.number()),
      scope = int(operands.number());
  bool hasResult = operands.flag(), expects = operands.flag(), drops = operands.flag(),
       releases = operands.flag();
  return [=](Lanes &x) {
    forEachBarrier(x, address, [&](MBarrier &barrier, const Lanes &group) {
      bool isRemote = &barrier.block != &x.block;
      if (isRemote && hasResult)
        throw group.fault("remote_result");
      auto [total, arePositive] = amountsIn(group, amount, "an mbarrier");
      if (expects)
        barrier.expect(group, total);
      i64 arrivals = expects ? group.set.count() : total;
      barrier.arrive(group, x.op(), arrivals);
      barrier.phases.count(group, Phases::Arrival, expects || arePositive);
      barrier.count -= drops ? arrivals : 0;
      if (releases) {
        barrier.release(group, scope);
      } else {
        for (const Release &fence : x.cluster().fences.before(group))
          barrier.release(group, std::min(scope, fence.scope), fence.vector.get());
        barrier.block.forgetVisit(group);
        if (isRemote)
          x.ledger().doubt("relaxed_visit", x.op());
      }
      group.fill(state, barrier.phase);
      barrier.settle();
    });
  };
}

Run buildWait(Reader &operands) {
  Address address(operands.next());
  int awaited = int(operands.number()), dest = int(operands.number()),
      scope = int(operands.number());
  bool hasParity = operands.flag(), acquires = operands.flag(), onlyRetries = operands.flag();
  std::vector<int> reports = operands.numbers();
  auto wait = [=](MBarrier &barrier, u32 phase, const Lanes &x) {
    if (hasParity && phase > 1)
      throw x.fault("bad_parity", list(phase));
    if (!onlyRetries)
      x.ledger().doubt("test", x.op());
    x.block.stragglingWarps |= x.set.warps() & (x.block.alive - x.set).warps();
    bool isOver = (phase ^ barrier.phase) & 1;
    x.fill(dest, isOver);
    for (int report : reports)
      x.fill(report, isOver && barrier.hadReport);
    if (isOver) {
      barrier.phases.pass(x);
      if (!acquires)
        x.clocks().acquire(x, {{}, {}, {}, barrier.released.ended});
      for (int reach = kCta; reach <= scope; ++reach) {
        const Vector &vector = reach == kCta ? barrier.released : barrier.releasedWide;
        acquires ? x.clocks().acquire(x, vector) : x.cluster().fences.defer(x, vector, reach);
      }
    } else if (onlyRetries) {
      barrier.waits.push_back(
          x.block.park(x.set, [kept = barrier.shared_from_this()] { return kept->describe(); }));
    } else {
      barrier.isPolled = true;
      x.block.polled(x, mix(mix(1, barrier.offset), barrier.phase),
                     [&] { return barrier.describe(); });
    }
  };
  return [=](Lanes &x) {
    forEachBarrier(x, address, [&](MBarrier &barrier, const Lanes &threads) {
      if (&barrier.block != &x.block)
        throw threads.fault("remote_wait", list(barrier.name()));
      threads.byValue(threads.known(awaited, "an mbarrier's phase"),
                      [&](u32 phase, const Lanes &group) { wait(barrier, phase, group); });
    });
  };
}

Run buildSetBudget(Reader &operands) {
  int registers = int(operands.number());
  return [registers, grows = operands.flag()](Lanes &x) {
    x.needWhole(kWarpgroup);
    x.byWarpgroup(
        [&](const Lanes &group) { x.block.warpgroups.setBudget(group, registers, grows); });
  };
}

} // namespace

void addSynchronisation(Builders &builders) {
  builders.insert({{"fence", buildFence},
                   {"proxy_fence", buildProxyFence},
                   {"named_barrier", buildNamedBarrier},
                   {"warp_barrier", buildWarpBarrier},
                   {"cluster_arrive", buildClusterArrive},
                   {"cluster_wait", buildClusterWait},
                   {"initialise", buildInitialise},
                   {"invalidate", buildInvalidate},
                   {"initialisation_fence", buildInitialisationFence},
                   {"transaction", buildTransaction},
                   {"arrive", buildArrive},
                   {"wait", buildWait},
                   {"set_budget", buildSetBudget}});
}

} // namespace sim
