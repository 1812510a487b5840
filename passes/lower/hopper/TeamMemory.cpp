#include "passes/lower/hopper/TeamMemory.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"

using namespace mlir;

namespace tilewright::lower::team {
namespace {

// Offsets in bytes. Each header and each barrier have cache lines of their own.
constexpr int64_t kLine = 128, kWord = 4, kAddress = 8;
constexpr int64_t kMailbox = 0, kTimeout = 8, kMulticast = 16, kPeers = 24;
constexpr int64_t kUnicastEpoch = 0, kMultimemEpoch = 4, kStatus = 8, kCount = 12, kInboxes = 16;
constexpr int64_t kPeerOffset = 0, kMulticastOffset = 8, kMulticastEndpoint = 16, kEndpoints = 20;
constexpr int64_t kFabricCount = 16, kFabricInboxes = 32;
constexpr int64_t kAbort = 0, kHasFailed = 4, kHasBadIndex = 8, kBadIndex = 12, kReports = 16;

int64_t headerBytes(int64_t peers, bool isFabric) {
  return int64_t(
      llvm::alignTo(isFabric ? kEndpoints + kWord * peers : kPeers + kAddress * peers, kLine));
}

int64_t barrierBytes(int64_t peers, bool isFabric) {
  return int64_t(llvm::alignTo(
      isFabric ? kFabricInboxes + kFabricUnit * peers : kInboxes + kWord * peers, kLine));
}

} // namespace

Type globalPointer(MLIRContext *context) { return LLVM::LLVMPointerType::get(context, 1); }

Value Memory::load(StringRef opcode, Value pointer, Value otherwise, Value predicate) const {
  Type result = otherwise.getType();
  Ptx code{llvm::formatv("{0}.global.u{1} $0, [$1];", opcode, result.isInteger(32) ? 32 : 64),
           {result},
           {pointer},
           {otherwise},
           predicate};
  return b.ptx(code).front();
}

void Memory::store(const Twine &opcode, Value pointer, Value word, Value predicate) const {
  b.ptx({(opcode + ".global.u32 [$0], $1;").str(), {}, {pointer, word}, {}, predicate});
}

Value Memory::readAddress(Value pointer, Value predicate) const {
  return load("ld", pointer, b.zero(globalPointer(b.getContext())), predicate);
}

Value Memory::step(Value pointer, Value number, int64_t bytes) const {
  return b.advance(pointer, b.binary<arith::MulIOp>(number, bytes));
}

Value Memory::fieldOffset(int64_t field, bool isFabric) const {
  return b.binary<arith::AddIOp>(b.binary<arith::MulIOp>(index, barrierBytes(peers(), isFabric)),
                                 headerBytes(peers(), isFabric) + field);
}

Value Memory::inboxOffset(Value peer) const {
  bool isFabric = type.isFabric();
  if (type.isMulticast())
    return fieldOffset(isFabric ? kFabricCount : kCount, isFabric);
  return b.binary<arith::AddIOp>(fieldOffset(isFabric ? kFabricInboxes : kInboxes, isFabric),
                                 b.binary<arith::MulIOp>(peer, isFabric ? kFabricUnit : kWord));
}

Value Memory::mirror(Value peer) const { return b.binary<arith::SubIOp>(b.i32(peers() - 1), peer); }

Value Memory::findFabric(int64_t barriers) const {
  return b.advance(signals, headerBytes(peers(), false) + barriers * barrierBytes(peers(), false));
}

Value Memory::epoch() const {
  return b.advance(
      type.isFabric() ? fabric : signals,
      fieldOffset(type.isMulticast() ? kMultimemEpoch : kUnicastEpoch, type.isFabric()));
}

Value Memory::status() const { return b.advance(signals, fieldOffset(kStatus, false)); }

Value Memory::inbox(Value peer) const {
  return b.advance(type.isFabric() ? fabric : signals, inboxOffset(peer));
}

Value Memory::readTimeout() const {
  return load("ld", b.advance(signals, kTimeout), b.zero(b.getI64Type()));
}

Value Memory::readTarget(Value peer, Value predicate) const {
  Value base = type.isMulticast()
                   ? readAddress(b.advance(signals, kMulticast))
                   : readAddress(step(b.advance(signals, kPeers), peer, kAddress), predicate);
  return b.advance(base, inboxOffset(mirror(peer)));
}

Handle Memory::readHandle(Value peer) const {
  bool isMulticast = type.isMulticast();
  Type i64 = b.getI64Type();
  Value endpoint = load("ld",
                        isMulticast ? b.advance(fabric, kMulticastEndpoint)
                                    : step(b.advance(fabric, kEndpoints), peer, kWord),
                        b.i32(0));
  Value start =
      load("ld", b.advance(fabric, isMulticast ? kMulticastOffset : kPeerOffset), b.zero(i64));
  return {endpoint, b.binary<arith::AddIOp>(start, b.resize(inboxOffset(mirror(peer)), i64)),
          isMulticast};
}

Value Memory::readMailbox() const { return readAddress(b.advance(signals, kMailbox)); }

Value Memory::readAbort(Value mailbox, Value predicate) const {
  return load("ld.relaxed.sys", b.advance(mailbox, kAbort), b.i32(0), predicate);
}

void Memory::reportIndex(Value chosen) const {
  Value mailbox = readMailbox();
  store("st.relaxed.sys", b.advance(mailbox, kBadIndex), chosen);
  store("st.release.sys", b.advance(mailbox, kHasBadIndex), b.i32(1));
  store("st.release.sys", b.advance(mailbox, kHasFailed), b.i32(1));
}

Value Memory::report(Value mailbox) const {
  return step(b.advance(mailbox, kReports), index, kWord * type.getRanks());
}

void Memory::reportMissing(Value mailbox, Value peer, Value isMissing, Value predicate) const {
  store("st.relaxed.sys", step(b.advance(report(mailbox), kWord), peer, kWord),
        b.select(isMissing, b.i32(1), b.i32(0)), predicate);
}

void Memory::reportFailure(Value mailbox, Status status, Value predicate) const {
  reportFailure(mailbox, b.i32(status), predicate);
}

void Memory::reportFailure(Value mailbox, Value status, Value predicate) const {
  store("st.release.sys", report(mailbox), status, predicate);
  store("st.release.sys", b.advance(mailbox, kHasFailed), b.i32(1), predicate);
}

} // namespace tilewright::lower::team
