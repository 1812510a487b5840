// Integer arithmetic, logic, shifts, bit fields and byte permutations.
#include "isa/Forms.h"

#include <limits>

namespace sim {
namespace {

i64 clamp32(i64 value) { return std::clamp<i64>(value, INT32_MIN, INT32_MAX); }

u64 highHalf(const Type &type, i64 a, i64 b) {
  if (type.size < 8)
    return a * b >> 8 * type.size;
  return type.isSigned ? u64(__int128(a) * b >> 64)
                       : u64(static_cast<unsigned __int128>(u64(a)) * u64(b) >> 64);
}

bool isLess(const Type &type, i64 a, i64 b) { return type.isSigned ? a < b : u64(a) < u64(b); }

/// add.cc, addc and their kin. The carry flag is the last source, and the second result.
Kernel withCarry(const Form &form) {
  Type type = form.sources[0];
  bool multiplies = form.has("lo") || form.has("hi"), isHigh = form.has("hi"),
       subtracts = form.has("sub");
  return mapSlowly(form, [=](const i64 *in, u64 *out) {
    u64 mask = type.mask(), carry = in[2 + multiplies] != 0, b = in[1 + multiplies] & mask;
    u64 a = (!multiplies ? in[0] : isHigh ? highHalf(type, in[0], in[1]) : in[0] * in[1]) & mask;
    out[0] = subtracts ? a - b - carry : a + b + carry;
    out[1] = subtracts ? a < b || a - b < carry : ((a + b) & mask) < a || (out[0] & mask) < carry;
  });
}

Kernel productKernel(const Form &form) {
  Type type = form.sources[0];
  bool adds = form.name == "mad", saturates = form.has("sat");
  if (form.has("lo"))
    return byWidth(type, [&](auto zero) {
      using T = decltype(zero);
      return adds ? map<T, T, T, T>([](T a, T b, T c) { return a * b + c; })
                  : map<T, T, T>([](T a, T b) { return a * b; });
    });
  if (type.size == 4 && !saturates && (form.has("wide") || !adds)) {
    auto make = [&](auto narrow, auto wide) {
      using T = decltype(narrow);
      using W = decltype(wide);
      if (form.has("hi"))
        return map<T, T, T>([](T a, T b) { return W(a) * b >> 32; });
      return adds ? map<W, T, T, W>([](T a, T b, W c) { return W(a) * b + c; })
                  : map<W, T, T>([](T a, T b) { return W(a) * b; });
    };
    return type.isSigned ? make(i32(), i64()) : make(u32(), u64());
  }
  return mapElements(form, [=, isHigh = form.has("hi")](i64 a, i64 b, i64 c, i64) {
    i64 total = (isHigh ? i64(highHalf(type, a, b)) : a * b) + c;
    return saturates ? clamp32(total) : total;
  });
}

Kernel arithmeticKernel(const Form &form) {
  const std::string &name = form.name;
  Type type = form.sources[0];
  if (name == "carry")
    return withCarry(form);
  if (name == "add" || name == "sub") {
    i64 sign = name == "add" ? 1 : -1;
    if (type.isPair || form.has("sat"))
      return mapElements(form, [=](i64 a, i64 b, i64, i64) { return clamp32(a + sign * b); });
    return byWidth(type, [&](auto zero) {
      using T = decltype(zero);
      return sign > 0 ? map<T, T, T>(std::plus<T>()) : map<T, T, T>(std::minus<T>());
    });
  }
  if (name == "mul" || name == "mad")
    return productKernel(form);
  if (name == "mul24")
    return mapElements(form, [=, shift = form.has("hi") ? 16 : 0](i64 a, i64 b, i64 c, i64) {
      return ((type.extend(a << 8) >> 8) * (type.extend(b << 8) >> 8) >> shift) + c;
    });
  if (name == "div" || name == "rem")
    return byInteger(type, [&](auto zero) {
      using T = decltype(zero);
      return map<T, T, T>([wantsRest = name == "rem"](T a, T b) -> T {
        // PTX leaves a division by zero open; the H100 sets every bit.
        if (b == 0)
          return T(-1);
        if (std::is_signed_v<T> && b == T(-1))
          return wantsRest ? 0 : T(-a);
        return wantsRest ? a % b : a / b;
      });
    });
  if (name == "neg")
    return byWidth(type,
                   [](auto zero) { return map<decltype(zero), decltype(zero)>(std::negate<>()); });
  if (name == "abs")
    return mapElements(form, [](i64 a, i64, i64, i64) { return a < 0 ? -a : a; });
  if (name == "min" || name == "max") {
    bool isMax = name == "max";
    if (type.isPair || form.has("relu"))
      return mapElements(form,
                         [=, hasFloor = form.has("relu") && type.isSigned](i64 a, i64 b, i64, i64) {
                           i64 chosen = isLess(type, a, b) == isMax ? b : a;
                           return hasFloor ? std::max<i64>(chosen, 0) : chosen;
                         });
    return byInteger(type, [&](auto zero) {
      using T = decltype(zero);
      return map<T, T, T>([isMax](T a, T b) { return (a < b) == isMax ? b : a; });
    });
  }
  if (name == "sad")
    return mapElements(
        form, [=](i64 a, i64 b, i64 c, i64) { return c + (isLess(type, a, b) ? b - a : a - b); });
  if (name == "dot") {
    Type left(form.words[0]), right(form.words[1]);
    return mapElements(form, [=, first = form.has("hi") ? 2 : 0](i64 a, i64 b, i64 c, i64) {
      for (int i = 0; i < 4 / left.size; ++i)
        c += left.extend(a >> i * left.elementBits()) * right.extend(b >> 8 * (first + i));
      return c;
    });
  }
  return {};
}

Kernel logicKernel(const Form &form) {
  const std::string &name = form.name;
  Type type = form.sources[0];
  if (name == "and" || name == "or" || name == "xor" || name == "not")
    return byWidth(type, [&](auto zero) {
      using T = decltype(zero);
      if (name == "not")
        return map<T, T>([all = T(type.mask())](T a) { return a ^ all; });
      return name == "and"  ? map<T, T, T>(std::bit_and<T>())
             : name == "or" ? map<T, T, T>(std::bit_or<T>())
                            : map<T, T, T>(std::bit_xor<T>());
    });
  if (name == "cnot")
    return mapElements(form, [](i64 a, i64, i64, i64) { return !a; });
  if (name == "lop3")
    return map<u32, u32, u32, u32, u32>([](u32 a, u32 b, u32 c, u32 table) {
      u32 result = 0;
#pragma GCC unroll 8
      for (int row = 0; row < 8; ++row)
        result |=
            -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
      return result;
    });
  if (name == "shl")
    return byWidth(type, [](auto zero) {
      using T = decltype(zero);
      return map<T, T, u32>(
          [](T a, u32 n) { return a << T(n % (8 * sizeof a)) & -T(n < 8 * sizeof a); });
    });
  if (name == "shr")
    return byInteger(type, [](auto zero) {
      using T = decltype(zero);
      using Wide = decltype(+zero);
      return map<T, T, u32>([](T a, u32 n) {
        constexpr u32 last = 8 * sizeof(Wide) - 1;
        return Wide(a) >> Wide(std::min(n, last)) & -Wide(std::is_signed_v<T> || n <= last);
      });
    });
  if (name == "shf")
    return map<u32, u32, u32, u32>(
        [isLeft = form.has("l"), clamps = form.has("clamp")](u32 low, u32 high, u32 n) {
          u64 both = u64(high) << 32 | low, by = clamps ? std::min(n, 32u) : n & 31;
          return both >> (isLeft ? 32 - by : by);
        });
  return {};
}

u32 permute(u32 a, u32 b, u32 selector) {
  u32 result = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    u32 nibble = selector >> 4 * i, fromB = -(nibble >> 2 & 1), signOnly = -(nibble >> 3 & 1);
    u32 byte = ((b & fromB) | (a & ~fromB)) >> 8 * (nibble & 3);
    result |= (((byte & ~signOnly) | (-(byte >> 7 & 1) & signOnly)) & 0xFF) << 8 * i;
  }
  return result;
}

Kernel fieldKernel(const Form &form) {
  const std::string &name = form.name;
  Type type = form.sources[0];
  int width = 8 * type.size;
  bool wraps = form.has("wrap");
  if (name == "popc")
    return mapElements(form, [](i64 a, i64, i64, i64) { return countBits(a); });
  if (name == "clz")
    return mapElements(form, [=](i64 a, i64, i64, i64) { return width - bitLength(a); });
  if (name == "bfind")
    return mapElements(form, [=, asShift = form.has("shiftamt")](i64 a, i64, i64, i64) {
      int length = bitLength(type.isSigned && a < 0 ? ~a : a);
      return !length ? -1 : asShift ? width - length : length - 1;
    });
  if (name == "brev")
    return mapElements(form, [=](i64 a, i64, i64, i64) {
      u64 reversed = 0;
      for (int i = 0; i < width; ++i)
        reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
  if (name == "bfe" && width == 32)
    return map<u32, u32, u32, u32>([sign = -u32(type.isSigned)](u32 a, u32 start, u32 length) {
      start &= 0xFF;
      length &= 0xFF;
      u32 top = std::min(start + length - 1, 31u),
          fill = -(a >> top & 1) & sign & -u32(length != 0);
      u32 kept = std::min(length, 32 - std::min(start, 32u)),
          mask = ~(~0u << (kept & 31)) | -u32(kept == 32);
      return (a >> (start & 31) & mask) | (fill & ~mask);
    });
  if (name == "bfe")
    return mapElements(form, [=](i64 a, i64 start, i64 length, i64) {
      bool isNegative = type.isSigned && length && a >> std::min<i64>(start + length - 1, 63) & 1;
      u64 mask = lowBits(std::min(length, 64 - std::min<i64>(start, 64)));
      return (u64(a) >> (start & 63) & mask) | (isNegative ? ~mask : 0);
    });
  if (name == "bfi")
    return mapElements(
        form, [limit = width == 32 ? 0xFF : ~0u](i64 field, i64 base, i64 start, i64 length) {
          if ((start &= limit) >= 64)
            return u64(base);
          u64 mask = lowBits(length & limit) << start;
          return (base & ~mask) | (u64(field) << start & mask);
        });
  if (name == "bmsk")
    return mapElements(form, [=](i64 start, i64 length, i64, i64) {
      return wraps ? lowBits(length & 31) << (start & 31)
                   : lowBits(length) << std::min<i64>(start, 32);
    });
  if (name == "szext")
    return mapElements(form, [=](i64 a, i64 length, i64, i64) {
      i64 spare = 32 - (wraps ? length & 31 : std::min<i64>(length, 32));
      return type.extend(u64(a) << spare) >> spare;
    });
  if (name == "prmt" && !form.number)
    return map<u32, u32, u32, u32>(
        [](u32 a, u32 b, u32 selector) { return permute(a, b, selector); });
  // The number holds the four selectors of a named mode.
  if (name == "prmt")
    return mapElements(form, [all = form.number](i64 a, i64 b, i64 which, i64) {
      return permute(u32(a), u32(b), u32(all >> 16 * (which & 3)));
    });
  if (name == "offset")
    return map<u64, u64>([by = u64(form.number)](u64 a) { return a + by; });
  if (name == "mapa")
    return mapElements(
        form, [](i64 a, i64 rank, i64, i64) { return (a & ~(i64(0xFF) << 24)) | u32(rank << 24); });
  if (name == "getctarank")
    return mapElements(form, [](i64 a, i64, i64, i64) { return a >> 24 & 0xFF; });
  return {};
}

} // namespace

Kernel integerKernel(const Form &form) {
  for (auto find : {arithmeticKernel, logicKernel, fieldKernel})
    if (Kernel kernel = find(form))
      return kernel;
  return {};
}

} // namespace sim
