#include "isa/Forms.h"

#include <stdexcept>

namespace sim {

Form::Form(const Value &description) {
  Reader reader(description);
  name = reader.text();
  for (auto *types : {&results, &sources})
    for (const Value &type : reader.next().items)
      types->emplace_back(type.text);
  rule = Rule(reader.number());
  dataSources = reader.number();
  for (const Value &word : reader.next().items)
    words.push_back(word.text);
  number = reader.number();
  if (name == "model")
    return;
  for (auto find : {conversionKernel, floatKernel, integerKernel})
    if ((kernel = find(*this)))
      return;
  throw std::logic_error("no kernel is called " + name);
}

Rounding Form::rounding() const {
  if (has("rz") || has("rzi"))
    return Rounding::Zero;
  if (has("rm") || has("rmi"))
    return Rounding::Down;
  return has("rp") || has("rpi") ? Rounding::Up : Rounding::Nearest;
}

Kernel mapSlowly(const Form &form, std::function<void(const i64 *, u64 *)> compute) {
  return [sources = form.sources, results = form.results, compute](const Planes &p) {
    for (int i = 0; i < p.count; ++i) {
      i64 in[kMostOperands] = {};
      u64 out[kMostOperands] = {};
      for (size_t k = 0; k < sources.size(); ++k) {
        u64 bits = laneOf<u64>(p.low[k], p.high[k], i);
        in[k] = sources[k].isPair ? i64(bits & sources[k].mask()) : sources[k].extend(bits);
      }
      compute(in, out);
      for (size_t k = 0; k < results.size(); ++k)
        setLane<u64>(p.lowOut[k], p.highOut[k], i,
                     results[k].isPair ? out[k] : results[k].extend(out[k]));
    }
  };
}

Kernel mapElements(const Form &form, std::function<u64(i64, i64, i64, i64)> compute) {
  Type from = form.sources[0];
  if (!from.isPair)
    return mapSlowly(
        form, [compute](const i64 *in, u64 *out) { *out = compute(in[0], in[1], in[2], in[3]); });
  return mapSlowly(form, [compute, from, bits = 4 * form.results[0].size](const i64 *in, u64 *out) {
    for (int half : {0, 1}) {
      auto part = [&](int k) { return from.extend(in[k] >> half * from.elementBits()); };
      *out |= (compute(part(0), part(1), part(2), 0) & lowBits(bits)) << half * bits;
    }
  });
}

Kernel inMode(Rounding mode, bool flushes, Kernel kernel) {
  if (mode == Rounding::Nearest && !flushes)
    return kernel;
  return [=](const Planes &p) {
    FloatMode guard(mode, flushes);
    kernel(p);
  };
}

} // namespace sim
