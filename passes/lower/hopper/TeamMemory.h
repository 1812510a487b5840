// The memory of a team's barriers. The host fills it; python/tilewright/distributed/_memory.py has
// the same layout. LLVM 19 has no ordering at system scope, so accesses are inline PTX.
//
//   A rank's signals, in symmetric memory:
//     header, u64       the mailbox's address, the team's timeout, the multicast address of the
//                       signals, then the address of each peer's signals
//     a barrier, u32    unicast epoch, multimem epoch, status, multimem count, an inbox a peer
//   After the last barrier, in a team with endpoints, the fabric's part:
//     header            u64: this part's offset at the peers' endpoints, and at the multicast one
//                       u32: the multicast endpoint, then each peer's endpoint
//     a barrier         16 bytes each: the two epochs, the multicast count, an inbox a peer
//   A rank's mailbox, in host memory, u32:
//     header            abort flag, whether anything failed, whether an index was bad, that index
//     a barrier         status, then whether each peer was missing
//
// Peer `i` of rank `r` is rank `(r + 1 + i) % ranks`, so a kernel need not know its own rank.
#ifndef TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMMEMORY_H
#define TILEWRIGHT_PASSES_LOWER_HOPPER_TEAMMEMORY_H

#include "dialect/hopper/Ops.h"
#include "passes/lower/Lowering.h"

namespace tilewright::lower::team {

enum Status : int64_t {
  kWaiting = -1,
  kPassed,
  kTimedOut,
  kAborted,
  kNoSuchIndex,
  kFabricFailed,
  kPending
};

/// The fabric moves whole units of this many bytes.
constexpr int64_t kFabricUnit = 16;

/// A place that the fabric reaches: an i32 endpoint, and an i64 offset in bytes.
struct Handle {
  Value endpoint, offset;
  bool isMulticast = false;
};

Type globalPointer(mlir::MLIRContext *context);

/// One barrier's words, at this rank and at the others.
class Memory {
public:
  Memory(hopper::TeamBarrierType type, Lowering &b) : b(b), type(type) {}

  /// Gives `otherwise` where `predicate`, if there is one, is false.
  Value load(llvm::StringRef opcode, Value pointer, Value otherwise, Value predicate = {}) const;
  void store(const llvm::Twine &opcode, Value pointer, Value word, Value predicate = {}) const;

  /// The start of the fabric's part, in a team of so many barriers.
  Value findFabric(int64_t barriers) const;

  // At this rank. A transport that multicasts has one inbox, its count.
  Value epoch() const;
  Value status() const;
  Value inbox(Value peer) const;
  Value readTimeout() const;

  // This rank's inbox at a peer, or the count at all ranks.
  Value readTarget(Value peer, Value predicate) const;
  Handle readHandle(Value peer) const;

  // The mailbox.
  Value readMailbox() const;
  Value readAbort(Value mailbox, Value predicate) const;
  void reportIndex(Value chosen) const;
  void reportMissing(Value mailbox, Value peer, Value isMissing, Value predicate) const;
  /// The host may be looking, so this goes after the details.
  void reportFailure(Value mailbox, Status status, Value predicate) const;
  void reportFailure(Value mailbox, Value status, Value predicate) const;

  Value signals, index, fabric;

private:
  int64_t peers() const { return type.getRanks() - 1; }
  Value readAddress(Value pointer, Value predicate = {}) const;
  /// Element `number` of an array that starts at `pointer`.
  Value step(Value pointer, Value number, int64_t bytes) const;
  /// The bytes from the start of the signals, or of the fabric's part, to a field of this barrier.
  Value fieldOffset(int64_t field, bool isFabric) const;
  Value inboxOffset(Value peer) const;
  /// To its peer `i`, a rank is peer `ranks - 2 - i`.
  Value mirror(Value peer) const;
  Value report(Value mailbox) const;

  Lowering &b;
  hopper::TeamBarrierType type;
};

} // namespace tilewright::lower::team

#endif
