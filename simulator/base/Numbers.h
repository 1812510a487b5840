// PTX's types, and floating-point formats with correct rounding.
//
// A narrow result is computed as a double, rounded to odd there, and then rounded once more, which
// equals a single rounding.
#pragma once

#include "base/Basics.h"

#include <cmath>
#include <string>

namespace sim {

enum class Format { None, F64, F32, TF32, F16, BF16, E4M3, E5M2 };
/// In the order of the CPU's control register.
enum class Rounding { Nearest, Down, Up, Zero };

struct Type {
  int size = 0; ///< In bytes; of both halves, for a packed pair.
  bool isSigned = false, isPair = false, isPredicate = false;
  Format format = Format::None;

  Type() = default;
  explicit Type(std::string name);
  bool isFloat() const { return format != Format::None; }
  int elementBits() const { return isPair ? 4 * size : 8 * size; }
  u64 mask() const { return isPredicate ? 1 : lowBits(8 * size); }
  /// One element's bits, extended as its sign asks.
  i64 extend(u64 bits) const {
    int spare = 64 - elementBits();
    return isSigned ? i64(bits << spare) >> spare : i64(bits << spare >> spare);
  }
};

double largest(Format format);
double decode(u64 bits, Format format);
/// The bits of a value that the format holds, or that is too large for it. Every NaN becomes the
/// one that the GPU's arithmetic gives, except in F64.
u64 encode(double value, Format format);
/// Rounds once. `flushes` makes a result zero that is tiny after rounding to full precision.
double narrow(double value, Format format, Rounding mode = Rounding::Nearest, bool flushes = false);
double flush(double value, Format format);
/// a + b, rounded to odd. The mode decides only the sign of a zero.
double oddSum(double a, double b, Rounding mode = Rounding::Nearest);

inline double toInteger(double value, Rounding mode) {
  switch (mode) {
  case Rounding::Nearest:
    return std::nearbyint(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::trunc(value);
  }
}

inline u32 canonical(float value) { return value != value ? 0x7FFFFFFF : bitCast<u32>(value); }

/// Clamps to [0, 1]. NaN and -0 give 0.
template <class T>
T saturate(T value) {
  return value > 0 ? std::min(value, T(1)) : T(0);
}

/// min or max. A NaN loses against a number, and -0 is less than +0.
template <class T>
T extremum(bool isMax, T a, T b) {
  bool first =
      isMax ? (a > b) | ((a == b) & std::signbit(b)) : (a < b) | ((a == b) & std::signbit(a));
  return first || std::isnan(b) ? a : b;
}

/// Sets how the CPU rounds, and whether it flushes subnormals, for as long as it lives.
class FloatMode {
public:
  explicit FloatMode(Rounding mode = Rounding::Nearest, bool flushes = false);
  ~FloatMode();
  FloatMode(const FloatMode &) = delete;

private:
  unsigned before;
};

} // namespace sim
