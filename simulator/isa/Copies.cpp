// cp.async, st.async, and bulk copies with a tensor map (TMA) and without.
#include "isa/Rows.h"
#include "isa/TensorMaps.h"

namespace sim {
namespace {

/// Reads `length` bytes for each thread, to the start of its row of `size` bytes among `byThread`.
void fetchForCopy(const Lanes &x, const Address &source, int length, int size, u8 *byThread) {
  int unit = length & -length;
  PerThread<i64> addresses;
  source.evaluate(x, addresses);
  for (int start = 0; start < length; start += unit) {
    locate(x, Space::Global, addresses, unit, false, [&](const Part &part) {
      for (int i = 0; !start && unit < size && i < part.count; ++i)
        if (part.offsets[i] % size)
          throw misaligned(x, part.memory, part.offsets[i], size, part.ids[i]);
      Access access = part.access(kRead | kCpAsync);
      part.memory.checkRead(part.x, access, part.places(), false);
      if (unit == size && part.x.set.isRange())
        gather(part.memory.data, part.places(), byThread + part.ids[0] * size);
      else
        for (int i = 0; i < part.count; ++i)
          std::memcpy(byThread + part.ids[i] * size + start, part.memory.data + part.offsets[i],
                      unit);
      x.block.copies.add(part, access);
      if (!start)
        part.addToReport();
    });
    x.set.forEach([&](int thread) { addresses[thread] += unit; });
  }
}

Run buildCopy(Reader &operands) {
  Address dest(operands.next()), source(operands.next());
  int size = int(operands.number()), limit = int(operands.number());
  return [=, ignores = operands.flag()](Lanes &x) {
    u8 *rows = x.machine().rows.get(), *byThread = x.machine().unknownRows.get();
    bool isRange = x.set.isRange();
    std::memset(byThread, 0, size_t(x.block.threads) * size);
    x.byValue(x.known(limit, "the size of a copy", ignores ? 1 : 32),
              [&](u32 value, const Lanes &group) {
                u32 length = !ignores ? value : value ? 0 : size;
                if (length > u32(size))
                  throw group.fault("copy_too_long", list(length, size));
                if (length)
                  fetchForCopy(group, source, int(length), size, byThread);
              });
    dest.locate(x, size, true, [&](const Part &part) {
      for (int i = 0; !isRange && i < part.count; ++i)
        std::memcpy(rows + i * size, byThread + part.ids[i] * size, size);
      Access access = part.access(kWrite | kCpAsync);
      part.memory.write(part.x, access.at(kInFlight), part.places(),
                        isRange ? byThread + part.ids[0] * size : rows);
      part.addToReport();
      x.block.copies.add(part, access);
    });
  };
}

Run buildCommitCopies(Reader &) {
  return [](Lanes &x) { x.block.copies.commit(x); };
}

Run buildAwaitCopies(Reader &operands) {
  i64 newest = operands.number();
  return [newest, commits = operands.flag()](Lanes &x) {
    if (commits)
      x.block.copies.commit(x);
    x.block.copies.wait(x, newest);
  };
}

Run buildArriveWhenLanded(Reader &operands) {
  Address address(operands.next());
  return [address, isCounted = operands.flag()](Lanes &x) {
    forEachBarrier(x, address, [&](MBarrier &barrier, const Lanes &group) {
      if (!isCounted) {
        barrier.pending += group.set.count();
        barrier.phases.count(group, Phases::Expectation);
      }
      barrier.addSignal(x.block.copies.signal(group, barrier));
    });
  };
}

Run buildCommitBulk(Reader &) {
  return [](Lanes &x) {
    x.block.copies.commitBulk(x);
    x.cluster().maps.commit(x);
  };
}

Run buildAwaitBulk(Reader &operands) {
  i64 newest = operands.number();
  return [newest, onlyReads = operands.flag()](Lanes &x) {
    x.block.copies.waitBulk(x, newest, onlyReads);
    x.cluster().maps.wait(x, newest);
  };
}

Places chunksAt(const std::vector<i64> &offsets) {
  return {offsets.data(), int(offsets.size()), kChunk};
}

void signalWith(const Lanes &x, MBarrier &barrier, i64 bytes, std::vector<Transfer> transfers,
                Tick *landed = nullptr) {
  barrier.block.forgetVisit(x);
  // With no bytes to wait for, nothing keeps the block from exiting first.
  if (!bytes)
    x.ledger().doubt("stray_copy", x.op());
  barrier.addSignal(
      {x, x.op(), 0, bytes,
       [&cluster = x.cluster(), all = std::move(transfers), landed](Tick tick, int agent) {
         if (landed)
           *landed = tick;
         for (const Transfer &transfer : all)
           transfer.land(cluster, transfer.stamp, tick, agent);
       }});
}

class BulkLoad {
public:
  explicit BulkLoad(Reader &operands)
      : dest(operands.next()), source(operands.next()), signalled(operands.next()),
        mask(int(operands.number())) {}

  void operator()(Lanes &x) const {
    x.byThread([&](const Lanes &thread) { issue(thread); });
  }

private:
  /// Fills the machine's rows with the chunks. Adds the reads that are now in flight, and returns
  /// the origin of the unknown bits if there are any.
  static std::optional<Origin> fetch(const Lanes &x, const Box &box, const Access &access,
                                     std::vector<Transfer> &reads) {
    constexpr u16 nanFill = 0x7FF7; // In every 16 bits, it is a NaN of each float type.
    u8 *rows = x.machine().rows.get();
    size_t bytes = box.tile.size() * kChunk;
    if (box.whole.offsets.size() < box.tile.size())
      for (size_t at = 0; at < bytes; at += 2)
        storeAs<u16>(rows + at, box.map->fillsNan ? nanFill : 0);
    std::optional<Origin> origin;
    for (const Box::Chunks *kind : {&box.whole, &box.cut}) {
      if (kind->offsets.empty())
        continue;
      int length = kind == &box.whole ? kChunk : box.cutLength, unit = length & -length;
      std::vector<i64> pieces;
      for (size_t i = 0; unit < length && i < kind->offsets.size(); ++i)
        for (int at = 0; at < length; at += unit)
          pieces.push_back(kind->offsets[i] + at);
      Places places = chunksAt(pieces.empty() ? kind->offsets : pieces);
      places.size = unit;
      if (box.memory->checkRead(x, access, places, false)) {
        gather(box.memory->unknown, places, x.machine().unknownRows.get());
        origin = box.memory->originAt(places.offsets[box.memory->firstUnknown(places)], unit,
                                      Origin::Loaded, x.op());
      }
      reads.emplace_back(*box.memory, access.stamp, places);
      if (kind == &box.whole && kind->offsets.size() == box.tile.size() &&
          !(box.map && box.map->roundsToTf32)) {
        gather(box.memory->data, places, rows);
        continue;
      }
      for (size_t i = 0; i < kind->offsets.size(); ++i) {
        u8 *to = rows + kind->numbers[i] * kChunk;
        const u8 *from = box.memory->data + kind->offsets[i];
        length == kChunk ? std::memcpy(to, from, kChunk) : std::memcpy(to, from, length);
        for (int at = 0; box.map && box.map->roundsToTf32 && at < length; at += 4)
          storeAs(to + at, u32(encode(narrow(loadAs<float>(to + at), Format::TF32), Format::TF32)));
      }
    }
    return origin;
  }

  void issue(const Lanes &x) const {
    Box box = source.describe(x, false);
    Vector known = x.clocks().common(x);
    std::vector<Transfer> reads;
    std::optional<Origin> origin =
        fetch(x, box, x.accessByUnit(kRead | kAsync, x.firstAgent(), known), reads);
    box.addToReport(x);

    // Any one delivery shows that the map has been read. `isWitness` picks it.
    auto send = [&](i64 to, i64 barrierAddress, bool isWitness) {
      MBarrier &barrier = barrierAt(x, dest.space, barrierAddress);
      std::vector<i64> offsets;
      Memory &memory = box.placeTile(x, dest.space, to, offsets);
      if (&memory != &barrier.block.shared)
        throw x.fault("wrong_block");
      Access access = x.accessByUnit(kWrite | kAsync, x.firstAgent(), known);
      memory.write(x, access.at(kInFlight), chunksAt(offsets), x.machine().rows.get(),
                   origin ? x.machine().unknownRows.get() : nullptr, origin.value_or(Origin()));
      reads.emplace(reads.begin(), memory, access.stamp, chunksAt(offsets));
      bool isSent = box.memory == &x.block.shared && &barrier.block != &x.block;
      Tick *landed = isSent ? &x.block.copies.addSent(x, barrier) : nullptr;
      if (box.mapPlace && isWitness)
        landed = &x.cluster().maps.use(x, *box.mapPlace, barrier.agent);
      signalWith(x, barrier, i64(offsets.size()) * kChunk, std::exchange(reads, {}), landed);
    };
    i64 to = dest.first(x), barrierAddress = signalled.first(x), within = i64(lowBits(kRankShift));
    if (mask < 0) {
      if (to >> kRankShift != barrierAddress >> kRankShift)
        throw x.fault("wrong_block");
      return send(to, barrierAddress, true);
    }
    u32 ranks = u16(x.first(mask, "a multicast mask", 16));
    if (!ranks || ranks >> x.cluster().blocks.size())
      throw x.fault("multicast_mask", list(ranks));
    int witness = ranks >> x.block.rank & 1 ? x.block.rank : lowestBit(ranks);
    for (i64 rank : BitsOf{ranks})
      send((to & within) | rank << kRankShift, (barrierAddress & within) | rank << kRankShift,
           rank == witness);
  }

  Address dest;
  FarOperand source;
  Address signalled;
  int mask;
};

class BulkStore {
public:
  explicit BulkStore(Reader &operands)
      : dest(operands.next()), source(operands.next()), operation(operands.text()),
        type(operands.text()) {
    for (const Value &name : operands.next().items)
      reducible.insert(name.text);
  }

  void operator()(Lanes &x) const {
    x.byThread([&](const Lanes &thread) { issue(thread); });
  }

private:
  void issue(const Lanes &x) const {
    Box box = dest.describe(x, true);
    Vector known = x.clocks().common(x);
    Agents &agents = x.clocks().agents;
    const std::string &element = box.map ? box.map->element : type;
    if (!operation.empty() && box.map && !reducible.count(element))
      throw x.fault("not_reducible", list(operation.c_str(), element.c_str()));
    std::vector<i64> offsets;
    Memory &shared = box.placeTile(x, Space::Shared, source.first(x), offsets);
    for (size_t i = 0; i < box.whole.numbers.size(); ++i)
      offsets[i] = offsets[box.whole.numbers[i]];
    offsets.resize(box.whole.numbers.size());
    Places from = chunksAt(offsets), to = chunksAt(box.whole.offsets);
    if (shared.checkRead(
            x, x.accessByUnit(kRead | kAsync, agents.bulkReader(x.firstAgent()), known), from)) {
      i64 first = offsets[shared.firstUnknown(from)];
      while (!shared.unknown[first])
        ++first;
      Origin origin = shared.originAt(first, 1, Origin::Copied, x.op());
      x.cluster().suspect(x.fault("never_written", list("an output", origin.toValue())));
    }
    u8 *rows = x.machine().rows.get();
    gather(shared.data, from, rows);
    if (box.memory) {
      int flags = kWrite | kAsync | (operation.empty() ? 0 : kStrong);
      Access writer = x.accessByUnit(flags, agents.bulkWriter(x.firstAgent()), known);
      if (operation.empty())
        box.memory->write(x, writer, to, rows);
      else
        Reduction(operation, Type(element))
            .update(x, writer, *box.memory, to, box.map && box.map->flushes, rows, nullptr,
                    nullptr);
    }
    box.addToReport(x);
    x.block.copies.addBulk(x);
    if (box.mapPlace)
      x.cluster().maps.use(x, *box.mapPlace);
  }

  FarOperand dest;
  Address source;
  std::string operation, type;
  std::set<std::string> reducible;
};

Run buildStoreAndSignal(Reader &operands) {
  Address dest(operands.next()), signalled(operands.next());
  return [=, sources = RowOperand(operands.next())](Lanes &x) {
    u8 *rows = x.machine().rows.get(), *unknownRows = x.machine().unknownRows.get();
    forEachBarrier(x, signalled, [&](MBarrier &barrier, const Lanes &group) {
      dest.locate(group, sources.size(), true, [&](const Part &part) {
        if (!(part.x.set == group.set) || &part.memory != &barrier.block.shared)
          throw group.fault("wrong_block");
        sources.collect(group, part, rows);
        std::optional<Origin> origin = sources.collectUnknown(group, part, unknownRows);
        part.memory.write(group, part.access(kWrite).at(kInFlight), part.places(), rows,
                          origin ? unknownRows : nullptr, origin.value_or(Origin()));
        Stamp landing = group.accessByUnit(kWrite | kAsync, barrier.agent, barrier.vector).stamp;
        signalWith(group, barrier, i64(part.count) * part.size,
                   {{part.memory, landing, part.places()}});
      });
    });
  };
}

} // namespace

void addCopies(Builders &builders) {
  builders.insert({{"copy", buildCopy},
                   {"commit_copies", buildCommitCopies},
                   {"await_copies", buildAwaitCopies},
                   {"arrive_when_landed", buildArriveWhenLanded},
                   {"commit_bulk", buildCommitBulk},
                   {"await_bulk", buildAwaitBulk},
                   {"bulk_load", [](Reader &operands) -> Run { return BulkLoad(operands); }},
                   {"bulk_store", [](Reader &operands) -> Run { return BulkStore(operands); }},
                   {"store_and_signal", buildStoreAndSignal}});
}

} // namespace sim
