#include "isa/TensorMaps.h"

namespace sim {

TensorMap::TensorMap(const Value &description) {
  Reader reader(description);
  address = reader.number();
  swizzle = reader.number();
  element = reader.text();
  size = Type(element).size;
  for (bool *flag : {&roundsToTf32, &flushes, &fillsNan})
    *flag = reader.flag();
  for (auto *numbers : {&shape, &strides, &box, &steps})
    *numbers = reader.numbers<i64>();
}

Memory &Box::placeTile(const Lanes &x, Space space, i64 address, std::vector<i64> &offsets) const {
  constexpr int tileAlignment = 128;
  i64 span = map ? map->swizzle : 0;
  Location start = locateRange(x, space, address, roundUp(extent, std::max<i64>(span, 1)),
                               map ? tileAlignment : kChunk, true);
  offsets.resize(tile.size());
  for (size_t i = 0; i < tile.size(); ++i)
    offsets[i] = swizzled(start.offset + tile[i], span);
  return *start.memory;
}

void Box::addToReport(const Lanes &x) const {
  if (!memory || memory->space != Space::Global)
    return;
  if (cut.offsets.empty()) {
    x.block.counts().globalSectors +=
        distinctSectors(whole.offsets.data(), int(whole.offsets.size()));
    return;
  }
  std::vector<i64> all(whole.offsets.size() + cut.offsets.size());
  std::merge(whole.offsets.begin(), whole.offsets.end(), cut.offsets.begin(), cut.offsets.end(),
             all.begin());
  x.block.counts().globalSectors += distinctSectors(all.data(), int(all.size()));
}

FarOperand::FarOperand(const Value &description) : address(description.items.at(0)) {
  Reader reader(description);
  reader.next();
  sizeRegister = int(reader.number());
  coordinates = reader.numbers();
}

Box FarOperand::describe(const Lanes &x, bool writes) const {
  if (sizeRegister < 0)
    return describeTensor(x, writes);
  Box box;
  box.extent = x.first(sizeRegister, "the size of a copy");
  if (box.extent % kChunk)
    throw x.fault("copy_size", list(box.extent));
  if (!box.extent)
    return box;
  Location start = locateRange(x, address.space, address.first(x), box.extent, kChunk, writes);
  box.memory = start.memory;
  for (i64 at = 0; at < box.extent && box.extent <= Machine::kMostBytes; at += kChunk) {
    box.whole.numbers.push_back(int(box.tile.size()));
    box.whole.offsets.push_back(start.offset + at);
    box.tile.push_back(at);
  }
  return box;
}

Box FarOperand::describeTensor(const Lanes &x, bool writes) const {
  constexpr int mapAlignment = 64, mostRank = 5;
  auto [holder, offset] =
      locateRange(x, address.space, address.first(x), kMapBytes, mapAlignment, false);
  if (holder->space == Space::Shared || holder->space == Space::Local)
    throw x.fault("map_space", list(holder->space));
  auto thread = u16(x.set.first());
  holder->checkRead(x, x.access(kRead, &thread), {&offset, 1, mapAlignment});
  Box box;
  if (holder->space == Space::Global)
    x.cluster().maps.checkFenced(x, box.mapPlace.emplace(Location{holder, offset}));
  const Value &fields = x.machine().askAboutMap("tensor_map", -1, holder->data + offset, kMapBytes);
  if (fields.kind == Value::None)
    throw x.fault("invalid_map",
                  list(holder->place(offset), Value::bytes(holder->data + offset, kMapBytes)));
  const TensorMap &map = box.map.emplace(fields);
  size_t rank = map.shape.size();
  if (rank != coordinates.size())
    throw x.fault("map_rank", list(coordinates.size(), rank));
  std::vector<i64> start;
  for (int reg : coordinates)
    start.push_back(i32(x.first(reg, "an address")));
  if (start[0] * map.size % kChunk)
    throw x.fault("misaligned_coordinate", list(start[0], map.size));
  if (writes && *std::min_element(start.begin(), start.end()) < 0)
    throw x.fault("negative_coordinates", list(start));

  i64 rows = 1, rowBytes = map.box[0] * map.size, pitch = map.swizzle ? map.swizzle : rowBytes;
  for (size_t axis = 1; axis < rank; ++axis)
    rows *= (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  box.extent = (rows - 1) * pitch + rowBytes;
  if (box.extent > Machine::kMostBytes)
    return box;
  // The bytes of a row of the box that lie inside the tensor. A store writes whole chunks.
  i64 from = std::max<i64>(-start[0] * map.size, 0), to = (map.shape[0] - start[0]) * map.size;
  to = std::min(writes ? roundUp(std::max<i64>(to, 0), kChunk) : to, rowBytes);
  box.cutLength = int(to & (kChunk - 1));
  int across = int(rowBytes / kChunk), firstWhole = int(std::min(from, rowBytes) / kChunk);
  int wholeAcross = int(std::max<i64>(to - from, 0) / kChunk);
  box.tile.resize(rows * across);
  box.whole.numbers.resize(rows * wholeAcross);
  box.whole.offsets.resize(rows * wholeAcross);
  i64 *tile = box.tile.data(), *offsets = box.whole.offsets.data();
  int *numbers = box.whole.numbers.data();
  __int128 low = __int128(1) << 100, high = -low;
  i64 within[mostRank] = {};
  for (i64 row = 0; row < rows; ++row) {
    i64 first = map.address + start[0] * map.size; // Addresses wrap, as the hardware's do.
    bool isInside = from < to;
    for (size_t axis = 1; axis < rank; ++axis) {
      i64 at = start[axis] + within[axis];
      isInside &= at >= 0 && at < map.shape[axis];
      first += at * map.strides[axis];
    }
    for (int i = 0; i < across; ++i)
      *tile++ = row * pitch + i * kChunk;
    if (isInside) {
      low = std::min(low, __int128(first) + from);
      high = std::max(high, __int128(first) + to);
      for (int i = firstWhole; i < firstWhole + wholeAcross; ++i) {
        *numbers++ = int(row) * across + i;
        *offsets++ = first + i * kChunk;
      }
      if (box.cutLength) {
        box.cut.numbers.push_back(int(row) * across + firstWhole + wholeAcross);
        box.cut.offsets.push_back(first + to - box.cutLength);
      }
    }
    for (size_t axis = 1; axis < rank && (within[axis] += map.steps[axis]) >= map.box[axis]; ++axis)
      within[axis] = 0;
  }
  box.whole.numbers.resize(numbers - box.whole.numbers.data());
  box.whole.offsets.resize(box.whole.numbers.size());
  if (low > high) {
    // The GPU touches the map's address all the same, and faults if nothing is there.
    if (!writes)
      reach(x, Space::Global, map.address, 0);
    return box;
  }
  Window window =
      reach(x, Space::Global, i64(low), i64(std::min<__int128>(high - low, i64(1) << 62)));
  admit(x, window, writes);
  box.memory = window.memory;
  for (Box::Chunks *kind : {&box.whole, &box.cut})
    for (i64 &place : kind->offsets)
      place -= window.base;
  return box;
}

namespace {

/// Python gives the field's place in the map, and the bytes that mark a map as one.
Run buildReplaceField(Reader &operands) {
  Address address(operands.next());
  int source = int(operands.number()), bits = int(operands.number());
  int at = int(operands.number()), size = int(operands.number());
  return [=, magic = operands.text()](Lanes &x) {
    x.byThread([&](const Lanes &thread) {
      auto [memory, start] =
          locateRange(thread, address.space, address.first(thread), kMapBytes, kMapBytes, true);
      auto id = u16(thread.set.first());
      Places place{&start, 1, kMapBytes};
      bool hasUnknown = memory->checkRead(thread, thread.access(kRead, &id), place);
      u8 map[kMapBytes], unknown[kMapBytes];
      gather(memory->data, place, map);
      if (hasUnknown)
        gather(memory->unknown, place, unknown);
      thread.require(source, "a tensor map", bits);
      u64 value = x.registers.get(source, id) & lowBits(bits);
      std::memcpy(map + at, &value, size);
      std::copy(magic.begin(), magic.end(), map);
      memory->write(thread, thread.access(kWrite, &id), place, map, hasUnknown ? unknown : nullptr);
    });
  };
}

Run buildPublishMap(Reader &operands) {
  Address dest(operands.next()), source(operands.next());
  return [=](Lanes &x) {
    x.byWarp([&](const Lanes &warp) {
      // The warp copies as one: its first lane stands for it, once the lanes have met.
      x.clocks().meet(warp, x.clocks().release(warp));
      auto id = u16(warp.set.first());
      Lanes lane = x.part(Threads::only(id));
      Location from =
          locateRange(lane, Space::Shared, source.first(lane), kMapBytes, kMapBytes, false);
      if (from.memory->checkRead(lane, lane.access(kRead, &id), {&from.offset, 1, kMapBytes}))
        throw lane.fault("unwritten_map");
      Location to = locateRange(lane, Space::Global, dest.first(lane), kMapBytes, kMapBytes, true);
      to.memory->write(lane, lane.access(kWrite, &id), {&to.offset, 1, kMapBytes},
                       from.memory->data + from.offset);
      Maps::release(lane);
      x.clocks().meet(warp, x.clocks().release(warp));
    });
  };
}

Run buildReleaseMaps(Reader &) { return Maps::release; }

Run buildAcquireMap(Reader &operands) {
  return [address = Address(operands.next())](Lanes &x) {
    address.byValue(x, [&](i64 value, const Lanes &alike) {
      Location map = locateRange(alike, address.space, value, kMapBytes, 1, false);
      if (map.memory->space == Space::Global)
        x.cluster().maps.acquire(alike, map);
    });
  };
}

Run buildExpectMap(Reader &operands) {
  return [address = Address(operands.next())](Lanes &x) {
    address.byValue(x, [&](i64 value, const Lanes &) {
      auto [memory, offset] = locateRange(x, Space::Global, value, kMapBytes, 1, false);
      const u8 *map = memory->data + offset;
      if (!x.machine().askAboutMap("is_expected_map", x.op(), map, kMapBytes).number)
        throw x.fault("unexpected_map", list(memory->place(offset), Value::bytes(map, kMapBytes)));
    });
  };
}

} // namespace

void addTensorMaps(Builders &builders) {
  builders.insert({{"replace_field", buildReplaceField},
                   {"publish_map", buildPublishMap},
                   {"release_maps", buildReleaseMaps},
                   {"acquire_map", buildAcquireMap},
                   {"expect_map", buildExpectMap}});
}

} // namespace sim
