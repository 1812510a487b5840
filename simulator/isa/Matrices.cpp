// ldmatrix, stmatrix, movmatrix, mma.sync and wgmma.
//
// In every fragment, lane 4g + t of a warp holds the t-th word of 16 bytes of row g. So a warp's
// part of one register is eight such *chunks*. Successive registers step through the groups of 8
// rows, then along the columns.
#include "isa/Products.h"
#include "isa/TensorMaps.h"

namespace sim {
namespace {

constexpr int kMatrixBytes = 8 * kChunk;

/// Transposes 8 x 8 elements of 16 bits. It can work in place.
void transposeMatrix(const void *from, void *to) {
  __m128i rows[8], next[8];
  std::memcpy(rows, from, kMatrixBytes);
  // Three perfect shuffles exchange the three bits of the row with those of the column.
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 4; ++i) {
      next[2 * i] = _mm_unpacklo_epi16(rows[i], rows[i + 4]);
      next[2 * i + 1] = _mm_unpackhi_epi16(rows[i], rows[i + 4]);
    }
    std::copy_n(next, 8, rows);
  }
  std::memcpy(to, rows, kMatrixBytes);
}

void moveMatrix(const void *from, void *to, bool transposes) {
  if (transposes)
    transposeMatrix(from, to);
  else
    std::memcpy(to, from, kMatrixBytes);
}

void shadowsOf(const Lanes &x, int reg, int warp, u32 *shadows) {
  for (int lane = 0; lane < kWarp; ++lane)
    shadows[lane] = u32(x.registers.shadow(reg, warp * kWarp + lane));
}

void spoilWarp(const Lanes &x, int reg, int warp, const u32 *shadows, const Origin &origin) {
  for (int lane = 0; lane < kWarp; ++lane)
    x.registers.spoil(reg, warp * kWarp + lane, shadows[lane], origin);
}

class MatrixAccess {
public:
  explicit MatrixAccess(Reader &operands)
      : address(operands.next()), regs(operands.numbers()), transposes(operands.flag()),
        writes(operands.flag()) {}

  void operator()(Lanes &x) const {
    x.needWhole(kWarp);
    // The addresses of the rows come from the first 8 lanes for each matrix.
    Threads suppliers;
    for (int warp : BitsOf{x.set.warps()})
      suppliers.put(warp, u32(lowBits(8 * regs.size())));
    address.locate(x.part(suppliers), kChunk, writes, [&](const Part &part) {
      if (!(part.x.set == suppliers) || &part.memory != &x.block.shared)
        throw x.fault("matrix_not_shared");
      part.addToReport();
      writes ? store(x, part) : load(x, part);
    });
  }

private:
  /// Calls `visit(register, warp, offset in the rows)`.
  template <class Visit>
  void forEachMatrix(const Lanes &x, Visit visit) const {
    int offset = 0;
    for (int warp : BitsOf{x.set.warps()})
      for (int reg : regs)
        visit(reg, warp, std::exchange(offset, offset + kMatrixBytes));
  }

  void load(const Lanes &x, const Part &part) const {
    // The warp reads as one, and no lane goes on before all rows are read.
    Access access = part.access(kRead);
    access.isByWarps = true;
    bool hasUnknown = part.memory.checkRead(part.x, access, part.places());
    for (int warp : BitsOf{x.set.warps()})
      x.clocks().observe({Threads::inWarp(warp, kFullWarp), x.base},
                         x.clocks().agents.warp(x.base + warp * kWarp), tickOf(access.stamp));
    u8 *rows = x.machine().rows.get();
    gather(part.memory.data, part.places(), rows);
    forEachMatrix(x, [&](int reg, int warp, int at) {
      moveMatrix(rows + at, x.registers.low(reg) + warp * kWarp, transposes);
    });
    for (int reg : regs)
      x.registers.markKnown(reg, x.set);
    if (!hasUnknown)
      return;
    i64 first = part.offsets[part.memory.firstUnknown(part.places())];
    Origin origin = part.memory.originAt(first, kChunk, Origin::Loaded, x.op());
    gather(part.memory.unknown, part.places(), rows);
    forEachMatrix(x, [&](int reg, int warp, int at) {
      u32 shadows[kWarp];
      moveMatrix(rows + at, shadows, transposes);
      spoilWarp(x, reg, warp, shadows, origin);
    });
  }

  void store(const Lanes &x, const Part &part) const {
    u8 *rows = x.machine().rows.get(), *unknownRows = x.machine().unknownRows.get();
    int cause = x.registers.firstUnknown(regs, x.set);
    forEachMatrix(x, [&](int reg, int warp, int at) {
      moveMatrix(x.registers.low(reg) + warp * kWarp, rows + at, transposes);
      if (cause < 0)
        return;
      u32 shadows[kWarp];
      shadowsOf(x, reg, warp, shadows);
      moveMatrix(shadows, unknownRows + at, transposes);
    });
    part.memory.write(part.x, part.access(kWrite), part.places(), rows,
                      cause < 0 ? nullptr : unknownRows,
                      cause < 0 ? Origin() : x.registers.origin(cause));
  }

  Address address;
  std::vector<int> regs;
  bool transposes, writes;
};

Run buildTransposeMatrix(Reader &operands) {
  int dest = int(operands.number()), source = int(operands.number());
  return [=](Lanes &x) {
    x.needWhole(kWarp);
    Origin origin = x.registers.origin(source);
    for (int warp : BitsOf{x.set.warps()}) {
      u32 shadows[kWarp];
      shadowsOf(x, source, warp, shadows);
      transposeMatrix(shadows, shadows);
      transposeMatrix(x.registers.low(source) + warp * kWarp, x.registers.low(dest) + warp * kWarp);
      x.registers.markKnown(dest, Threads::inWarp(warp, kFullWarp));
      spoilWarp(x, dest, warp, shadows, origin);
    }
  };
}

/// An operand A or B in registers. B has one group of rows, which are its columns.
struct Fragment {
  std::vector<int> regs;
  Type type;
  int groups;

  int blocks() const { return int(regs.size()) / groups; }
  int depth() const { return blocks() * (type.size == 8 ? 4 : kChunk / type.size); }

  /// One warp's part, as [row][k].
  void read(const Registers &registers, int warp, float *out) const {
    u8 bytes[4 * kMatrixBytes];
    const int across = blocks();
    for (int j = 0; j < int(regs.size()); ++j) {
      const u32 *words = registers.low(regs[j]) + warp * kWarp;
      u8 *first = bytes + (j % groups * 8 * across + j / groups) * kChunk;
      for (int row = 0; row < 8; ++row)
        std::memcpy(first + row * across * kChunk, words + 4 * row, kChunk);
    }
    widenElements(type, bytes, int(regs.size()) * kMatrixBytes, out);
  }

  /// A bit for each of the warp's rows that has unknown bits.
  u32 unknownRows(const Registers &registers, int warp) const {
    u32 rows = 0;
    for (size_t j = 0; j < regs.size(); ++j)
      for (int lane : BitsOf{registers.unknownLanes(regs[j], warp)})
        if (registers.shadow(regs[j], warp * kWarp + lane) & lowBits(std::max(32, 8 * type.size)))
          rows |= 1u << (j % groups * 8 + lane / 4);
    return rows;
  }
};

/// An operand C or D. Its tiles are in the order of its registers.
struct Accumulator {
  using Tile = double[2][kWarp];
  std::vector<int> regs;
  Type type;

  bool isPacked() const { return type.size == 2; }
  int reg(int tile, int half) const { return regs[isPacked() ? tile : 2 * tile + half]; }
  int shift(int half) const { return isPacked() ? 16 * half : 0; }

  void read(const Registers &registers, int warp, int tile, Tile values) const {
    for (int half : {0, 1})
      for (int lane = 0; lane < kWarp; ++lane) {
        u64 bits = registers.get(reg(tile, half), warp * kWarp + lane) >> shift(half);
        values[half][lane] = type.isFloat() ? decode(bits, type.format) : i32(bits);
      }
  }

  void write(Registers &registers, int warp, int tile, const Tile values, bool saturates) const {
    auto bitsOf = [&](double value) {
      if (type.isFloat())
        return encode(narrow(value, type.format), type.format);
      double limit = saturates ? 0x1p31 : 0x1p52;
      return u64(u32(i64(value != value ? 0 : std::clamp(value, -limit, limit - 1))));
    };
    for (int lane = 0; lane < kWarp; ++lane) {
      u64 even = bitsOf(values[0][lane]), odd = bitsOf(values[1][lane]);
      registers.set(reg(tile, 0), warp * kWarp + lane, even);
      registers.set(reg(tile, 1), warp * kWarp + lane, isPacked() ? odd << 16 | even : odd);
    }
  }

  /// The lanes in which one half of a tile has unknown bits.
  u32 unknownLanes(const Registers &registers, int warp, int tile, int half) const {
    u32 lanes = 0;
    for (int lane : BitsOf{registers.unknownLanes(reg(tile, half), warp)})
      if (registers.shadow(reg(tile, half), warp * kWarp + lane) >> shift(half) & type.mask())
        lanes |= 1u << lane;
    return lanes;
  }
};

/// The unknown elements of a product's result, gathered before any register changes.
class Spoilage {
public:
  /// `rows` and `columns` have a bit for each of the tile's eight.
  void add(const Registers &registers, const Accumulator *c, int warp, int tile, u32 rows,
           u32 columns) {
    Entry entry{warp, tile, {}};
    for (int half : {0, 1}) {
      entry.lanes[half] = c ? c->unknownLanes(registers, warp, tile, half) : 0;
      for (int lane = 0; lane < kWarp; ++lane)
        entry.lanes[half] |= ((rows >> lane / 4 | columns >> (lane % 4 * 2 + half)) & 1) << lane;
    }
    entries.push_back(entry);
  }

  void apply(Registers &registers, const Accumulator &d, const Origin &origin) const {
    for (const auto &[warp, tile, lanes] : entries)
      for (int half : {0, 1})
        for (int lane : BitsOf{lanes[half]}) {
          int reg = d.reg(tile, half), thread = warp * kWarp + lane;
          registers.spoil(reg, thread,
                          registers.shadow(reg, thread) | d.type.mask() << d.shift(half), origin);
        }
  }

private:
  struct Entry {
    int warp, tile;
    u32 lanes[2];
  };
  std::vector<Entry> entries;
};

Accumulator readAccumulator(Reader &operands) {
  return {operands.numbers(), Type(operands.text())};
}

class WarpProduct {
public:
  explicit WarpProduct(Reader &operands)
      : groups(int(operands.number())), d(readAccumulator(operands)),
        a{operands.numbers(), Type(operands.text()), groups},
        b{operands.numbers(), Type(operands.text()), 1}, c(readAccumulator(operands)),
        saturates(operands.flag()) {
    for (auto *regs : {&a.regs, &b.regs, &c.regs})
      sources.insert(sources.end(), regs->begin(), regs->end());
  }

  void operator()(Lanes &x) const {
    x.needWhole(kWarp);
    Registers &registers = x.registers;
    int cause = registers.firstUnknown(sources, x.set);
    Origin origin = cause < 0 ? Origin() : registers.origin(cause);
    Spoilage spoilage;
    for (int warp : BitsOf{x.set.warps()}) {
      for (int tile = 0; cause >= 0 && tile < groups; ++tile)
        spoilage.add(registers, &c, warp, tile, a.unknownRows(registers, warp) >> 8 * tile,
                     b.unknownRows(registers, warp));
      a.type.size == 8 ? multiplyDoubles(registers, warp) : multiply(registers, warp);
    }
    for (int reg : d.regs)
      registers.markKnown(reg, x.set);
    spoilage.apply(registers, d, origin);
  }

private:
  void multiply(Registers &registers, int warp) const {
    const int depth = a.depth();
    float values[16 * kMostDepth];
    double left[16 * kMostDepth];
    Columns right;
    a.read(registers, warp, values);
    std::copy_n(values, 8 * groups * depth, left);
    b.read(registers, warp, values);
    right.setFromColumns(values, depth);
    if (c.type.format == Format::F32 && d.type.format == Format::F32) {
      u32 words[4][kWarp];
      for (int j = 0; j < 2 * groups; ++j)
        std::memcpy(words[j], registers.low(c.regs[j]) + warp * kWarp, sizeof words[j]);
      for (int tile = 0; tile < groups; ++tile)
        accumulate(left + 8 * tile * depth, right, depth, words[2 * tile], words[2 * tile + 1]);
      for (int j = 0; j < 2 * groups; ++j)
        std::memcpy(registers.low(d.regs[j]) + warp * kWarp, words[j], sizeof words[j]);
      return;
    }
    Accumulator::Tile tiles[2];
    for (int tile = 0; tile < groups; ++tile) {
      c.read(registers, warp, tile, tiles[tile]);
      accumulate(left + 8 * tile * depth, right, depth, tiles[tile][0], tiles[tile][1]);
    }
    for (int tile = 0; tile < groups; ++tile)
      d.write(registers, warp, tile, tiles[tile], saturates);
  }

  /// Each lane holds one element of each register. The GPU rounds after every step.
  void multiplyDoubles(Registers &registers, int warp) const {
    auto element = [&](int reg, int row, int k) {
      return bitCast<double>(registers.get(reg, warp * kWarp + 4 * row + k % 4));
    };
    Accumulator::Tile tiles[2];
    for (int tile = 0; tile < groups; ++tile) {
      c.read(registers, warp, tile, tiles[tile]);
      for (int half : {0, 1})
        for (int lane = 0; lane < kWarp; ++lane)
          for (int k = 0; k < a.depth(); ++k)
            tiles[tile][half][lane] =
                std::fma(element(a.regs[k / 4 * groups + tile], lane / 4, k),
                         element(b.regs[k / 4], lane % 4 * 2 + half, k), tiles[tile][half][lane]);
    }
    for (int tile = 0; tile < groups; ++tile)
      d.write(registers, warp, tile, tiles[tile], saturates);
  }

  int groups;
  Accumulator d;
  Fragment a, b;
  Accumulator c;
  bool saturates;
  std::vector<int> sources;
};

/// An operand of a wgmma that a descriptor finds in shared memory.
class SharedOperand {
public:
  static constexpr int kMostExtent = 256, kDepthBytes = 32;

  /// `extent` is M or N.
  SharedOperand(const Lanes &x, const Access &access, int reg, const Type &type, int extent,
                bool isTransposed) {
    x.require(reg, "a matrix descriptor", 64);
    u64 descriptor = x.registers.get(reg, x.set.first()), differences = 0;
    x.set.forEach([&](int thread) { differences |= x.registers.get(reg, thread) ^ descriptor; });
    if (differences)
      throw x.fault("different_descriptors");
    if (descriptor >> 49 & 7)
      throw x.fault("base_offset");
    i64 offsets[2 * kMostExtent];
    Places places{offsets, 2 * extent, kChunk};
    findChunks(descriptor, extent, isTransposed, offsets);
    i64 low = offsets[0], high = low;
    for (int i = 0; i < places.count; ++i) {
      low = std::min(low, offsets[i]);
      high = std::max(high, offsets[i]);
    }
    reach(x, Space::Shared, (i64(x.block.rank) << kRankShift) + low, high + kChunk - low);
    Memory &memory = x.block.shared;
    u8 *rows = x.machine().rows.get();
    if (memory.checkRead(x, access, places)) {
      origin =
          memory.originAt(offsets[memory.firstUnknown(places)], kChunk, Origin::Multiplied, x.op());
      gather(memory.unknown, places, rows);
      for (int byte = 0; byte < extent * kDepthBytes; ++byte)
        if (int row = isTransposed ? byte / 2 % extent : byte / kDepthBytes; rows[byte])
          unknownRows[row / 8] |= 1 << row % 8;
    }
    gather(memory.data, places, rows);
    widenElements(type, rows, extent * kDepthBytes, values);
  }

  float values[kMostExtent * kMostDepth]; ///< As [row][k]; if transposed, as [k][row].
  u8 unknownRows[kMostExtent / 8] = {};
  std::optional<Origin> origin;

private:
  static void findChunks(u64 descriptor, int extent, bool isTransposed, i64 *offsets) {
    auto field = [&](int shift) { return int(descriptor >> shift & 0x3FFF) * kChunk; };
    int start = field(0), leading = field(16), stride = field(32);
    int span = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0, pitch = span ? span : kChunk;
    if (!isTransposed) {
      for (int group = 0; group < extent / 8; ++group)
        for (int i = 0; i < 16; ++i)
          offsets[16 * group + i] =
              start + group * stride + i / 2 * pitch + i % 2 * (span ? kChunk : leading);
    } else {
      int across = span ? leading : stride, down = span ? stride : leading,
          shift = lowestBit(pitch);
      for (int k = 0, i = 0; k < 16; ++k)
        for (int along = 0; along < 2 * extent; along += kChunk)
          offsets[i++] = start + (along >> shift) * across + (along & (pitch - 1)) + k / 8 * down +
                         k % 8 * pitch;
    }
    for (int i = 0; i < 2 * extent; ++i)
      offsets[i] = swizzled(offsets[i], span);
  }
};

class WarpgroupProduct {
public:
  explicit WarpgroupProduct(Reader &operands)
      : n(int(operands.number())), d(readAccumulator(operands)),
        a{operands.numbers(), Type(operands.text()), 2}, b(int(operands.number())),
        bType(operands.text()), accumulates(int(operands.number())), sign(int(operands.number())),
        transposesA(operands.flag()), transposesB(operands.flag()), saturates(operands.flag()),
        depth(SharedOperand::kDepthBytes / bType.size) {}

  void operator()(Lanes &x) const {
    x.needWhole(kWarpgroup);
    x.byWarpgroup([&](const Lanes &group) { issue(group); });
    x.block.note(x.set, "wgmma", x.block.op->pc);
  }

private:
  static constexpr int kRows = 64;
  bool hasSharedA() const { return a.regs.size() == 1; }

  /// Gives A as [row][k], and a bit for each of its rows that has unknown bits.
  std::optional<Origin> readA(const Lanes &x, const Access &access, double *left,
                              u64 &unknownRows) const {
    if (hasSharedA()) {
      SharedOperand operand(x, access, a.regs[0], a.type, kRows, transposesA);
      if (transposesA)
        for (int i = 0; i < kRows * depth; ++i)
          left[i % kRows * depth + i / kRows] = operand.values[i];
      else
        std::copy_n(operand.values, kRows * depth, left);
      unknownRows = loadAs<u64>(operand.unknownRows);
      return operand.origin;
    }
    int cause = x.registers.firstUnknown(a.regs, x.set);
    for (int i = 0, first = x.set.first() / kWarp; i < 4; ++i) {
      float values[16 * kMostDepth];
      a.read(x.registers, first + i, values);
      std::copy_n(values, 16 * depth, left + 16 * i * depth);
      unknownRows |= cause < 0 ? 0 : u64(a.unknownRows(x.registers, first + i)) << 16 * i;
    }
    return cause < 0 ? std::optional<Origin>() : x.registers.origin(cause);
  }

  void issue(const Lanes &x) const {
    Registers &registers = x.registers;
    if (!x.block.warpgroups.isFenced(x))
      throw x.fault("unfenced_wgmma");
    Vector known = x.clocks().common(x);
    Access access =
        x.accessByUnit(kRead | kAsync, x.clocks().agents.warpgroup(x.firstAgent()), known);
    access.trustsCpAsync = true;
    SharedOperand right(x, access, b, bType, n, transposesB);
    double left[kRows * kMostDepth];
    u64 unknownRows = 0;
    std::optional<Origin> origin = readA(x, access, left, unknownRows);
    origin = right.origin ? right.origin : origin;
    for (int i = 0; sign < 0 && i < kRows * depth; ++i)
      left[i] = -left[i];

    const u32 *flags = x.known(accumulates, "a wgmma's flag to accumulate", 1);
    bool keeps = flags[x.set.first()];
    for (int warp : BitsOf{x.set.warps()})
      if (nonzeroLanes(flags + warp * kWarp) != -u32(keeps))
        throw x.fault("different_flags");
    if (int cause = keeps ? registers.firstUnknown(d.regs, x.set) : -1; cause >= 0 && !origin)
      origin = registers.origin(cause);

    Spoilage spoilage;
    Columns columns;
    for (int column = 0, firstWarp = x.set.first() / kWarp; column < n; column += 8) {
      if (transposesB)
        columns.setFromRows(right.values + column, depth, n);
      else
        columns.setFromColumns(right.values + column * depth, depth);
      for (int row = 0; row < kRows; row += 8) {
        int warp = firstWarp + row / 16, tile = column / 4 + row / 8 % 2;
        if (origin)
          spoilage.add(registers, keeps ? &d : nullptr, warp, tile, u8(unknownRows >> row),
                       right.unknownRows[column / 8]);
        addToTile(registers, warp, tile, left + row * depth, columns, keeps);
      }
    }
    for (int reg : d.regs)
      registers.markKnown(reg, x.set);
    spoilage.apply(registers, d, origin.value_or(Origin()));
    x.block.warpgroups.issue(x, tickOf(access.stamp), d.regs,
                             hasSharedA() ? std::vector<int>() : a.regs);
  }

  void addToTile(Registers &registers, int warp, int tile, const double *left,
                 const Columns &columns, bool keeps) const {
    if (d.type.format == Format::F32) {
      u32 *even = registers.low(d.regs[2 * tile]) + warp * kWarp,
          *odd = registers.low(d.regs[2 * tile + 1]) + warp * kWarp;
      if (!keeps) {
        std::fill_n(even, kWarp, 0);
        std::fill_n(odd, kWarp, 0);
      }
      return accumulate(left, columns, depth, even, odd);
    }
    Accumulator::Tile values = {};
    if (keeps)
      d.read(registers, warp, tile, values);
    accumulate(left, columns, depth, values[0], values[1]);
    d.write(registers, warp, tile, values, saturates);
  }

  int n;
  Accumulator d;
  Fragment a; ///< Four registers, or one descriptor.
  int b;
  Type bType;
  int accumulates, sign;
  bool transposesA, transposesB, saturates;
  int depth;
};

Run buildFenceProducts(Reader &) {
  return
      [](Lanes &x) { x.byWarpgroup([&](const Lanes &group) { x.block.warpgroups.fence(group); }); };
}

Run buildCommitProducts(Reader &) {
  return [](Lanes &x) {
    x.byWarpgroup([&](const Lanes &group) { x.block.warpgroups.commit(group); });
    x.block.note(x.set, "wgmma_commit", x.block.op->pc);
  };
}

Run buildAwaitProducts(Reader &operands) {
  return [newest = operands.number()](Lanes &x) {
    x.byWarpgroup([&](const Lanes &group) { x.block.warpgroups.wait(group, newest); });
    x.block.note(x.set, "wgmma_wait", x.block.op->pc);
  };
}

} // namespace

void addMatrices(Builders &builders) {
  builders.insert(
      {{"matrix_access", [](Reader &operands) -> Run { return MatrixAccess(operands); }},
       {"transpose_matrix", buildTransposeMatrix},
       {"warp_product", [](Reader &operands) -> Run { return WarpProduct(operands); }},
       {"warpgroup_product", [](Reader &operands) -> Run { return WarpgroupProduct(operands); }},
       {"fence_products", buildFenceProducts},
       {"commit_products", buildCommitProducts},
       {"await_products", buildAwaitProducts}});
}

} // namespace sim
