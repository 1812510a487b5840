// What passes between the engine and Python: trees of numbers and text. The engine words nothing.
#pragma once

#include "base/Threads.h"

#include <string>
#include <type_traits>

namespace sim {

struct Value {
  /// `Bits` is a set of threads, which Python gets as one large integer.
  enum Kind { None, Integer, Text, Bytes, Bits, List } kind = None;
  i64 number = 0;
  std::string text;
  std::vector<Value> items;

  Value() = default;
  template <class T, class = std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>>
  Value(T integer) : kind(Integer), number(i64(integer)) {}
  Value(const char *words) : kind(Text), text(words) {}
  Value(const Threads &threads) : kind(Bits) {
    for (int warp = kMaxThreads / kWarp; warp--;)
      for (int shift = 28; shift >= 0; shift -= 4)
        text += "0123456789abcdef"[threads.lanes(warp) >> shift & 15];
  }
  template <class T>
  Value(const std::vector<T> &all) : kind(List), items(all.begin(), all.end()) {}

  static Value bytes(const void *data, size_t size) {
    Value value;
    value.kind = Bytes;
    value.text.assign(static_cast<const char *>(data), size);
    return value;
  }
  void add(Value item) { items.push_back(std::move(item)); }
};

template <class... Items>
[[gnu::cold, gnu::noinline]] Value list(const Items &...items) {
  Value value;
  value.kind = Value::List;
  (value.add(Value(items)), ...);
  return value;
}

/// Takes the items of a list one after another.
class Reader {
public:
  explicit Reader(const Value &from) : items(from.items) {}
  const Value &next() { return items.at(at++); }
  i64 number() { return next().number; }
  bool flag() { return next().number; }
  const std::string &text() { return next().text; }
  template <class T = int>
  std::vector<T> numbers() {
    std::vector<T> all;
    for (const Value &item : next().items)
      all.push_back(T(item.number));
    return all;
  }

private:
  const std::vector<Value> &items;
  size_t at = 0;
};

/// Ends a simulation. `name` picks the function in tilewright/sim/_wording that gets the `details`.
struct Fault {
  const char *name;
  Value details;
  /// The launch, cluster, block, thread and instruction to blame, if there are such.
  Value culprit = {};

  Value toValue() const { return list(name, details, culprit); }
};

/// Python's side of a simulation. An exception there passes through the engine as a C++ one.
class Host {
public:
  virtual Value call(const char *method, const Value &arguments) = 0;

protected:
  ~Host() = default;
};

} // namespace sim
