#include "base/Numbers.h"

#include <immintrin.h>
#include <limits>

namespace sim {
namespace {

struct Shape {
  int fractionBits, leastExponent, bits;
  double largest;
};

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Shape kShapes[] = {{},
                             {52, -1022, 64, std::numeric_limits<double>::max()},
                             {23, -126, 32, 0x1.fffffep127},
                             {10, -126, 32, 0x1.ffcp127},
                             {10, -14, 16, 65504},
                             {7, -126, 16, 0x1.fep127},
                             {3, -6, 8, 448},
                             {2, -14, 8, 57344}};

double powerOfTwo(int exponent) { return bitCast<double>(u64(exponent + 1023) << 52); }
int exponentOf(double value) { return int(bitCast<u64>(value) >> 52 & 0x7FF) - 1023; }

} // namespace

Type::Type(std::string name) {
  if ((isPair = name.size() > 2 && name.compare(name.size() - 2, 2, "x2") == 0))
    name.resize(name.size() - 2);
  const char *formats[] = {"", "f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2"};
  for (int i = 1; i < 8; ++i)
    if (name == formats[i])
      format = Format(i);
  isPredicate = name == "pred";
  isSigned = name[0] == 's';
  size = isFloat() ? kShapes[int(format)].bits / 8 : isPredicate ? 1 : std::atoi(&name[1]) / 8;
  size *= isPair ? 2 : 1;
}

double largest(Format format) { return kShapes[int(format)].largest; }

double decode(u64 bits, Format format) {
  switch (format) {
  case Format::F64:
    return bitCast<double>(bits);
  case Format::F16:
    return _cvtsh_ss(u16(bits));
  case Format::BF16:
    return bitCast<float>(u32(bits << 16));
  case Format::E5M2:
    return _cvtsh_ss(u16(bits << 8));
  case Format::E4M3:
    // The same bits in a half are 256 times too small.
    if ((bits & 0x7F) == 0x7F)
      return std::numeric_limits<double>::quiet_NaN();
    return 256.0 * _cvtsh_ss(u16((bits & 0x80) << 8 | (bits & 0x7F) << 7));
  default:
    return bitCast<float>(u32(bits));
  }
}

u64 encode(double value, Format format) {
  if (format == Format::F64)
    return bitCast<u64>(value);
  if (value != value || (format == Format::E4M3 && std::abs(value) > largest(format)))
    return format == Format::TF32 ? 0x7FFFE000 : lowBits(kShapes[int(format)].bits - 1);
  auto single = float(std::abs(value) > largest(format) ? std::copysign(kInfinity, value) : value);
  switch (format) {
  case Format::F16:
    return _cvtss_sh(single, 0);
  case Format::BF16:
    return bitCast<u32>(single) >> 16;
  case Format::E5M2:
    return _cvtss_sh(single, 0) >> 8;
  case Format::E4M3: {
    u16 half = _cvtss_sh(single / 256, 0);
    return (half >> 8 & 0x80) | (half >> 7 & 0x7F);
  }
  default:
    return bitCast<u32>(single);
  }
}

double narrow(double value, Format format, Rounding mode, bool flushes) {
  const Shape &shape = kShapes[int(format)];
  if (format == Format::F64 || !std::isfinite(value))
    return value;
  // Doubling gives a subnormal the precision of a normal number.
  if (flushes && std::abs(narrow(2 * value, format, mode)) < powerOfTwo(shape.leastExponent + 1))
    return value * 0;
  int scale = std::max(exponentOf(value), shape.leastExponent) - shape.fractionBits;
  double rounded = toInteger(value * powerOfTwo(-scale), mode) * powerOfTwo(scale);
  if (std::abs(rounded) <= shape.largest)
    return rounded;
  bool stops = mode == Rounding::Zero || mode == (value < 0 ? Rounding::Up : Rounding::Down);
  return std::copysign(stops ? shape.largest : kInfinity, value);
}

double flush(double value, Format format) {
  return std::abs(value) < powerOfTwo(kShapes[int(format)].leastExponent) ? value * 0 : value;
}

double oddSum(double a, double b, Rounding mode) {
  double total = a + b, fromB = total - a;
  double error = (a - (total - fromB)) + (b - fromB);
  if (total == 0 && mode == Rounding::Down)
    return std::signbit(a) || std::signbit(b) ? -0.0 : 0.0;
  if (!(std::abs(error) > 0))
    return total;
  return bitCast<double>((bitCast<u64>(total) - ((error < 0) != (total < 0))) | 1);
}

FloatMode::FloatMode(Rounding mode, bool flushes) : before(_mm_getcsr()) {
  constexpr unsigned noTraps = 0x1F80, subnormalsAreZero = 0x8040, stickyFlags = 0x3F;
  _mm_setcsr((before & stickyFlags) | noTraps | unsigned(mode) << 13 |
             (flushes ? subnormalsAreZero : 0));
}

FloatMode::~FloatMode() { _mm_setcsr(before); }

} // namespace sim
