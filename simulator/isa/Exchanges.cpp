// Instructions by which the lanes of a warp exchange registers. They order no memory.
#include "isa/Rows.h"

namespace sim {
namespace {

class Shuffle {
public:
  explicit Shuffle(Reader &operands) {
    const char *modes[] = {"up", "down", "bfly", "idx"};
    mode = Mode(std::find(modes, modes + 4, operands.text()) - modes);
    for (int *reg : {&value, &distance, &bounds, &members, &dest, &inRange})
      *reg = int(operands.number());
  }

  void operator()(Lanes &x) const {
    Registers &registers = x.registers;
    x.require(bounds, "a shuffle's bounds");
    x.require(members, "a member mask");
    int cause = registers.isUnknown(value, x.set)      ? value
                : registers.isUnknown(distance, x.set) ? distance
                                                       : -1;
    Origin origin = cause < 0 ? Origin{Origin::Shuffled, x.op()} : registers.origin(cause);
    for (int warp : BitsOf{x.set.warps()}) {
      int first = warp * kWarp;
      const u32 *b = registers.low(distance) + first, *c = registers.low(bounds) + first;
      const u32 *masks = registers.low(members) + first, *values = registers.low(value) + first;
      u32 present = x.set.lanes(warp), partners[kWarp], results[kWarp], isValid[kWarp],
          isAbsent[kWarp];
      // Masks in place of branches let the loop vectorise.
      const int up = -(mode == Up), down = -(mode == Down), across = -(mode == Butterfly),
                to = -(mode == Index);
      for (int lane = 0; lane < kWarp; ++lane) {
        int by = int(b[lane] & 31), segment = int(c[lane] >> 8 & 31);
        int limit = (lane & segment) | int(c[lane] & 31 & ~segment);
        int wanted = ((lane - by) & up) | ((lane + by) & down) | ((lane ^ by) & across) |
                     (((lane & segment) | (by & ~segment)) & to);
        int valid = -((wanted ^ up) <= (limit ^ up));
        isValid[lane] = valid & 1;
        partners[lane] = (wanted & valid) | (lane & ~valid);
        isAbsent[lane] = ~(present & masks[lane]) >> partners[lane] & 1;
      }
      for (int lane = 0; lane < kWarp; ++lane)
        results[lane] = values[partners[lane]];
      u32 doubtful = cause >= 0 ? present : present & nonzeroLanes(isAbsent);
      u64 shadows[kWarp];
      for (int lane : BitsOf{doubtful})
        shadows[lane] = isAbsent[lane] || registers.shadow(distance, first + lane) & 31
                            ? kFullWarp
                            : registers.shadow(value, first + int(partners[lane]));
      Lanes own = x.part(Threads::inWarp(warp, present));
      if (present == kFullWarp && !registers.isWide(dest)) {
        std::copy_n(results, kWarp, registers.low(dest) + first);
        registers.markKnown(dest, own.set);
      } else {
        own.put(dest, [&](int thread) { return results[thread - first]; });
      }
      for (int lane : BitsOf{doubtful})
        registers.spoil(dest, first + lane, shadows[lane], origin);
      if (inRange >= 0)
        own.put(inRange, [&](int thread) { return isValid[thread - first]; });
    }
  }

private:
  enum Mode { Up, Down, Butterfly, Index } mode;
  int value, distance, bounds, members, dest, inRange;
};

/// Gets the warp's values, the thread's own, and the lanes that take part with it. Sets the
/// results.
using AcrossLanes = std::function<void(const u64 *values, u64 own, u32 peers, u64 *results)>;

Run acrossLanes(Reader &operands, const Type &type, AcrossLanes compute) {
  int source = int(operands.number()), members = int(operands.number());
  return [=, dests = operands.numbers()](Lanes &x) {
    Registers &registers = x.registers;
    const u32 *masks = x.known(members, "a member mask");
    Origin origin = registers.origin(source);
    x.byWarp([&](const Lanes &warp) {
      int index = warp.set.first() / kWarp, first = index * kWarp, last = -1;
      u32 present = warp.set.lanes(index), unknown = registers.unknownLanes(source, index),
          spoiled = 0;
      u64 values[kWarp], results[kWarp][2] = {};
      for (int lane = 0; lane < kWarp; ++lane)
        values[lane] = registers.get(source, first + lane) & type.mask();
      for (int lane : BitsOf{present}) {
        u32 peers = present & masks[first + lane];
        if (last >= 0 && masks[first + last] == masks[first + lane] && values[last] == values[lane])
          std::copy_n(results[last], 2, results[lane]);
        else
          compute(values, values[lane], peers, results[lane]);
        spoiled |= u32((peers & unknown) != 0) << lane;
        last = lane;
      }
      for (size_t k = 0; k < dests.size(); ++k) {
        warp.put(dests[k], [&](int thread) { return results[thread - first][k]; });
        for (int lane : BitsOf{spoiled})
          registers.spoil(dests[k], first + lane, kFullWarp, origin);
      }
    });
  };
}

u32 lanesEqualTo(const u64 *values, u64 wanted) {
  u32 lanes = 0;
  for (int lane = 0; lane < kWarp; ++lane)
    lanes |= u32(values[lane] == wanted) << lane;
  return lanes;
}

Run buildVote(Reader &operands) {
  std::string mode = operands.text();
  bool isBallot = mode == "ballot", passesAll = mode != "any", passesNone = mode == "uni";
  return acrossLanes(operands, Type("pred"), [=](const u64 *values, u64, u32 peers, u64 *results) {
    u32 yes = lanesEqualTo(values, 1) & peers;
    *results = isBallot ? yes : passesAll ? yes == peers || (passesNone && !yes) : yes != 0;
  });
}

Run buildMatch(Reader &operands) {
  bool wantsAll = operands.text() == "all";
  return acrossLanes(operands, Type(operands.text()),
                     [=](const u64 *values, u64 own, u32 peers, u64 *results) {
                       u32 equal = lanesEqualTo(values, own) & peers;
                       results[0] = wantsAll && equal != peers ? 0 : equal;
                       results[1] = equal == peers;
                     });
}

Run buildReduceLanes(Reader &operands) {
  std::string name = operands.text();
  Type type(operands.text());
  bool startsAtZero = name == "add" || name == "xor";
  return acrossLanes(
      operands, type,
      [=, reduction = Reduction(name, type)](const u64 *values, u64 own, u32 peers, u64 *results) {
        u64 total = startsAtZero ? 0 : own;
        for (int lane : BitsOf{peers})
          total = u32(reduction.combine(total, values[lane], 0, false));
        *results = total;
      });
}

Run buildElect(Reader &operands) {
  int members = int(operands.number()), leader = int(operands.number()),
      isChosen = int(operands.number());
  return [=](Lanes &x) {
    const u32 *masks = x.known(members, "a member mask");
    PerThread<u8> leaders;
    x.set.forEach([&](int thread) {
      u32 peers = x.set.lanes(thread / kWarp) & masks[thread];
      leaders[thread] = peers ? lowestBit(peers) : 0;
    });
    x.put(leader, [&](int thread) { return leaders[thread]; });
    x.put(isChosen, [&](int thread) { return leaders[thread] == thread % kWarp; });
  };
}

Run buildActiveMask(Reader &operands) {
  return [dest = int(operands.number())](Lanes &x) {
    x.put(dest, [&](int thread) { return x.set.lanes(thread / kWarp); });
  };
}

} // namespace

void addWarpExchanges(Builders &builders) {
  builders.insert({{"shuffle", [](Reader &operands) -> Run { return Shuffle(operands); }},
                   {"vote", buildVote},
                   {"match", buildMatch},
                   {"reduce_lanes", buildReduceLanes},
                   {"elect", buildElect},
                   {"active_mask", buildActiveMask}});
}

} // namespace sim
