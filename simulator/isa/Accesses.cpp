// Loads, stores, atomics, and the accesses to every copy behind a multicast address.
#include "isa/Rows.h"

namespace sim {
namespace {

Run buildLoad(Reader &operands) {
  Address address(operands.next());
  RowOperand dests(operands.next());
  Order order(operands.next());
  return [=](Lanes &x) {
    u8 *rows = x.machine().rows.get(), *unknownRows = x.machine().unknownRows.get();
    address.locate(x, dests.size(), false, [&](const Part &part) {
      Memory &memory = part.memory;
      bool hasUnknown = memory.checkRead(part.x, part.access(order.flags()), part.places());
      part.addToReport(true);
      gather(memory.data, part.places(), rows);
      dests.deliver(part.x, part, rows);
      if (hasUnknown) {
        gather(memory.unknown, part.places(), unknownRows);
        i64 first = part.offsets[memory.firstUnknown(part.places())];
        dests.spoil(part.x, part, unknownRows,
                    memory.originAt(first, part.size, Origin::Loaded, x.op()));
      }
      if (order.isStrong) {
        x.cluster().fences.afterRead(part, order);
        notePoll(part, rows, dests.type.size);
      }
    });
  };
}

Run buildStore(Reader &operands) {
  Address address(operands.next());
  RowOperand sources(operands.next());
  Order order(operands.next());
  return [=](Lanes &x) {
    u8 *rows = x.machine().rows.get(), *unknownRows = x.machine().unknownRows.get();
    address.locate(x, sources.size(), true, [&](const Part &part) {
      sources.collect(part.x, part, rows);
      if (part.memory.space == Space::Global)
        sources.requireKnown(part.x);
      std::optional<Origin> origin = sources.collectUnknown(part.x, part, unknownRows);
      part.memory.write(part.x, part.access(kWrite | order.flags()), part.places(), rows,
                        origin ? unknownRows : nullptr, origin.value_or(Origin()));
      part.addToReport();
      if (order.isStrong)
        x.cluster().fences.afterWrite(part, order, false);
    });
  };
}

Run buildAtomic(Reader &operands) {
  Address address(operands.next());
  RowOperand dests(operands.next()), first(operands.next()), second(operands.next());
  Order order(operands.next());
  Reduction reduction(operands.text(), first.type);
  return [=](Lanes &x) {
    u8 *b = x.machine().rows.get(), *c = b + Machine::kMostBytes / 2,
       *old = x.machine().unknownRows.get();
    address.locate(x, first.size(), true, [&](const Part &part) {
      first.requireKnown(part.x);
      second.requireKnown(part.x);
      first.collect(part.x, part, b);
      second.collect(part.x, part, c);
      // Only in global memory does a sum of f32 flush subnormals.
      reduction.update(part.x, part.access(kWrite | kStrong), part.memory, part.places(),
                       part.memory.space == Space::Global, b, second.regs.empty() ? nullptr : c,
                       old);
      part.addToReport();
      // Of threads that update one place together, any may be the last: each sees all their
      // releases.
      x.cluster().fences.afterWrite(part, order, true);
      if (dests.regs.empty())
        return;
      x.cluster().fences.afterRead(part, order);
      dests.deliver(part.x, part, old);
      notePoll(part, old, dests.type.size);
    });
  };
}

Run buildIsInSpace(Reader &operands) {
  int dest = int(operands.number()), source = int(operands.number());
  auto space = Space(operands.number());
  return [=](Lanes &x) {
    x.require(source, "an address", 64);
    x.put(dest, [&](int thread) {
      auto address = i64(x.registers.get(source, thread));
      if (space == Space::Global)
        return address < genericBase(Space::Shared);
      return address >> kTagShift ==
                 genericBase(space == Space::Cluster ? Space::Shared : space) >> kTagShift &&
             (space != Space::Shared || (address >> kRankShift & 0xFF) == x.block.rank);
    });
  };
}

/// Visits the threads' places in each copy of each multicast buffer that they address. `visit` also
/// learns whether the copy is the buffer's first, and whether its last.
void forEachCopy(const Lanes &x, const Address &address, int size, bool writes,
                 const std::function<void(const Part &, bool, bool)> &visit) {
  PerThread<i64> addresses, moved;
  address.evaluate(x, addresses);
  for (Threads rest = x.set; rest;) {
    Window window = reach(x, Space::Global, addresses[rest.first()], size, rest.first());
    if (!window.replicas)
      throw x.fault("not_multicast", list(window.name()), rest.first());
    Lanes group = x.part(inside(rest, window, addresses, size));
    rest -= group.set;
    for (const int &buffer : *window.replicas) {
      const Window &copy = x.machine().memory.windows[buffer];
      group.set.forEach(
          [&](int thread) { moved[thread] = copy.start + addresses[thread] - window.start; });
      visit(Part(group, copy, moved, size, writes), &buffer == &window.replicas->front(),
            &buffer == &window.replicas->back());
    }
    ThreadList threads(group.set);
    for (int i = 0; i < threads.count; ++i)
      moved[i] = addresses[threads.ids[i]] - window.start;
    countSectors(x.block.counts(), threads.ids, {moved, threads.count, size});
  }
}

Run buildMulticastWrite(Reader &operands) {
  Address address(operands.next());
  RowOperand sources(operands.next());
  Order order(operands.next());
  std::optional<Reduction> reduction;
  if (const std::string &name = operands.text(); !name.empty())
    reduction.emplace(name, sources.type);
  return [=](Lanes &x) {
    u8 *rows = x.machine().rows.get();
    forEachCopy(x, address, sources.size(), true, [&](const Part &part, bool isFirst, bool) {
      if (isFirst) {
        sources.requireKnown(part.x);
        sources.collect(part.x, part, rows);
      }
      Access access = part.access(kWrite | kAlias | order.flags());
      if (reduction)
        reduction->update(part.x, access, part.memory, part.places(), false, rows, nullptr,
                          nullptr);
      else
        part.memory.write(part.x, access, part.places(), rows);
      if (order.isStrong)
        x.cluster().fences.afterWrite(part, order, reduction.has_value());
    });
  };
}

Run buildMulticastLoad(Reader &operands) {
  Address address(operands.next());
  RowOperand dests(operands.next());
  Order order(operands.next());
  Type type = dests.type, working(operands.text());
  Reduction reduction(operands.text(), working);
  auto convert = [](u64 bits, const Type &from, const Type &to) {
    return from.isFloat() ? encode(narrow(decode(bits, from.format), to.format), to.format) : bits;
  };
  return [=](Lanes &x) {
    u8 *rows = x.machine().rows.get();
    int step = type.elementBits() / 8;
    std::vector<u64> totals;
    forEachCopy(x, address, dests.size(), false, [&](const Part &part, bool isFirst, bool isLast) {
      part.memory.checkRead(part.x, part.access(kAlias | order.flags()), part.places());
      gather(part.memory.data, part.places(), rows);
      totals.resize(part.count * part.size / step);
      for (size_t i = 0; i < totals.size(); ++i) {
        u64 term = 0;
        std::memcpy(&term, rows + i * step, step);
        term = convert(term, type, working);
        totals[i] = isFirst ? term : reduction.combine(totals[i], term, 0, false) & working.mask();
        term = convert(totals[i], working, type);
        std::memcpy(rows + i * step, &term, step);
      }
      if (order.isStrong)
        x.cluster().fences.afterRead(part, order);
      if (isLast)
        dests.deliver(part.x, part, rows);
      if (isLast && order.isStrong)
        notePoll(part, rows, type.size);
    });
  };
}

} // namespace

void addAccesses(Builders &builders) {
  builders.insert({{"load", buildLoad},
                   {"store", buildStore},
                   {"atomic", buildAtomic},
                   {"is_in_space", buildIsInSpace},
                   {"multicast_write", buildMulticastWrite},
                   {"multicast_load", buildMulticastLoad}});
}

} // namespace sim
