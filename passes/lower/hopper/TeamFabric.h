// Sending through the fabric proxy, and its fences. These need sm_100 and PTX 9.3.
#ifndef TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMFABRIC_H
#define TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMFABRIC_H

#include "passes/lower/hopper/TeamMemory.h"

namespace tilewright::lower::team {

/// How data is written before a barrier, and how it is reached after it, beside ordinary accesses.
struct Proxies {
  hopper::Proxy producer, consumer;
};

/// One half, "release" or "acquire", of the fences that lead into or out of the fabric proxy.
void fenceFabric(Lowering &b, Proxies proxies, llvm::StringRef half, Value predicate = {});

/// The one thread of a group that uses the fabric. Only that thread may run what these emit.
///
/// Its scratch holds a payload, the mbarrier on which operations complete, and whether one has
/// failed. That flag is in memory because an arrival has no result in which to carry it.
class Sender {
public:
  /// `scratch` is an offset in shared memory.
  Sender(const Memory &memory, Value scratch, Lowering &b)
      : b(b), memory(memory), scratch(scratch) {}

  void open() const;
  void close() const;

  /// Writes the payload: `word`, then three zeros.
  void stage(Value word) const;
  /// Starts copying the payload to an endpoint, or adding it at a multicast one.
  void signal(const Handle &to) const;
  /// Sends `bytes` from a shared pointer, and waits until they have been read.
  void put(const Handle &to, Value source, Value bytes) const;
  void submit() const;
  /// Waits for all that was submitted. If some of it failed, it calls `fail`.
  void flush() const;

  /// Remembers a failure, and tells the host.
  void fail() const;
  /// Any thread may run this. It gives false where `predicate`, if there is one, is false.
  Value hasFailed(Value predicate = {}) const;

private:
  void issue(const Handle &to, Value source, Value bytes, bool adds) const;
  Value field(int64_t offset) const { return b.sharedPointer(scratch, offset); }

  Lowering &b;
  const Memory &memory;
  Value scratch;
};

} // namespace tilewright::lower::team

#endif
