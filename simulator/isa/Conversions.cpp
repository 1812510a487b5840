// Moves, conversions, comparisons and selections.
#include "isa/Forms.h"

namespace sim {
namespace {

Kernel moveKernel(const Form &form) {
  Type from = form.sources[0], to = form.results[0];
  size_t parts = std::max(form.sources.size(), form.results.size());
  if (parts == 1)
    return byWidth(to, [](auto zero) {
      return map<decltype(zero), decltype(zero)>([](auto a) { return a; });
    });
  if (parts == 2 && to.size == 8)
    return map<u64, u32, u32>([](u32 low, u32 high) { return u64(high) << 32 | low; });
  if (parts == 2 && to.size == 4 && from.size == 2)
    return map<u32, u32, u32>([](u32 low, u32 high) { return high << 16 | (low & 0xFFFF); });
  if (form.results.size() == 2 && from.size >= 4)
    return [isWide = from.size == 8](const Planes &given) {
      const Planes p = given;
#pragma GCC ivdep
      for (int i = 0; i < (p.count & -kWarp); ++i) {
        u32 low = p.low[0][i], high = p.high[0][i];
        p.lowOut[0][i] = isWide ? low : low & 0xFFFF;
        p.lowOut[1][i] = isWide ? high : low >> 16;
      }
    };
  return mapSlowly(form, [=](const i64 *in, u64 *out) {
    for (size_t i = 0; i < parts; ++i)
      if (to.size > from.size)
        out[0] |= u64(in[i]) << 8 * from.size * i;
      else
        out[i] = u64(in[0]) >> 8 * to.size * i;
  });
}

Kernel integerToInteger(const Form &form) {
  Type from = form.sources[0], to = form.results[0];
  if (form.has("sat"))
    return mapElements(form, [=](i64 a, i64, i64, i64) {
      auto high = __int128(to.mask() >> to.isSigned);
      return u64(std::clamp<__int128>(from.isSigned ? __int128(a) : __int128(u64(a)),
                                      to.isSigned ? ~high : 0, high));
    });
  // Extends the low bits of a word as a type asks.
  auto extender = [](const Type &type) {
    u32 mask = u32(type.mask()), sign = type.isSigned && type.size < 4 ? mask / 2 + 1 : 0;
    return [=](u32 word) { return ((word & mask) ^ sign) - sign; };
  };
  if (to.size < 8)
    return map<u32, u32>([in = extender(from), out = extender(to)](u32 a) { return out(in(a)); });
  if (from.size == 8)
    return map<u64, u64>([](u64 a) { return a; });
  return map<u64, u32>([in = extender(from), sign = -u32(from.isSigned)](u32 a) {
    return u64(u32(i32(in(a)) >> 31) & sign) << 32 | in(a);
  });
}

Kernel integerToFloat(const Form &form) {
  Type from = form.sources[0];
  Format format = form.results[0].format;
  Rounding mode = form.rounding();
  bool saturates = form.has("sat");
  if (format == Format::F32 && from.size == 4 && from.isSigned && !saturates)
    return inMode(mode, false, map<float, i32>([](i32 a) { return float(a); }));
  Kernel kernel = mapElements(form, [=](i64 a, i64, i64, i64) {
    u64 top = a & ~lowBits(32);
    double high = from.isSigned ? double(i64(top)) : double(top >> 32) * 0x1p32,
           low = double(a & 0xFFFFFFFF);
    double result =
        format == Format::F64 ? (a ? high + low : 0) : narrow(oddSum(high, low), format, mode);
    return encode(saturates ? saturate(result) : result, format);
  });
  return format == Format::F64 ? inMode(mode, false, kernel) : kernel;
}

Kernel floatToInteger(const Form &form) {
  Type from = form.sources[0], to = form.results[0];
  u64 most = to.mask() >> to.isSigned;
  // NaN gives 0, except where either type has 64 bits: then only the top bit is set.
  u64 forNan = from.size == 8 || to.size == 8 ? to.mask() / 2 + 1 : 0;
  return mapElements(form, [=, mode = form.rounding(), flushes = form.has("ftz")](i64 bits, i64,
                                                                                  i64, i64) {
    double value = decode(bits, from.format);
    value = toInteger(flushes ? flush(value, from.format) : value, mode);
    if (value != value)
      return forNan;
    if (value >= double(most))
      return most;
    return to.isSigned ? u64(i64(std::max(value, double(i64(~most))))) : u64(std::max(value, 0.0));
  });
}

u32 toBrainFloat(float value) {
  u32 bits = bitCast<u32>(value), isNan = -u32(value != value);
  return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & ~isNan) | (0x7FFF & isNan);
}

/// Eight floats as halves, one in each word.
__m256i toHalves(const u32 *words) {
  __m256 values = _mm256_loadu_ps(reinterpret_cast<const float *>(words));
  __m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(0x7FFFFFFF));
  values = _mm256_blendv_ps(values, nan, _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  return _mm256_cvtepu16_epi32(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

/// The conversions between f32 and 16 bits that have no modifier but .rn.
Kernel commonConversion(const Type &from, const Type &to) {
  if (from.format == Format::BF16 && to.format == Format::F32)
    return map<u32, u32>([](u32 a) { return a << 16; });
  if (from.format == Format::F32 && to.format == Format::BF16)
    return to.isPair ? map<u32, float, float>(
                           [](float a, float b) { return toBrainFloat(a) << 16 | toBrainFloat(b); })
                     : map<u32, float>([](float a) { return toBrainFloat(a); });
  if (from.format == Format::F32 && to.format == Format::F16)
    return [isPair = to.isPair](const Planes &p) {
      for (int i = 0; i < p.count; i += 8) {
        __m256i result = toHalves(p.low[0] + i);
        if (isPair)
          result = _mm256_or_si256(_mm256_slli_epi32(result, 16), toHalves(p.low[1] + i));
        _mm256_storeu_si256(reinterpret_cast<__m256i *>(p.lowOut[0] + i), result);
      }
    };
  if (from.format == Format::F16 && to.format == Format::F32)
    return [](const Planes &p) {
      for (int i = 0; i < p.count; i += 8) {
        __m256i words = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(p.low[0] + i));
        words = _mm256_and_si256(words, _mm256_set1_epi32(0xFFFF));
        __m256 values = _mm256_cvtph_ps(
            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
        __m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(0x7FFFFFFF));
        _mm256_storeu_ps(
            reinterpret_cast<float *>(p.lowOut[0] + i),
            _mm256_blendv_ps(values, nan, _mm256_cmp_ps(values, values, _CMP_UNORD_Q)));
      }
    };
  return {};
}

Kernel floatToFloat(const Form &form) {
  Type from = form.sources[0], to = form.results[0];
  Rounding mode = form.rounding();
  bool flushes = form.has("ftz"), isFinite = form.has("satfinite"), saturates = form.has("sat");
  bool hasFloor = form.has("relu"),
       toWhole = form.has("rni") || form.has("rzi") || form.has("rmi") || form.has("rpi");
  bool isPlain = !flushes && !hasFloor && !toWhole && mode == Rounding::Nearest;
  // The GPU does this in integers, so a NaN loses the low bits of its payload.
  if (form.has("rna"))
    return map<u32, u32>([isFinite](u32 a) {
      auto isNumber = [](u32 bits) { return (bits & 0x7F800000) != 0x7F800000; };
      u32 bits = (a + (isNumber(a) ? 0x1000 : 0)) & 0xFFFFE000;
      return isFinite && !isNumber(bits) ? bits - 0x2000 : bits;
    });
  if (isPlain && !saturates && from.format == to.format && from.isPair == to.isPair)
    return moveKernel(form);
  if (isPlain && saturates && from.format == Format::F32 && to.format == Format::F32)
    return map<float, float>([](float a) { return saturate(a); });
  if (Kernel kernel = isPlain && !saturates && !isFinite ? commonConversion(from, to) : Kernel())
    return kernel;

  auto one = [=](i64 bits, i64 = 0, i64 = 0, i64 = 0) {
    double value = decode(bits, from.format);
    if (flushes && from.format == Format::F32 && to.format != Format::F16)
      value = flush(value, from.format);
    if (isFinite)
      value = std::clamp(value, -largest(to.format), largest(to.format));
    value = toWhole ? narrow(toInteger(value, mode), to.format)
                    : narrow(value, to.format, mode, flushes && to.format == Format::F32);
    value = saturates ? saturate(value) : hasFloor && value <= 0 ? 0 : value;
    if (value != value && from.format == Format::F64 && to.format == Format::F32)
      return u64(bitCast<u32>(float(value)));
    return encode(value, to.format);
  };
  if (to.isPair && !from.isPair)
    return mapElements(form, [=](i64 high, i64 low, i64, i64) {
      return one(high) << to.elementBits() | one(low);
    });
  return mapElements(form, one);
}

/// The number has a bit for each outcome that passes: less, equal, greater and unordered.
template <class T>
u32 compare(T a, T b, u32 passing) {
  u32 isLess = -u32(a < b), isEqual = -u32(a == b), isGreater = -u32(a > b);
  return ((isLess & passing) | (isEqual & passing >> 1) | (isGreater & passing >> 2) |
          (~(isLess | isEqual | isGreater) & passing >> 3)) &
         1;
}

Kernel comparisonKernel(const Form &form) {
  Type type = form.sources[0], to = form.results[0];
  auto passing = u32(form.number);
  bool flushes = form.has("ftz"),
       isPlain = form.name == "setp" && form.results.size() == 1 && form.sources.size() == 2;
  auto make = [&](auto zero) {
    using T = decltype(zero);
    return map<u32, T, T>([passing](T a, T b) { return compare(a, b, passing); });
  };
  if (isPlain && !type.isFloat())
    return byInteger(type, make);
  if (isPlain && type.format == Format::F32 && !flushes)
    return make(float());

  auto test = [=](i64 a, i64 b) {
    if (!type.isFloat())
      return type.isSigned ? compare(a, b, passing) : compare(u64(a), u64(b), passing);
    double x = decode(a, type.format), y = decode(b, type.format);
    return flushes ? compare(flush(x, type.format), flush(y, type.format), passing)
                   : compare(x, y, passing);
  };
  // Bit 2 * outcome + flag of the table gives the result.
  int table = form.has("and") ? 8 : form.has("or") ? 14 : form.has("xor") ? 6 : 12;
  bool isSet = form.name == "set";
  u64 truth = to.isFloat() ? encode(1, to.format) : lowBits(to.elementBits());
  return mapSlowly(form, [=](const i64 *in, u64 *out) {
    u32 first = test(in[0], in[1]), second = type.isPair ? test(in[0] >> 16, in[1] >> 16) : !first;
    out[0] = table >> (2 * first + !!in[2]) & 1;
    out[1] = table >> (2 * second + !!in[2]) & 1;
    if (isSet)
      out[0] = out[0] * truth | (to.isPair ? out[1] * truth << 16 : 0);
  });
}

} // namespace

Kernel conversionKernel(const Form &form) {
  const std::string &name = form.name;
  Type from = form.sources[0], to = form.results[0];
  if (name == "mov")
    return moveKernel(form);
  if (name == "cvt" && from.isFloat())
    return to.isFloat() ? floatToFloat(form) : floatToInteger(form);
  if (name == "cvt")
    return to.isFloat() ? integerToFloat(form) : integerToInteger(form);
  if (name == "cvt.pack")
    return mapElements(
        form, [width = form.number, isSigned = form.has("s")](i64 a, i64 b, i64 rest, i64) {
          i64 low = isSigned ? -(1 << (width - 1)) : 0;
          auto field = [&](i64 value) {
            return std::clamp(value, low, low + i64(lowBits(width))) & lowBits(width);
          };
          return (u64(rest) << width | field(a)) << width | field(b);
        });
  if (name == "setp" || name == "set")
    return comparisonKernel(form);
  if (name == "selp")
    return byWidth(to, [](auto zero) {
      using T = decltype(zero);
      return map<T, T, T, u32>([](T a, T b, u32 flag) { return b ^ ((a ^ b) & -T(flag != 0)); });
    });
  if (name == "slct")
    return mapElements(
        form, [tested = form.sources[2], flushes = form.has("ftz")](i64 a, i64 b, i64 c, i64) {
          double value = tested.isFloat() ? decode(c, Format::F32) : double(c);
          return (flushes ? flush(value, Format::F32) : value) >= 0 ? a : b;
        });
  return {};
}

} // namespace sim
