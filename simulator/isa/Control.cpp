// Branches, exits, traps, time, dependent launches, and the system calls that print and assert.
#include "isa/Instructions.h"

namespace sim {
namespace {

Run buildNothing(Reader &) {
  return [](Lanes &) {};
}

Run buildZero(Reader &operands) {
  return [dest = int(operands.number())](Lanes &x) { x.fill(dest, 0); };
}

Run buildBranch(Reader &operands) {
  return [target = operands.numbers().at(0)](Lanes &x) { x.block.branch(x.set, target); };
}

Run buildIndexedBranch(Reader &operands) {
  int index = int(operands.number());
  return [index, targets = operands.numbers()](Lanes &x) {
    x.byValue(x.known(index, "a branch"), [&](u32 choice, const Lanes &group) {
      if (choice >= targets.size())
        throw group.fault("no_such_target", list(choice, targets.size()));
      x.block.jump(group.set, targets[choice]);
    });
  };
}

Run buildExit(Reader &) {
  return [](Lanes &x) { x.block.exit(x); };
}

Run buildTrap(Reader &) {
  return [](Lanes &x) { throw x.fault("trap"); };
}

Run buildSleep(Reader &operands) {
  return [duration = int(operands.number())](Lanes &x) {
    constexpr u32 longest = 1'000'000;
    const u32 *durations = x.known(duration, "a sleep");
    u32 most = 0;
    x.set.forEach([&](int thread) { most = std::max(most, durations[thread]); });
    x.machine().nanoseconds += std::min(most, longest);
    x.block.polled(x, 0, [] { return list("sleep"); });
  };
}

Run buildReadClock(Reader &operands) {
  int dest = int(operands.number()), shift = int(operands.number());
  return [=, mask = lowBits(operands.number())](Lanes &x) {
    x.fill(dest, x.machine().readClock() >> shift & mask);
    x.block.polled(x, 0, [] { return list("clock"); });
  };
}

Run buildAwaitLaunch(Reader &) {
  return [](Lanes &x) {
    Launch &launch = x.block.launch;
    launch.shieldsNext |= !x.block.siteFlags;
    if (launch.mayOverlap)
      x.clocks().observe(x, launch.agents.previousLaunch(), 1);
  };
}

Run buildTriggerLaunch(Reader &) {
  return [](Lanes &x) {
    x.block.siteFlags = kTriggered;
    x.machine().hasTriggered = true;
  };
}

/// Reads memory for a system call by one thread.
class Fetcher {
public:
  explicit Fetcher(const Lanes &thread) : thread(thread) {}

  u64 number(i64 address, int size) const {
    Window window = reach(thread, Space::Generic, address, size);
    const Memory &memory = *window.memory;
    i64 start = address - window.base + (memory.space == Space::Local ? localStart() : 0);
    if (memory.unknown && anyByte(memory.unknown + start, size))
      throw thread.fault("printed_unwritten");
    u64 bits = 0;
    std::memcpy(&bits, memory.data + start, std::min(size, 8));
    return bits;
  }
  Value string(i64 address) const {
    std::string text;
    while (char byte = char(number(address++, 1)))
      text += byte;
    return Value::bytes(text.data(), text.size());
  }
  i64 localStart() const { return thread.set.first() * thread.block.launch.localStride; }

private:
  const Lanes &thread;
};

/// Python says what the template takes, and words the result. Each argument lies at the next
/// multiple of its size. A size of 0 stands for a pointer to a string.
void print(const Lanes &thread, const Fetcher &fetcher, i64 format, i64 arguments) {
  Machine &machine = thread.machine();
  Value text = fetcher.string(format), values = list(),
        sizes = machine.host.call("print_sizes", list(text));
  for (const Value &item : sizes.items) {
    int size = item.number ? int(item.number) : 8;
    arguments += (-arguments & (size - 1)) + size;
    u64 bits = fetcher.number(arguments - size, size);
    values.add(item.number ? Value::bytes(&bits, size) : fetcher.string(i64(bits)));
  }
  if (!machine.isTrial)
    machine.host.call("print", list(thread.block.launch.rank, text, values));
}

/// Its arguments and results are variables in local memory.
Run buildSystemCall(Reader &operands) {
  bool prints = operands.text() == "vprintf";
  std::vector<i64> offsets = operands.numbers<i64>(), sizes = operands.numbers<i64>();
  return [=, results = size_t(operands.number())](Lanes &x) {
    x.byThread([&](const Lanes &thread) {
      Fetcher fetcher(thread);
      std::vector<i64> values;
      for (size_t i = results; i < offsets.size(); ++i)
        values.push_back(
            i64(fetcher.number(genericBase(Space::Local) + offsets[i], int(sizes[i]))));
      if (!prints)
        throw thread.fault("assertion", list(values[1] ? fetcher.string(values[1]) : Value(),
                                             values[2], fetcher.string(values[0])));
      print(thread, fetcher, values[0], values[1]);
      for (size_t i = 0; i < results; ++i)
        for (u8 *bytes : {x.block.local.data, x.block.local.unknown})
          std::memset(bytes + fetcher.localStart() + offsets[i], 0, sizes[i]);
    });
  };
}

Run buildExpectPosition(Reader &operands) {
  int source = int(operands.number());
  i64 step = operands.number(), last = operands.number();
  return [=, what = operands.text()](Lanes &x) {
    const u32 *values = x.known(source, "an address");
    x.byValue(values, [&](u32 bits, const Lanes &group) {
      if (i64 value = i32(bits); value < 0 || value > last || value % step)
        throw group.fault("bad_position", list(what.c_str(), value, step, last));
    });
  };
}

Run buildExpectMulticast(Reader &operands) {
  int mask = int(operands.number());
  return [mask, sources = operands.numbers()](Lanes &x) {
    x.require(mask, "an address", 64);
    for (int reg : sources)
      x.require(reg, "an address", 64);
    for (int warp : BitsOf{x.set.warps()}) {
      int thread = warp * kWarp;
      if (!x.set.has(thread))
        continue;
      auto group = i64(x.registers.get(mask, thread));
      auto &queues = x.cluster().multicasts[{thread, group}];
      auto &own = queues[x.block.rank].emplace_back();
      for (int reg : sources)
        own.push_back(i64(x.registers.get(reg, thread)));
      BitsOf ranks{u16(group)};
      bool isComplete = ranks.bits;
      for (int rank : ranks)
        isComplete &= !queues[rank].empty();
      if (!isComplete)
        continue;
      std::vector<i64> first = queues[*ranks].front();
      for (int rank : ranks) {
        if (queues[rank].front() != first)
          throw x.fault("unequal_multicast", list(*ranks, rank, first, queues[rank].front()),
                        thread);
        queues[rank].pop_front();
      }
    }
  };
}

} // namespace

void addControl(Builders &builders) {
  builders.insert({{"nothing", buildNothing},
                   {"zero", buildZero},
                   {"branch", buildBranch},
                   {"indexed_branch", buildIndexedBranch},
                   {"exit", buildExit},
                   {"trap", buildTrap},
                   {"sleep", buildSleep},
                   {"read_clock", buildReadClock},
                   {"await_launch", buildAwaitLaunch},
                   {"trigger_launch", buildTriggerLaunch},
                   {"system_call", buildSystemCall},
                   {"expect_position", buildExpectPosition},
                   {"expect_multicast", buildExpectMulticast}});
}

} // namespace sim
