// Floating-point arithmetic. Approximate instructions give the correctly rounded value, which lies
// within the error that the specification allows.
#include "isa/Forms.h"

namespace sim {
namespace {

/// Works in doubles, around which it does what .ftz, .sat and .relu ask for. `compute` must round.
Kernel inDoubles(const Form &form, std::function<double(double, double, double)> compute) {
  Format format = form.sources[0].format;
  bool flushes = form.has("ftz"), saturates = form.has("sat"), hasFloor = form.has("relu");
  return mapElements(form, [=](i64 a, i64 b, i64 c, i64) {
    auto flushed = [&](double value) { return flushes ? flush(value, format) : value; };
    double result = flushed(compute(flushed(decode(a, format)), flushed(decode(b, format)),
                                    flushed(decode(c, format))));
    return encode(saturates ? saturate(result) : hasFloor && result <= 0 ? 0 : result, format);
  });
}

/// The operations that IEEE 754 defines, which the CPU rounds and flushes as the GPU does.
template <class T>
Kernel exactKernel(const std::string &name) {
  if (name == "add")
    return map<T, T, T>(std::plus<T>());
  if (name == "sub")
    return map<T, T, T>(std::minus<T>());
  if (name == "mul")
    return map<T, T, T>(std::multiplies<T>());
  if (name == "fma")
    return map<T, T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "div")
    return map<T, T, T>(std::divides<T>());
  if (name == "rcp")
    return map<T, T>([](T a) { return 1 / a; });
  if (name == "sqrt")
    return map<T, T>([](T a) { return std::sqrt(a); });
  return {};
}

float flushedSingle(float value, u32 flushes) {
  u32 bits = bitCast<u32>(value);
  return bitCast<float>(bits & ~(flushes & -u32(!(bits & 0x7F800000)) >> 1));
}

/// 2^x to a double's precision, without a call, for the x that give a float.
double exp2OfSingle(float x) {
  constexpr double shifter = 0x1.8p52, ln2 = 0.693147180559945309417;
  double bounded = x < -200 ? -200 : x > 200 ? 200 : x, shifted = bounded + shifter;
  double y = (bounded - (shifted - shifter)) * ln2, sum = 1.0 / 479001600;
  constexpr double factorials[] = {39916800, 3628800, 362880, 40320, 5040, 720,
                                   120,      24,      6,      2,     1,    1};
#pragma GCC unroll 12
  for (double factorial : factorials)
    sum = std::fma(sum, y, 1 / factorial);
  return sum * bitCast<double>((bitCast<u64>(shifted) + 1023) << 52);
}

/// The common forms of f32 that are not IEEE's.
Kernel singleKernel(const Form &form) {
  const std::string &name = form.name;
  u32 flushes = -u32(form.has("ftz"));
  if (name == "ex2")
    return map<float, float>(
        [=](float a) { return flushedSingle(float(exp2OfSingle(a)), flushes); });
  if (name == "abs" || name == "neg")
    return map<float, float>(
        [=, kept = name == "abs" ? ~0u >> 1 : ~0u, flipped = u32(name == "neg") << 31](float a) {
          return bitCast<float>((bitCast<u32>(flushedSingle(a, flushes)) & kept) ^ flipped);
        });
  if ((name == "min" || name == "max") && !form.has("xorsign"))
    return map<u32, float, float>([=, flip = -i32(name == "max"),
                                   keepsNan = -u32(form.has("NaN"))](float a, float b) {
      // As integers in this order, the floats are sorted with -0 before +0.
      auto order = [&](i32 bits) { return bits ^ i32(u32(bits >> 31) >> 1) ^ flip; };
      u32 x = bitCast<u32>(flushedSingle(a, flushes)), y = bitCast<u32>(flushedSingle(b, flushes));
      u32 aIsNan = -u32(a != a), bIsNan = -u32(b != b);
      u32 first = (-u32(order(i32(x)) < order(i32(y))) & ~aIsNan) | bIsNan;
      u32 isNan = (aIsNan & bIsNan) | ((aIsNan | bIsNan) & keepsNan);
      return (((x & first) | (y & ~first)) & ~isNan) | isNan >> 1;
    });
  return {};
}

double highWordOf(double value) { return bitCast<double>(bitCast<u64>(value) >> 32 << 32); }

Kernel approximateKernel(const Form &form) {
  static const std::pair<const char *, double (*)(double)> functions[] = {
      {"ex2", [](double x) { return std::exp2(x); }},
      {"lg2", [](double x) { return std::log2(x); }},
      {"sin", [](double x) { return std::sin(x); }},
      {"cos", [](double x) { return std::cos(x); }},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
      {"rcp", [](double x) { return 1 / x; }}};
  Format format = form.sources[0].format;
  // The coarse approximations of f64 read and give only the upper 32 bits.
  bool isCoarse = format == Format::F64 && (form.has("ftz") || form.name == "rcp");
  for (const auto &entry : functions)
    if (form.name == entry.first)
      return inDoubles(form, [=, function = entry.second](double a, double, double) {
        return isCoarse ? highWordOf(function(highWordOf(a))) : narrow(function(a), format);
      });
  return {};
}

Kernel classifyKernel(const Form &form) {
  Format format = form.sources[0].format;
  // The number has a bit for each class that passes: NaN, infinite, subnormal, and the rest.
  return mapElements(form, [=, passing = form.number](i64 bits, i64, i64, i64) {
    double value = decode(bits, format);
    return passing >> (value != value                  ? 0
                       : std::isinf(value)             ? 1
                       : flush(value, format) != value ? 2
                                                       : 3) &
           1;
  });
}

} // namespace

Kernel floatKernel(const Form &form) {
  const std::string &name = form.name;
  Type type = form.sources[0];
  Format format = type.format;
  Rounding mode = form.rounding();
  bool flushes = form.has("ftz"), clamps = form.has("sat") || form.has("relu");
  if (!type.isFloat())
    return {};
  if (name == "testp")
    return classifyKernel(form);
  if (name == "copysign")
    return byWidth(type, [](auto zero) {
      using T = decltype(zero);
      return map<T, T, T>([](T a, T b) { return (a & ~(~T() >> 1)) | (b & ~T() >> 1); });
    });
  // It multiplies by a reciprocal, which is flushed when it is subnormal.
  if (name == "div" && form.has("approx"))
    return inDoubles(form, [=](double a, double b, double) {
      return std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : narrow(a / b, format);
    });
  if (format == Format::F32 && !clamps) {
    if (Kernel kernel = exactKernel<float>(name))
      return inMode(mode, flushes, kernel);
    if (Kernel kernel = singleKernel(form))
      return kernel;
  }
  if (format == Format::F64 && !(name == "rcp" && form.has("approx")))
    if (Kernel kernel = exactKernel<double>(name)) {
      Kernel clamp = inDoubles(form, [](double a, double, double) { return a; });
      return inMode(
          mode, flushes, !clamps ? kernel : [=](const Planes &p) {
            kernel(p);
            Planes again = p;
            again.low[0] = p.lowOut[0];
            again.high[0] = p.highOut[0];
            clamp(again);
          });
    }

  // In a double a narrower product is exact, and an inexact quotient is never close enough to a
  // tie.
  auto rounded = [=](double value) { return narrow(value, format, mode, flushes); };
  if (name == "add" || name == "sub")
    return inDoubles(form, [=, adds = name == "add"](double a, double b, double) {
      return narrow(oddSum(a, adds ? b : -b, mode), format, mode);
    });
  if (name == "mul")
    return inDoubles(form, [=](double a, double b, double) { return rounded(a * b); });
  if (name == "fma")
    return inDoubles(form,
                     [=](double a, double b, double c) { return rounded(oddSum(a * b, c, mode)); });
  if (name == "div")
    return inDoubles(form, [=](double a, double b, double) { return rounded(a / b); });
  if (name == "rcp" && format == Format::F32)
    return inDoubles(form, [=](double a, double, double) { return rounded(1 / a); });
  if (name == "sqrt")
    return inDoubles(form, [=](double a, double, double) { return rounded(std::sqrt(a)); });
  if (name == "abs" || name == "neg")
    return inDoubles(form, [negates = name == "neg"](double a, double, double) {
      return negates ? -a : std::abs(a);
    });
  if (name == "min" || name == "max")
    return inDoubles(form, [isMax = name == "max", keepsNan = form.has("NaN"),
                            xorsSigns = form.has("xorsign")](double a, double b, double) {
      if (keepsNan && (a != a || b != b))
        return std::nan("");
      if (!xorsSigns)
        return extremum(isMax, a, b);
      double size = extremum(isMax, std::abs(a), std::abs(b));
      return std::signbit(a) != std::signbit(b) ? -size : size;
    });
  return approximateKernel(form);
}

} // namespace sim
