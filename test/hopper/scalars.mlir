// RUN: tilewright-opt %s -split-input-file | tilewright-opt -split-input-file | FileCheck %s
// RUN: tilewright-opt %s -split-input-file -tile-to-nvgpu | FileCheck %s --check-prefix=LOW

// CHECK-LABEL: @rank
// CHECK: hopper.cluster_rank
// LOW-LABEL: llvm.func @rank
// LOW: nvvm.read.ptx.sreg.cluster.ctarank
tile.kernel @rank(%out: !llvm.ptr) attributes {num_warps = 1, cluster_size = 2} {
  %rank = hopper.cluster_rank
  tile.store %out, %rank : i32
  tile.return
}

// -----

// LOW-LABEL: llvm.func @alone
// LOW-NOT: ctarank
// LOW: llvm.return
tile.kernel @alone(%out: !llvm.ptr) attributes {num_warps = 1} {
  %rank = hopper.cluster_rank
  tile.store %out, %rank : i32
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!numbers = !tile.shared<4xi32, #line>

// The leader writes, and after a barrier all threads read.
// CHECK-LABEL: @pass_on
// CHECK: hopper.scalar_store %arg1, %[[BUFFER:.*]][%arg2] : i32, !tile.shared<4xi32
// CHECK: hopper.scalar_load %[[BUFFER]][%arg2] : !tile.shared<4xi32, {{.*}}> to i32
// LOW-LABEL: llvm.func @pass_on
// LOW: elect.sync
// LOW: llvm.store %arg1, {{.*}} : i32, !llvm.ptr<3>
// LOW: nvvm.barrier
// LOW: llvm.load {{.*}} : !llvm.ptr<3> -> i32
tile.kernel @pass_on(%out: !llvm.ptr, %x: i32, %i: i32) attributes {num_warps = 4} {
  %buffer = tile.shared_alloc : !numbers
  hopper.scalar_store %x, %buffer[%i] : i32, !numbers
  %y = hopper.scalar_load %buffer[%i] : !numbers to i32
  tile.store %out, %y : i32
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>

// CHECK-LABEL: @end_barriers
// CHECK: hopper.mbarrier_inval %{{.*}} : !tile.shared<2xi64
// LOW-LABEL: llvm.func @end_barriers
// LOW: mbarrier.init
// LOW: mbarrier.inval
tile.kernel @end_barriers() attributes {num_warps = 4} {
  %bars = tile.shared_alloc : !bars
  hopper.mbarrier_init %bars count 1 : !bars
  hopper.mbarrier_inval %bars : !bars
  tile.return
}
