#include "machine/Machine.h"

namespace sim {
namespace {

/// The window that `address` belongs to, though it may lie outside that window's bounds.
Window windowFor(const Lanes &x, Space space, i64 address) {
  if (i64 tag = (address >> kTagShift) - kFirstSpaceTag;
      space == Space::Generic && tag >= 0 && tag < int(Space::Global)) {
    i64 base = genericBase(Space(tag));
    return windowFor(x, Space(tag) == Space::Shared ? Space::Cluster : Space(tag), address - base)
        .moved(base);
  }
  if (space == Space::Generic || space == Space::Global)
    return x.machine().memory.windowAt(address);
  if (space != Space::Cluster)
    return x.block.windows[int(space)];
  auto &blocks = x.cluster().blocks;
  auto rank = size_t(address >> kRankShift);
  return rank < blocks.size() ? blocks[rank]->windows[int(Space::Shared)] : Window();
}

} // namespace

GlobalMemory::GlobalMemory(const Value &description, Ledger &ledger, bool keepsUndo) {
  Reader reader(description);
  for (const Value &item : reader.next().items) {
    Reader fields(item);
    i64 base = fields.number(), start = fields.number() - base, end = fields.number() - base;
    Memory &memory =
        memories.emplace_back(Space::Global, int(memories.size()), reinterpret_cast<u8 *>(base));
    if (fields.flag())
      memory.shadow = std::make_unique<Shadow>(ledger, end, memory.name(), -1);
    if (keepsUndo)
      memory.undo = std::make_unique<Undo>(memory.data, start, end);
  }
  for (const Value &item : reader.next().items) {
    Reader fields(item);
    Memory &memory = memories.at(fields.number());
    Window window{&memory,         reinterpret_cast<i64>(memory.data),
                  fields.number(), fields.number(),
                  fields.flag(),   int(windows.size())};
    if (std::vector<int> copies = fields.numbers(); !copies.empty())
      window.replicas = &replicas.emplace_back(copies);
    windows.push_back(window);
  }
  searchOrder = reader.numbers();
}

Window GlobalMemory::windowAt(i64 pointer) const {
  if (i64 tag = pointer >> kTagShift)
    return size_t(tag - 1) < windows.size() ? windows[tag - 1].moved(tag << kTagShift) : Window();
  for (int buffer : searchOrder)
    if (windows[buffer].holds(pointer, 1))
      return windows[buffer];
  return {};
}

Window reach(const Lanes &x, Space space, i64 address, i64 size, int thread) {
  Window window = windowFor(x, space, address);
  if (!window.memory)
    throw x.fault("no_window", list(space, address), thread);
  if (!window.holds(address, size))
    throw x.fault("out_of_bounds", list(window.name(), window.start, window.end, address, size),
                  thread);
  return window;
}

void admit(const Lanes &x, const Window &window, bool writes) {
  if (writes && !window.isWritable)
    throw x.fault("read_only", list(window.name()));
  if (window.replicas)
    throw x.fault("multicast_address", list(window.name()));
  if (window.memory->space == Space::Shared && window.memory->number != x.block.rank)
    x.cluster().blocks[window.memory->number]->noteVisit(x);
}

Fault misaligned(const Lanes &x, const Memory &memory, i64 offset, i64 alignment, int thread) {
  return x.fault("misaligned", list(memory.place(offset), alignment), thread);
}

Location locateRange(const Lanes &x, Space space, i64 address, i64 size, i64 alignment,
                     bool writes) {
  Window window = reach(x, space, address, size);
  if ((address - window.base) % alignment)
    throw misaligned(x, *window.memory, address - window.base, alignment);
  admit(x, window, writes);
  return {window.memory, address - window.base};
}

Threads inside(const Threads &set, const Window &window, const i64 *addresses, int size) {
  i64 start = window.start, last = window.end - size, outside = 0;
  set.forEach(
      [&](int thread) { outside |= (addresses[thread] < start) | (addresses[thread] > last); });
  return outside ? set.where([&](int thread) { return window.holds(addresses[thread], size); })
                 : set;
}

Part::Part(const Lanes &threads, const Window &window, const i64 *addresses, int size, bool writes)
    : ThreadList(threads.set), x(threads), memory(*window.memory), size(size) {
  i64 base = window.base, all = 0;
  int places = count;
  if (x.set.isRange()) {
    const i64 *first = addresses + ids[0];
    for (int i = 0; i < places; ++i)
      all |= offsets[i] = first[i] - base;
  } else {
    for (int i = 0; i < places; ++i)
      all |= offsets[i] = addresses[ids[i]] - base;
  }
  for (int i = 0; all & (size - 1); ++i)
    if (offsets[i] & (size - 1))
      throw misaligned(x, memory, offsets[i], size, ids[i]);
  admit(x, window, writes);
  if (memory.space == Space::Local)
    for (int i = 0; i < places; ++i)
      offsets[i] += ids[i] * x.block.launch.localStride;
}

Address::Address(const Value &description) {
  Reader reader(description);
  reg = int(reader.number());
  offset = reader.number();
  space = Space(reader.number());
}

void Address::evaluate(const Lanes &x, PerThread<i64> addresses) const {
  bool isWide = x.registers.isWide(reg);
  const u32 *low = x.known(reg, "an address", isWide ? 64 : 32), *high = x.registers.high(reg);
  // The hardware's shared addresses have 32 bits.
  i64 mask = isWide && space != Space::Shared && space != Space::Cluster ? -1 : i64(0xFFFFFFFF),
      shift = offset;
  for (int warp : BitsOf{x.set.warps()})
    for (int thread = warp * kWarp; thread < (warp + 1) * kWarp; ++thread)
      addresses[thread] = (i64(u64(high[thread]) << 32 | low[thread]) + shift) & mask;
}

i64 Address::first(const Lanes &x) const {
  PerThread<i64> addresses;
  evaluate(x, addresses);
  return addresses[x.set.first()];
}

} // namespace sim
