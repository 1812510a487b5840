#include "isa/Rows.h"

namespace sim {
namespace {

/// Calls `run` with a value of the integer type that an element is extended from.
template <class Run>
void withElement(const Type &type, Run run) {
  if (type.size == 4)
    return run(u32());
  if (type.size == 8)
    return run(u64());
  if (type.size == 2)
    return type.isSigned ? run(i16()) : run(u16());
  type.isSigned ? run(i8()) : run(u8());
}

/// Whole warps with up to four words each, for which there are loops that vectorise.
bool isCommon(const RowOperand &operand, const Lanes &x) {
  auto isWide = [&](int reg) { return x.registers.isWide(reg); };
  return operand.type.size == 4 && !operand.regs.empty() && operand.regs.size() <= 4 &&
         x.set.isRange() && std::none_of(operand.regs.begin(), operand.regs.end(), isWide);
}

template <class Run>
void withCount(size_t count, Run run) {
  if (count == 4)
    return run(std::integral_constant<size_t, 4>());
  count == 2 ? run(std::integral_constant<size_t, 2>()) : run(std::integral_constant<size_t, 1>());
}

u64 loadElement(const u8 *from, int size) {
  u64 bits = 0;
  std::memcpy(&bits, from, size);
  return bits;
}

} // namespace

RowOperand::RowOperand(const Value &description) {
  Reader reader(description);
  type = Type(reader.text());
  regs = reader.numbers();
}

void RowOperand::deliver(const Lanes &x, const ThreadList &threads, const u8 *rows) const {
  if (isCommon(*this, x)) {
    for (size_t k = 0; k < regs.size(); ++k) {
      u32 *__restrict to = x.registers.low(regs[k]) + threads.ids[0];
      withCount(regs.size(), [&, count = threads.count & -kWarp](auto words) {
        for (int i = 0; i < count; ++i)
          to[i] = loadAs<u32>(rows + 4 * (i * words + k));
      });
      x.registers.markKnown(regs[k], x.set);
    }
    return;
  }
  const int stride = size(), count = threads.count;
  const u16 *ids = threads.ids;
  for (int reg : regs) {
    u32 *low = x.registers.low(reg), *high = x.registers.highOut(reg);
    withElement(type, [&](auto zero) {
      using T = decltype(zero);
      for (int i = 0; i < count; ++i)
        low[ids[i]] = u32(loadAs<T>(rows + i * stride));
    });
    if (type.size == 8)
      for (int i = 0; i < count; ++i)
        high[ids[i]] = loadAs<u32>(rows + i * stride + 4);
    else if (x.registers.isWide(reg))
      for (int i = 0; i < count; ++i)
        high[ids[i]] = type.isSigned ? i32(low[ids[i]]) >> 31 : 0;
    x.registers.markKnown(reg, x.set);
    rows += type.size;
  }
}

void RowOperand::spoil(const Lanes &x, const ThreadList &threads, const u8 *unknownRows,
                       const Origin &origin) const {
  for (int i = 0; i < threads.count; ++i)
    for (int reg : regs) {
      u64 bits = loadElement(unknownRows, type.size);
      x.registers.spoil(reg, threads.ids[i], type.isSigned ? type.extend(bits) : bits, origin);
      unknownRows += type.size;
    }
}

void RowOperand::collect(const Lanes &x, const ThreadList &threads, u8 *rows) const {
  if (isCommon(*this, x))
    return withCount(regs.size(), [&, count = threads.count & -kWarp](auto words) {
      const u32 *from[words];
      for (size_t k = 0; k < words; ++k)
        from[k] = x.registers.low(regs[k]) + threads.ids[0];
      u8 *__restrict to = rows;
      for (int i = 0, end = count; i < end; ++i)
        for (size_t k = 0; k < words; ++k)
          storeAs(to + 4 * (i * words + k), from[k][i]);
    });
  const int stride = size(), count = threads.count;
  const u16 *ids = threads.ids;
  for (int reg : regs) {
    const u32 *low = x.registers.low(reg), *high = x.registers.high(reg);
    withElement(type, [=](auto zero) {
      using T = decltype(zero);
      for (int i = 0; i < count; ++i)
        storeAs(rows + i * stride,
                T(sizeof(T) == 8 ? u64(high[ids[i]]) << 32 | low[ids[i]] : low[ids[i]]));
    });
    rows += type.size;
  }
}

std::optional<Origin> RowOperand::collectUnknown(const Lanes &x, const ThreadList &threads,
                                                 u8 *unknownRows) const {
  int cause = x.registers.firstUnknown(regs, x.set);
  if (cause < 0)
    return {};
  for (int i = 0; i < threads.count; ++i)
    for (int reg : regs) {
      u64 bits = x.registers.shadow(reg, threads.ids[i]);
      std::memcpy(std::exchange(unknownRows, unknownRows + type.size), &bits, type.size);
    }
  return x.registers.origin(cause);
}

void RowOperand::requireKnown(const Lanes &x) const {
  for (int reg : regs)
    x.require(reg, "an output", 8 * type.size);
}

Reduction::Reduction(const std::string &name, const Type &type) : type(type) {
  const char *names[] = {"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"};
  kind = Kind(std::find(std::begin(names), std::end(names), name) - names);
}

u64 Reduction::combine(u64 old, u64 b, u64 c, bool flushes) const {
  if (Format format = type.format; type.isFloat()) {
    double x = decode(old, format), y = decode(b, format);
    if (kind != Add)
      return encode(extremum(kind == Max, x, y), format);
    if (format == Format::F64)
      return bitCast<u64>(x + y);
    auto flushed = [&](double value) {
      return flushes && format == Format::F32 ? flush(value, format) : value;
    };
    return encode(flushed(narrow(oddSum(flushed(x), flushed(y)), format)), format);
  }
  bool isLess = type.isSigned ? type.extend(old) < type.extend(b) : old < b;
  switch (kind) {
  case Add:
    return old + b;
  case Min:
    return isLess ? old : b;
  case Max:
    return isLess ? b : old;
  case And:
    return old & b;
  case Or:
    return old | b;
  case Xor:
    return old ^ b;
  case Inc:
    return isLess ? old + 1 : 0;
  case Dec:
    return old && (isLess || old == b) ? old - 1 : b;
  case Exch:
    return b;
  default:
    return old == b ? c : old;
  }
}

void Reduction::update(const Lanes &x, const Access &access, Memory &memory, Places places,
                       bool flushes, const u8 *b, const u8 *c, u8 *oldRows) const {
  Machine &machine = x.machine();
  if (memory.checkRead(x, access, places))
    x.cluster().suspect(x.fault("atomic_on_unwritten",
                                list(memory.place(places.offsets[memory.firstUnknown(places)]))));
  if (memory.undo)
    memory.undo->save(places);
  std::vector<int> order(places.count);
  for (int i = 0; i < places.count; ++i) {
    order[i] = i;
    std::swap(order[i], order[i - machine.choose(i + 1)]);
  }
  int step = type.elementBits() / 8;
  bool hasChanged = false, isSingleSum = kind == Add && type.format == Format::F32;
  FloatMode mode(Rounding::Nearest, isSingleSum && flushes);
  for (int i : order) {
    u8 *place = memory.data + places.offsets[i];
    int row = i * places.size;
    if (oldRows)
      std::memcpy(oldRows + row, place, places.size);
    for (int at = 0; at < places.size; at += step)
      if (isSingleSum) {
        u32 sum = canonical(loadAs<float>(place + at) + loadAs<float>(b + row + at));
        hasChanged |= sum != loadAs<u32>(place + at);
        storeAs(place + at, sum);
      } else {
        u64 old = loadElement(place + at, step);
        u64 result = combine(old, loadElement(b + row + at, step),
                             c ? loadElement(c + row + at, step) : 0, flushes);
        hasChanged |= ((result ^ old) & lowBits(8 * step)) != 0;
        std::memcpy(place + at, &result, step);
      }
  }
  machine.progress += hasChanged;
}

void notePoll(const Part &part, const u8 *rows, int elementSize) {
  u64 outcome =
      hashBytes(hashBytes(0, part.offsets, part.count * sizeof(i64)), rows, part.count * part.size);
  auto describe = [&] {
    // One more than is shown tells that there are more.
    constexpr size_t most = 9;
    std::map<i64, int> seen;
    Value places = list();
    for (int i = 0; i < part.count && seen.size() < most; ++i)
      if (seen.try_emplace(part.offsets[i]).second)
        places.add(list(part.memory.place(part.offsets[i]),
                        loadElement(rows + i * part.size, elementSize)));
    return list("memory", places);
  };
  part.x.block.polled(part.x, outcome, std::ref(describe), part.memory.space == Space::Global);
}

} // namespace sim
