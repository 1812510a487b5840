// RUN: split-file %s %t
// RUN: tilewright-opt %t/unicast.mlir | tilewright-opt -tile-to-nvgpu | FileCheck %t/unicast.mlir
// RUN: tilewright-opt %t/multimem.mlir | tilewright-opt -tile-to-nvgpu | FileCheck %t/multimem.mlir
// RUN: tilewright-opt %t/thread.mlir -tile-to-nvgpu | FileCheck %t/thread.mlir
// RUN: tilewright-opt %t/retry.mlir | tilewright-opt -tile-to-nvgpu | FileCheck %t/retry.mlir
// RUN: tilewright-opt %t/invalid.mlir -split-input-file -verify-diagnostics
// RUN: tilewright-opt %t/unlowerable.mlir -tile-to-nvgpu=target=sm_80 -split-input-file -verify-diagnostics

//--- unicast.mlir
!b = !hopper.team_barrier<8, scope, unicast>

// CHECK: cp.async.bulk.wait_group 0;
// CHECK: fence.proxy.async.global;
// CHECK: nvvm.barrier0
// CHECK: st.release.sys.global.u32
// CHECK: ld.acquire.sys.global.u32
// CHECK: %globaltimer
// CHECK-COUNT-2: bar.red.or.pred $0, 0, 128
// CHECK: fence.proxy.async.global;
// CHECK: st.global.u32
tile.kernel @unicast(%signals: !llvm.ptr, %i: i32, %ns: i64) attributes {num_warps = 4} {
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  hopper.team_arrive %b release producer async : !b
  %next, %status = hopper.team_wait %b acquire consumer async timeout %ns : !b
  hopper.team_close %next : !b
  tile.return
}

//--- multimem.mlir
!b = !hopper.team_barrier<8, warp, multimem>

// CHECK-NOT: nvvm.barrier
// CHECK: fence.proxy.alias;
// CHECK: nvvm.bar.warp.sync
// CHECK: multimem.red.release.sys.global.add.u32
// CHECK: ld.acquire.sys.global.u32
// CHECK: multimem.red.relaxed.sys.global.add.u32
// CHECK-NOT: {{ld.acquire|fence|nvvm.barrier}}
tile.kernel @multimem(%signals: !llvm.ptr) attributes {num_warps = 4} {
  %thread = tile.thread_id
  %five = arith.constant 5 : i32
  %i = arith.shrui %thread, %five : i32
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  %c, %first = hopper.team_sync %b acq_rel producer alias : !b
  %d, %second = hopper.team_sync %c relaxed : !b
  hopper.team_close %d : !b
  tile.return
}

//--- thread.mlir
!b = !hopper.team_barrier<4, thread, unicast>

// One fence serves the stores to all three peers.
// CHECK-NOT: {{nvvm.bar|nvvm.vote}}
// CHECK: fence.acq_rel.sys;
// CHECK-COUNT-3: st.relaxed.sys.global.u32
// CHECK-COUNT-3: ld.acquire.sys.global.u32
// CHECK-NOT: {{nvvm.bar|nvvm.vote}}
tile.kernel @thread(%signals: !llvm.ptr) attributes {num_warps = 1} {
  %i = tile.thread_id
  %b, %opened = hopper.team_open %signals[%i] of 32 : !b
  %next, %status = hopper.team_sync %b acq_rel : !b
  hopper.team_close %next : !b
  tile.return
}

//--- retry.mlir
!b = !hopper.team_barrier<2, scope, unicast>

// The second wait signals nothing, and reads the other clock.
// CHECK: st.release.sys.global.u32
// CHECK-NOT: %globaltimer
// CHECK-COUNT-2: %clock64
// CHECK: bar.red.or.pred
// CHECK-NOT: st.release
// CHECK-COUNT-2: %globaltimer
tile.kernel @retry(%signals: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 4} {
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  hopper.team_arrive %b release : !b
  %c, %first = hopper.team_wait %b acquire timeout %n cycles may_retry : !b
  %d, %second = hopper.team_wait %c acquire again : !b
  hopper.team_close %d : !b
  tile.return
}

//--- invalid.mlir
// expected-error @below {{a team has 1 to 256 ranks, not 0}}
!b = !hopper.team_barrier<0, scope, unicast>

// -----
tile.kernel @index(%signals: !llvm.ptr) attributes {num_warps = 1} {
  %i = arith.constant 16 : i32
  // expected-error @below {{opens barrier 16, but the team has barriers 0 to 15; choose one of those, or make a team with more}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !hopper.team_barrier<2, scope, unicast>
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, unicast>
tile.kernel @cycles(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  // expected-error @below {{counts cycles, but the team's timeout is in nanoseconds; give it a timeout of its own}}
  %next, %status = hopper.team_sync %b acq_rel cycles : !b
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, unicast>
tile.kernel @idle_fence(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  // expected-error @below {{names the producer's proxy async, but with the order relaxed its fence would order nothing; use release or acq_rel}}
  hopper.team_arrive %b relaxed producer async : !b
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, unicast>
tile.kernel @other_threads(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 4} {
  // expected-note @below {{open and close it in the role instead}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  hopper.roles {
    hopper.role "sender" warps 2 {
      // expected-error @below {{uses a team barrier that was opened outside this role}}
      hopper.team_arrive %b release : !b
    }
  }
  tile.return
}

//--- unlowerable.mlir
!b = !hopper.team_barrier<2, scope, unicast>
tile.kernel @left_open(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  // expected-error @below {{opens a barrier that is never closed, so its next user would start from a stale epoch; close it after its last wait}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  %next, %status = hopper.team_sync %b acq_rel : !b
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, unicast>
tile.kernel @twice(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  // expected-note @below {{it is opened here}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  // expected-error @below {{this barrier is open already}}
  %c, %again = hopper.team_open %signals[%i] of 16 : !b
  hopper.team_close %c : !b
  hopper.team_close %b : !b
  tile.return
}

// -----
!b = !hopper.team_barrier<2, warp, unicast>
tile.kernel @one_index(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 2} {
  // expected-error @below {{every warp here opens the barrier of the same index}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  hopper.team_close %b : !b
  tile.return
}

// -----
!b = !hopper.team_barrier<2, scope, multimem>
tile.kernel @old_card(%signals: !llvm.ptr, %i: i32) attributes {num_warps = 1} {
  // expected-error @below {{the multimem transport needs sm_90a, but the target is sm_80}}
  %b, %opened = hopper.team_open %signals[%i] of 16 : !b
  hopper.team_close %b : !b
  tile.return
}
