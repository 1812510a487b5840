// Puts and reductions through the fabric proxy, and its fences.
//
// An operation moves its data when it is issued. To the race checker, its write is the work of its
// mbarrier's agent, so a thread comes after it only by a wait for that phase.
#include "isa/Rows.h"

namespace sim {
namespace {

class FabricSend {
public:
  explicit FabricSend(Reader &operands)
      : endpoint(int(operands.number())), offset(int(operands.number())), source(operands.next()),
        size(int(operands.number())), signalled(operands.next()), isMulticast(operands.flag()),
        order(operands.next()) {
    std::string operation = operands.text(), type = operands.text();
    if (!operation.empty())
      reduction.emplace(operation, Type(type));
  }

  void operator()(Lanes &x) const {
    x.byThread([&](const Lanes &thread) { issue(thread); });
  }

private:
  static constexpr int kUnit = 16;

  static std::vector<i64> unitsFrom(i64 start, i64 bytes) {
    std::vector<i64> offsets;
    for (i64 at = 0; at < bytes; at += kUnit)
      offsets.push_back(start + at);
    return offsets;
  }

  /// Where the bytes go at each rank that they reach. None if the endpoint does not answer.
  std::vector<Location> destinations(const Lanes &x, i64 bytes) const {
    u32 number = x.first(endpoint, "an endpoint");
    x.require(offset, "an address", 64);
    auto at = i64(x.registers.get(offset, x.set.first()));
    Value start = x.machine().host.call("endpoint", list(number));
    if (start.kind == Value::None)
      return {};
    Window window = x.machine().memory.windowAt(start.number);
    if (bool(window.replicas) != isMulticast)
      throw x.fault("endpoint_kind", list(number, isMulticast));
    if (at < 0 || at > window.end - window.start - bytes)
      throw x.fault("out_of_bounds", list(window.name(), 0, window.end - window.start, at, bytes));
    std::vector<Location> all;
    for (int buffer : isMulticast ? *window.replicas : std::vector{window.buffer}) {
      const Window &copy = x.machine().memory.windows[buffer];
      admit(x, copy, true);
      all.push_back({copy.memory, copy.start - copy.base + at});
      if (all.back().offset % kUnit)
        throw misaligned(x, *copy.memory, all.back().offset, kUnit);
    }
    return all;
  }

  /// Fills the machine's rows from shared memory.
  void fetch(const Lanes &x, const Access &access, i64 bytes) const {
    auto [shared, start] = locateRange(x, Space::Shared, source.first(x), bytes, kUnit, false);
    std::vector<i64> offsets = unitsFrom(start, bytes);
    Places from{offsets.data(), int(offsets.size()), kUnit};
    if (shared->checkRead(x, access, from)) {
      i64 first = offsets[shared->firstUnknown(from)];
      while (!shared->unknown[first])
        ++first;
      Origin origin = shared->originAt(first, 1, Origin::Copied, x.op());
      x.cluster().suspect(x.fault("never_written", list("an output", origin.toValue())));
    }
    gather(shared->data, from, x.machine().rows.get());
  }

  void issue(const Lanes &x) const {
    i64 bytes = x.first(size, "the size of a copy");
    if (bytes % kUnit)
      throw x.fault("copy_size", list(bytes));
    MBarrier &barrier = barrierAt(x, Space::Shared, signalled.first(x));
    if (!barrier.takesReports)
      throw x.fault("mbarrier_layout", list(barrier.name()));
    Vector known = x.clocks().common(x);
    int reader = x.clocks().agents.fabricReader(x.firstAgent());
    fetch(x, x.accessByUnit(kRead | kAsync, reader, known), bytes);

    std::vector<Location> all = destinations(x, bytes);
    const u8 *rows = x.machine().rows.get();
    for (auto [memory, start] : all) {
      std::vector<i64> offsets = unitsFrom(start, bytes);
      Places to{offsets.data(), int(offsets.size()), kUnit};
      Access access = x.accessByUnit(kWrite | kStrong | kFabric, barrier.agent, known);
      if (reduction)
        reduction->update(x, access, *memory, to, false, rows, nullptr, nullptr);
      else
        memory->write(x, access, to, rows);
      // A strong read of any word that it writes completes the release of an earlier fence.
      x.cluster().fences.afterStretch(x, *memory, start, bytes, order, reduction.has_value());
    }
    Tick issued = x.ledger().nextTick();
    auto land = [&barrier, reader, issued](Tick, int) {
      barrier.vector.known.raise(reader, issued);
    };
    barrier.addSignal({x, x.op(), 0, bytes / kUnit, land, issued, all.empty()});
  }

  int endpoint, offset;
  Address source;
  int size;
  Address signalled;
  bool isMulticast;
  Order order;
  std::optional<Reduction> reduction;
};

Run buildFabricSubmit(Reader &) {
  return [](Lanes &x) {
    x.set.forEach([&](int thread) { x.block.mbarriers.submitted[thread] = x.ledger().now(); });
  };
}

Run buildFabricAwaitReads(Reader &) {
  return [](Lanes &x) {
    for (auto [thread, tick] : x.block.mbarriers.submitted)
      if (x.set.has(thread))
        x.clocks().observe(x.part(Threads::only(thread)),
                           x.clocks().agents.fabricReader(x.base + thread), tick);
  };
}

Run buildFabricFence(Reader &operands) {
  Order order(operands.next());
  bool entersFabric = operands.flag(), leavesFabric = operands.flag();
  return [=](Lanes &x) {
    History &history = x.clocks().history;
    History::OneWay &way = entersFabric ? history.intoFabric : history.outOfFabric;
    // Between two fabric operations, which are strong, no race depends on a fence.
    bool crosses = entersFabric != leavesFabric;
    if (crosses && order.releases)
      x.clocks().fenceGlobalProxy(x, way.releases);
    x.cluster().fences.fence(x, order);
    if (crosses && order.acquires)
      x.clocks().fenceGlobalProxy(x, way.acquires);
  };
}

} // namespace

void addFabric(Builders &builders) {
  builders.insert({{"fabric_send", [](Reader &operands) -> Run { return FabricSend(operands); }},
                   {"fabric_submit", buildFabricSubmit},
                   {"fabric_await_reads", buildFabricAwaitReads},
                   {"fabric_fence", buildFabricFence}});
}

} // namespace sim
