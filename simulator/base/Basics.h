// Integer types and bit tricks that every layer uses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace sim {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

constexpr int kWarp = 32;
constexpr int kWarpgroup = 128;
constexpr int kMaxThreads = 1024;
constexpr u32 kFullWarp = ~0u;

template <class To, class From>
To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
T loadAs(const void *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void storeAs(void *to, T value) {
  std::memcpy(to, &value, sizeof value);
}

inline int lowestBit(u64 bits) { return __builtin_ctzll(bits); }
inline int bitLength(u64 bits) { return bits ? 64 - __builtin_clzll(bits) : 0; }
inline int countBits(u64 bits) { return __builtin_popcountll(bits); }
inline u64 lowBits(u64 count) { return count >= 64 ? ~u64(0) : (u64(1) << count) - 1; }
inline i64 roundUp(i64 value, i64 step) { return (value + step - 1) / step * step; }

/// The positions of the set bits, for a range-based `for`.
struct BitsOf {
  u32 bits;
  BitsOf begin() const { return *this; }
  BitsOf end() const { return {0}; }
  int operator*() const { return lowestBit(bits); }
  void operator++() { bits &= bits - 1; }
  bool operator!=(BitsOf other) const { return bits != other.bits; }
};

inline u64 mix(u64 hash, u64 value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

inline u64 hashBytes(u64 hash, const void *data, size_t size) {
  auto *bytes = static_cast<const u8 *>(data);
  size_t at = 0;
  for (; at + 8 <= size; at += 8)
    hash = mix(hash, loadAs<u64>(bytes + at));
  for (; at < size; ++at)
    hash = mix(hash, bytes[at]);
  return hash;
}

inline bool anyByte(const u8 *bytes, size_t size) {
  u8 seen = 0;
  for (size_t at = 0; at < size; ++at)
    seen |= bytes[at];
  return seen;
}

struct Free {
  void operator()(void *memory) const { std::free(memory); }
};

/// An array of zeros, whose pages cost nothing until they are touched.
template <class T>
using Zeros = std::unique_ptr<T[], Free>;

template <class T>
Zeros<T> zeros(size_t count) {
  void *memory = std::calloc(std::max<size_t>(count, 1), sizeof(T));
  if (!memory)
    throw std::bad_alloc();
  return Zeros<T>(static_cast<T *>(memory));
}

template <class T, class Test>
void eraseIf(std::vector<T> &items, Test test) {
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

} // namespace sim
