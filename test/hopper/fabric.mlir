// RUN: split-file %s %t
// RUN: tilewright-opt %t/unicast.mlir | tilewright-opt -tile-to-nvgpu=target=sm_100a | FileCheck %t/unicast.mlir
// RUN: tilewright-opt %t/put.mlir | tilewright-opt -tile-to-nvgpu=target=sm_100a | FileCheck %t/put.mlir
// RUN: tilewright-opt %t/proxies.mlir -tile-to-nvgpu=target=sm_100a | FileCheck %t/proxies.mlir
// RUN: tilewright-opt %t/invalid.mlir -split-input-file -verify-diagnostics
// RUN: tilewright-opt %t/hopper.mlir -tile-to-nvgpu -verify-diagnostics

//--- unicast.mlir
!b = !hopper.team_barrier<8, scope, fabric>
!scratch = !tile.shared<4xi64, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>

// CHECK: mbarrier.init.shared.layout::v1.b64
// CHECK: nvvm.barrier0
// CHECK-NOT: fence.proxy
// CHECK: fence.acq_rel.sys;
// CHECK: st.shared.v4.u32 [$0], {$1, $2, $2, $2};
// CHECK: fence.proxy.async.shared::cta;
// CHECK: scf.for
// CHECK: mbarrier.expect_tx
// CHECK: fabric.try_put.async.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys.b128
// CHECK: }
// CHECK: fabric.submit;
// CHECK: mbarrier.try_wait.phase_type::primary
// CHECK: ld.acquire.sys.global.u32
// CHECK-NOT: fence.proxy
// CHECK: mbarrier.inval
tile.kernel @unicast(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 4} {
  %scratch = tile.shared_alloc : !scratch
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b scratch %scratch : !scratch
  %next, %status = hopper.team_sync %b acq_rel : !b
  hopper.team_close %next : !b
  tile.return
}

//--- put.mlir
!b = !hopper.team_barrier<8, scope, fabric_multimem>
!scratch = !tile.shared<4xi64, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
!data = !tile.shared<128xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>

// The put is flushed before the fences, and those come before the signal.
// CHECK: fence.proxy.async.shared::cta;
// CHECK: fabric.try_put.async.multimem.shared::cta
// CHECK: fabric.submit;
// CHECK: fabric.wait.sync_restrict::reads;
// CHECK: mbarrier.try_wait.phase_type::primary
// CHECK: fence.proxy.generic::fabric.alias.release.sys;
// CHECK: fabric.try_red.async.multimem.shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric.relaxed.sys.add.u32
// CHECK: fabric.submit;
// CHECK: mbarrier.try_wait.phase_type::primary
// CHECK: ld.acquire.sys.global.u32
// CHECK: fence.proxy.generic::fabric.alias.acquire.sys;
// CHECK: mbarrier.try_wait.phase_type::primary
// CHECK: mbarrier.inval
tile.kernel @put(%signals: !llvm.ptr, %i: i32, %endpoint: i32, %at: i64, %n: i32) attributes {num_warps = 4} {
  %scratch = tile.shared_alloc : !scratch
  %data = tile.shared_alloc : !data
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b scratch %scratch : !scratch
  hopper.team_put %b, %data to %endpoint[%at] bytes %n multimem : !b, !data
  hopper.team_arrive %b release producer fabric : !b
  %next, %status = hopper.team_wait %b acquire producer fabric : !b
  hopper.team_close %next : !b
  tile.return
}

//--- proxies.mlir
!b = !hopper.team_barrier<2, scope, unicast>

// CHECK: fence.proxy.async.global;
// CHECK-NOT: fence.proxy
// CHECK: fence.proxy.fabric::generic.alias.release.sys;
// CHECK-NOT: fence.proxy
// CHECK: fence.proxy.fabric::generic.alias.acquire.sys;
// CHECK-NOT: fence.proxy
// CHECK: fence.proxy.generic::fabric.alias.release.sys;
// CHECK-NEXT: fence.proxy.fabric::generic.alias.release.sys;
// CHECK-NEXT: fence.proxy.fabric::fabric.alias.release.sys;
// CHECK: fence.proxy.generic::fabric.alias.acquire.sys;
// CHECK-NEXT: fence.proxy.fabric::generic.alias.acquire.sys;
// CHECK-NEXT: fence.proxy.fabric::fabric.alias.acquire.sys;
// CHECK: fence.proxy.generic::fabric.alias.acquire.sys;
// CHECK-NEXT: fence.proxy.async.global;
// CHECK-NOT: fence.proxy
tile.kernel @proxies(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  %c, %first = hopper.team_sync %b acq_rel producer async consumer fabric : !b
  %d, %second = hopper.team_sync %c acq_rel producer fabric consumer fabric : !b
  %e, %third = hopper.team_sync %d acquire producer fabric consumer async : !b
  hopper.team_close %e : !b
  tile.return
}

//--- invalid.mlir
tile.kernel @no_scratch(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  // expected-error @below {{has the transport fabric, which sends from shared memory; give it scratch}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !hopper.team_barrier<2, scope, fabric>
  tile.return
}

// -----
!scratch = !tile.shared<4xi64, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
tile.kernel @small_scratch(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 4} {
  %scratch = tile.shared_alloc : !scratch
  // expected-error @below {{has scratch of 4 elements; give it 16}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !hopper.team_barrier<2, warp, fabric> scratch %scratch : !scratch
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, unicast>
!data = !tile.shared<128xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
tile.kernel @no_fabric(%signals: !llvm.ptr, %i: i32, %at: i64) attributes {num_warps = 1} {
  %data = tile.shared_alloc : !data
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  // expected-error @below {{sends through the fabric, but the barrier's transport is unicast}}
  hopper.team_put %b, %data to %i[%at] bytes %i : !b, !data
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, fabric>
!scratch = !tile.shared<4xi64, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
!data = !tile.shared<128xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
tile.kernel @misaligned(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  %scratch = tile.shared_alloc : !scratch
  %data = tile.shared_alloc : !data
  %at = arith.constant 8 : i64
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b scratch %scratch : !scratch
  // expected-error @below {{writes at byte 8; choose a multiple of 16, from 0}}
  hopper.team_put %b, %data to %i[%at] bytes %i : !b, !data
  tile.return
}

//--- hopper.mlir
!b = !hopper.team_barrier<2, scope, fabric>
!scratch = !tile.shared<4xi64, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
tile.kernel @old_card(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  %scratch = tile.shared_alloc : !scratch
  // expected-error @below {{the fabric transport needs sm_100a, but the target is sm_90a}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b scratch %scratch : !scratch
  hopper.team_close %b : !b
  tile.return
}
