#include "passes/lower/hopper/TeamFabric.h"

using namespace mlir;

namespace tilewright::lower::team {

// Offsets in a sender's scratch, in bytes.
constexpr int64_t kPayload = 0, kCompletion = 16, kFailure = 24;

void fenceFabric(Lowering &b, Proxies proxies, StringRef half, Value predicate) {
  bool from = proxies.producer == hopper::Proxy::Fabric;
  bool to = proxies.consumer == hopper::Proxy::Fabric;
  // PTX names the later proxy first.
  for (auto [isNeeded, pair] :
       {std::pair(from, "generic::fabric"), std::pair(to, "fabric::generic"),
        std::pair(from && to, "fabric::fabric")})
    if (isNeeded)
      b.ptx({llvm::formatv("fence.proxy.{0}.alias.{1}.sys;", pair, half), {}, {}, {}, predicate});
}

void Sender::open() const {
  b.ptx({"mbarrier.init.shared.layout::v1.b64 [$0], 1;", {}, {field(kCompletion)}});
  b.ptx({"st.shared.u32 [$0], 0;", {}, {field(kFailure)}});
}

void Sender::close() const { b.ptx({"mbarrier.inval.shared.b64 [$0];", {}, {field(kCompletion)}}); }

void Sender::stage(Value word) const {
  b.ptx({"st.shared.v4.u32 [$0], {$1, $2, $2, $2};", {}, {field(kPayload), word, b.i32(0)}});
  // The fabric reads its source through the async proxy.
  b.ptx({"fence.proxy.async.shared::cta;"});
}

void Sender::issue(const Handle &to, Value source, Value bytes, bool adds) const {
  b.ptx({"mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [$0], $1;",
         {},
         {field(kCompletion), b.binary<arith::ShRUIOp>(bytes, trailingZeros(kFabricUnit))}});
  b.ptx({llvm::formatv("fabric.try_{0}.async{1}.shared::cta.mbarrier::complete_tx::16B"
                       ".mbarrier::report::fabric.relaxed.sys.{2} [$0, $1], [$2], $3, [$4];",
                       adds ? "red" : "put", to.isMulticast ? ".multimem" : "",
                       adds ? "add.u32" : "b128"),
         {},
         {to.endpoint, to.offset, source, bytes, field(kCompletion)}});
}

void Sender::signal(const Handle &to) const {
  issue(to, field(kPayload), b.i32(kFabricUnit), /*adds=*/to.isMulticast);
}

void Sender::put(const Handle &to, Value source, Value bytes) const {
  b.ptx({"fence.proxy.async.shared::cta;"});
  issue(to, source, bytes, /*adds=*/false);
  submit();
  b.ptx({"fabric.wait.sync_restrict::reads;"});
}

void Sender::submit() const { b.ptx({"fabric.submit;"}); }

void Sender::flush() const {
  // The arrival's state names the phase, so no parity has to be carried.
  Value hasReport =
      b.ptx({"{ .reg .pred over; .reg .b64 state; "
             "mbarrier.arrive.relaxed.cta.shared::cta.b64 state, [$1]; "
             "AGAIN: mbarrier.try_wait.phase_type::primary.acquire.cta.shared::cta.b64 "
             "over|$0, [$1], state; @!over bra AGAIN; }",
             {b.getI1Type()},
             {field(kCompletion)}})
          .front();
  b.when(hasReport, [&] { fail(); });
}

void Sender::fail() const {
  b.ptx({"st.shared.u32 [$0], 1;", {}, {field(kFailure)}});
  memory.reportFailure(memory.readMailbox(), kFabricFailed, {});
}

Value Sender::hasFailed(Value predicate) const {
  Ptx code{"ld.shared.u32 $0, [$1];", {b.getI32Type()}, {field(kFailure)}, {b.i32(0)}, predicate};
  return b.compare(arith::CmpIPredicate::ne, b.ptx(code).front(), b.i32(0));
}

} // namespace tilewright::lower::team
