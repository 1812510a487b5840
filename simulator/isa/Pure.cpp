#include "isa/Pure.h"

#include "machine/Machine.h"

namespace sim {
namespace {

using Shadows = u64[kMostOperands][kWarp];

/// One warp's operands, apart from the registers.
struct Scratch {
  u32 in[kMostOperands][2][kWarp], out[kMostOperands][2][kWarp];
  Planes planes;

  explicit Scratch(const Planes &sources) : planes(sources) {
    planes.count = kWarp;
    for (int k = 0; k < kMostOperands; ++k) {
      planes.lowOut[k] = out[k][0];
      planes.highOut[k] = out[k][1];
    }
  }
  template <class ValueOf>
  void replaceSource(int k, ValueOf valueOf) {
    for (int lane = 0; lane < kWarp; ++lane)
      setLane<u64>(in[k][0], in[k][1], lane, valueOf(lane));
    planes.low[k] = in[k][0];
    planes.high[k] = in[k][1];
  }
  u64 result(const Form &form, int k, int lane) const {
    return form.results[k].size == 8 ? laneOf<u64>(out[k][0], out[k][1], lane) : out[k][0][lane];
  }
};

u64 allIf(u64 bits) { return bits ? ~u64(0) : 0; }

void spreadBitwise(const Form &form, const Planes &values, const Shadows in, u64 *out) {
  u64 ones[kWarp] = {}, zeros[kWarp] = {};
  u32 doubtful = 0;
  for (size_t k = 0; k < form.sources.size(); ++k)
    doubtful |= u32(std::any_of(in[k], in[k] + kWarp, [](u64 bits) { return bits; })) << k;
  for (u32 flips = 0; flips <= doubtful; ++flips) {
    if (flips & ~doubtful)
      continue;
    Scratch scratch(values);
    for (int k : BitsOf{flips})
      scratch.replaceSource(k, [&](int lane) {
        return laneOf<u64>(values.low[k], values.high[k], lane) ^ in[k][lane];
      });
    form.kernel(scratch.planes);
    for (int lane = 0; lane < kWarp; ++lane) {
      ones[lane] |= scratch.result(form, 0, lane);
      zeros[lane] |= ~scratch.result(form, 0, lane);
    }
  }
  for (int lane = 0; lane < kWarp; ++lane)
    out[lane] = ones[lane] & zeros[lane];
}

/// From the sources' values and unknown bits to the results' unknown bits.
void spread(const Form &form, const Planes &values, const Shadows in, Shadows out) {
  if (form.rule == Form::Bitwise)
    return spreadBitwise(form, values, in, out[0]);
  size_t count = form.sources.size(), moved = form.rule == Form::Moved ? form.dataSources : 0;
  Scratch scratch(values);
  for (size_t k = 0; k < moved; ++k)
    scratch.replaceSource(int(k), [&](int lane) { return in[k][lane]; });
  if (moved)
    form.kernel(scratch.planes);
  bool hasPairs =
      std::all_of(form.sources.begin(), form.sources.end(), [](auto &type) { return type.isPair; });
  u64 lowHalf = lowBits(4 * form.results[0].size),
      lowSourceHalf = lowBits(4 * form.sources[0].size);
  for (int lane = 0; lane < kWarp; ++lane) {
    u64 any = 0;
    for (size_t k = moved; k < count; ++k)
      any |= in[k][lane];
    for (size_t k = 0; k < form.results.size(); ++k)
      out[k][lane] = allIf(any) | (moved ? scratch.result(form, int(k), lane) : 0);
    if (form.rule == Form::Upward) {
      out[0][lane] = any | -any;
    } else if (form.rule == Form::Packed) {
      out[0][lane] = (allIf(in[0][lane]) & ~lowHalf) | (allIf(in[1][lane]) & lowHalf);
    } else if (form.rule == Form::Whole && hasPairs) {
      u64 low = allIf(any & lowSourceHalf), high = allIf(any & ~lowSourceHalf);
      out[0][lane] = form.results.size() == 2 ? low : (low & lowHalf) | (high & ~lowHalf);
      out[1][lane] = high;
    }
  }
}

class Pure {
public:
  Pure(const Program &program, std::shared_ptr<const Form> meaning, Reader &operands)
      : form(std::move(meaning)), sources(operands.numbers()), dests(operands.numbers()) {
    const std::string &undefined = operands.text();
    undefinedBy = undefined == "divided"   ? Origin::Divided
                  : undefined == "shifted" ? Origin::Shifted
                                           : Origin::Unset;
    isSimple = bool(form->kernel);
    if (!form->kernel)
      return;
    // Repeating the first operand spares the common case all loops of unknown length.
    for (size_t k = 0; k < kMostOperands; ++k) {
      inRegisters[k] = sources[k < sources.size() ? k : 0];
      in[k] = program.registers[inRegisters[k]];
      out[k] = program.registers[dests[k < dests.size() ? k : 0]];
      isSimple &= k >= dests.size() || !out[k].isWide() || form->results[k].size == 8;
    }
  }

  void operator()(Lanes &x) const {
    Registers &registers = x.registers;
    u32 warps = x.set.warps(), unknown = 0;
    for (int reg : inRegisters)
      unknown |= registers.unknownWarps(reg);
    if (!isSimple || unknown & warps || !x.set.isRange())
      return form->kernel ? runByWarps(x) : runModel(x);
    Planes planes = planesAt(registers, lowestBit(warps) * kWarp, countBits(warps) * kWarp);
    if (undefinedBy && x.block.launch.checksArithmetic && mayBeUndefined(planes))
      return runByWarps(x);
    form->kernel(planes);
    for (int reg : dests)
      registers.markKnown(reg, x.set);
  }

private:
  Planes planesAt(const Registers &registers, int first, int count) const {
    Planes p;
    for (int k = 0; k < kMostOperands; ++k) {
      p.low[k] = registers.plane(in[k].low) + first;
      p.high[k] = registers.plane(in[k].high) + first;
      p.lowOut[k] = registers.plane(out[k].low) + first;
      p.highOut[k] = registers.plane(out[k].highOut) + first;
    }
    p.count = count;
    return p;
  }

  bool mayBeUndefined(const Planes &p) const {
    u32 mask = u32(form->sources[1].mask()), least = ~0u, most = 0;
    for (int i = 0; i < p.count; ++i) {
      least = std::min(least, p.low[1][i] & mask);
      most = std::max(most, p.low[1][i]);
    }
    return undefinedBy == Origin::Divided ? !least : most >= u32(form->sources[0].elementBits());
  }

  /// The lanes in which the source language gives the result no meaning.
  u32 undefinedLanes(const Planes &p) const {
    u32 lanes = 0;
    u64 mask = form->sources[1].mask(), width = form->sources[0].elementBits();
    for (int lane = 0; lane < kWarp; ++lane) {
      u64 operand = laneOf<u64>(p.low[1], p.high[1], lane) & mask;
      lanes |= u32(undefinedBy == Origin::Divided ? operand == 0 : operand >= width) << lane;
    }
    return lanes;
  }

  [[gnu::noinline]] void runByWarps(const Lanes &x) const {
    Registers &registers = x.registers;
    for (int warp : BitsOf{x.set.warps()}) {
      u32 lanes = x.set.lanes(warp);
      int first = warp * kWarp;
      Threads set = Threads::inWarp(warp, lanes);
      Planes p = planesAt(registers, first, kWarp);
      Scratch scratch(p);
      form->kernel(scratch.planes);

      int cause = registers.firstUnknown(sources, set);
      u32 undefined =
          undefinedBy && x.block.launch.checksArithmetic ? undefinedLanes(p) & lanes : 0;
      Origin origin = cause >= 0 ? registers.origin(cause) : Origin{undefinedBy, x.op()};
      Shadows before, after;
      if (cause >= 0) {
        for (size_t k = 0; k < sources.size(); ++k)
          for (int lane = 0; lane < kWarp; ++lane)
            before[k][lane] = registers.shadow(sources[k], first + lane) & form->sources[k].mask();
        spread(*form, p, before, after);
      }

      for (size_t k = 0; k < dests.size(); ++k) {
        const Type &type = form->results[k];
        auto &[low, high] = scratch.out[k];
        blend(p.lowOut[k], low, lanes);
        if (out[k].isWide()) {
          for (int lane = 0; type.size < 8 && lane < kWarp; ++lane)
            setLane<u64>(low, high, lane, type.isPair ? low[lane] : type.extend(low[lane]));
          blend(p.highOut[k], high, lanes);
        }
        registers.markKnown(dests[k], set);
        for (int lane : BitsOf{cause >= 0 ? lanes : undefined})
          registers.spoil(dests[k], first + lane,
                          (undefined >> lane & 1 ? ~u64(0) : after[k][lane]) & type.mask(), origin);
      }
    }
  }

  static void blend(u32 *to, const u32 *from, u32 lanes) {
    for (u32 lane = 0; lane < kWarp; ++lane)
      to[lane] ^= (to[lane] ^ from[lane]) & -(lanes >> lane & 1);
  }

  /// Python gets the sources, and gives the results, as a row of 64-bit words for each.
  [[gnu::noinline]] void runModel(const Lanes &x) const {
    Registers &registers = x.registers;
    std::vector<u64> words;
    for (int reg : sources)
      x.set.forEach([&](int thread) { words.push_back(registers.get(reg, thread)); });
    Value given = x.machine().host.call(
        "model",
        list(x.op(), x.set.count(), Value::bytes(words.data(), words.size() * sizeof(u64))));
    int cause = registers.firstUnknown(sources, x.set);
    Origin origin = registers.origin(std::max(cause, 0));
    Threads spoiled;
    for (size_t k = 0; k < sources.size(); ++k)
      spoiled |= x.set.where([&](int thread) {
        return registers.shadow(sources[k], thread) & form->sources[k].mask();
      });
    const char *next = given.text.data();
    for (size_t k = 0; k < dests.size(); ++k) {
      x.put(dests[k], [&](int) { return loadAs<u64>(std::exchange(next, next + sizeof(u64))); });
      spoiled.forEach(
          [&](int thread) { registers.spoil(dests[k], thread, form->results[k].mask(), origin); });
    }
  }

  std::shared_ptr<const Form> form;
  std::vector<int> sources, dests;
  Origin::Kind undefinedBy;
  bool isSimple;
  int inRegisters[kMostOperands] = {};
  RegisterPlanes in[kMostOperands] = {}, out[kMostOperands] = {};
};

} // namespace

Run buildPure(const Program &program, std::shared_ptr<const Form> form, Reader &operands) {
  return Pure(program, std::move(form), operands);
}

} // namespace sim
