// RUN: split-file %s %t
// DEFINE: %{order} = tilewright-opt -hopper-expand-rings -hopper-complete-copies -tile-allocate-shared -tile-insert-barriers
// DEFINE: %{check} = FileCheck --implicit-check-not=tile.barrier --implicit-check-not=hopper.fence
// RUN: %{order} %t/ring.mlir | %{check} %t/ring.mlir
// RUN: %{order} %t/store.mlir | %{check} %t/store.mlir
// RUN: %{order} %t/flight.mlir | %{check} %t/flight.mlir
// RUN: tilewright-opt -hopper-complete-copies %t/fresh.mlir | FileCheck --implicit-check-not=store_wait %t/fresh.mlir

//--- ring.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
#rows = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
!bars = !tile.shared<6xi64, #line>
!slots = !tile.shared<128xf32, #line, slots = 3>
!slot = !tile.shared<128xf32, #line>

// Two copies of a role of four warps, in each of two blocks, release a stage.
// CHECK: hopper.mbarrier_init %{{.*}} count 1 then 16 cluster
// CHECK: hopper.fence shared
// CHECK-NEXT: hopper.fence mbarrier_init
// CHECK-NEXT: hopper.cluster_arrive relaxed
// CHECK-NEXT: hopper.cluster_wait
tile.kernel @k(%p: !llvm.ptr, %i: i32, %mask: i16) attributes {num_warps = 12, cluster_size = 2} {
  %bars = tile.shared_alloc : !bars
  %slots = tile.shared_alloc : !slots
  hopper.ring_init %bars multicast : !bars holds %slots : !slots
  hopper.roles {
    hopper.role "consumer" warps 4 copies 2 {
      scf.for %k = %i to %i step %i : i32 {
        %slot = tile.shared_index %slots[%k] : !slots to !slot
        // CHECK: hopper.mbarrier_wait %{{.*}} parity %{{[a-z0-9]+}} :
        hopper.ring_wait %bars[%k] lap %i : !bars guards %slot : !slot
        %x = tile.shared_load %slot : !slot to tensor<128xf32, #rows>
        // The load must have ended before the next copy may overwrite the stage.
        // CHECK: hopper.fence shared
        // CHECK-NEXT: hopper.mbarrier_arrive %{{.*}} by warp count 1 everywhere
        hopper.ring_release %bars[%k] : !bars
      }
    }
    hopper.role "producer" warps 4 {
      scf.for %k = %i to %i step %i : i32 {
        %slot = tile.shared_index %slots[%k] : !slots to !slot
        // CHECK: hopper.mbarrier_wait %{{.*}} leader
        hopper.ring_acquire %bars[%k] lap %i : !bars guards %slot : !slot
        %bytes = arith.constant 512 : i32
        // CHECK-NOT: hopper.mbarrier_expect
        hopper.mbarrier_expect %bars[%k], %bytes : !bars
        hopper.bulk_load %p to %slot signal %bars[%k] multicast %mask : !slot, !bars
        // CHECK: hopper.mbarrier_arrive %{{.*}} by leader count 1 expect %c512
        hopper.ring_commit %bars[%k] : !bars
      }
    }
  }
  // CHECK: hopper.cluster_arrive relaxed
  // CHECK-NEXT: hopper.cluster_wait
  // CHECK-NEXT: tile.return
  tile.return
}

//--- store.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
#rows = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
!words = !tile.shared<128xf32, #line>

tile.kernel @k(%p: !llvm.ptr, %i: i32) attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : tensor<128xf32, #rows>
  %once = tile.shared_alloc : !words
  %first = tile.shared_alloc : !words
  %second = tile.shared_alloc : !words
  // What is written before a loop is fenced and joined before it.
  // CHECK: tile.shared_store
  // CHECK-NEXT: hopper.fence shared
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: scf.for
  tile.shared_store %x, %once : tensor<128xf32, #rows> to !words
  scf.for %k = %i to %i step %i : i32 {
    hopper.bulk_store %once to %p : !words
  }
  // Only the leader knows that the stores have read their buffers. Two writes share one fence.
  // CHECK: hopper.store_wait pending 0
  // CHECK-NEXT: tile.barrier
  // CHECK-COUNT-2: tile.shared_store
  // CHECK-NEXT: hopper.fence shared
  // CHECK-NEXT: tile.barrier
  // CHECK-COUNT-2: hopper.bulk_store
  scf.for %k = %i to %i step %i : i32 {
    hopper.store_wait pending 0
    tile.shared_store %x, %first : tensor<128xf32, #rows> to !words
    tile.shared_store %x, %second : tensor<128xf32, #rows> to !words
    hopper.bulk_store %first to %p : !words
    hopper.bulk_store %second to %p : !words
    hopper.store_commit
  }
  // CHECK: hopper.store_wait pending 0
  // CHECK-NEXT: tile.return
  tile.return
}

//--- fresh.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
#rows = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
!words = !tile.shared<128xf32, #line>

// A loop that makes a buffer anew gets a wait, unless it has one before the write or after the store.
tile.kernel @k(%p: !llvm.ptr, %i: i32) attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : tensor<128xf32, #rows>
  // CHECK: scf.for
  // CHECK-NEXT: hopper.store_commit
  // CHECK-NEXT: hopper.store_wait pending 0
  // CHECK-NEXT: tile.shared_alloc
  scf.for %k = %i to %i step %i : i32 {
    %words = tile.shared_alloc : !words
    tile.shared_store %x, %words : tensor<128xf32, #rows> to !words
    hopper.bulk_store %words to %p : !words
  }
  // CHECK: tile.shared_alloc
  // CHECK-NEXT: hopper.store_wait pending 0
  scf.for %k = %i to %i step %i : i32 {
    %words = tile.shared_alloc : !words
    hopper.store_wait pending 0
    tile.shared_store %x, %words : tensor<128xf32, #rows> to !words
    hopper.bulk_store %words to %p : !words
    hopper.store_commit
  }
  // CHECK: hopper.store_commit
  // CHECK: hopper.store_commit
  // CHECK-NEXT: hopper.store_wait pending 0
  scf.for %k = %i to %i step %i : i32 {
    %words = tile.shared_alloc : !words
    tile.shared_store %x, %words : tensor<128xf32, #rows> to !words
    hopper.bulk_store %words to %p : !words
    hopper.store_commit
    hopper.store_wait pending 0
  }
  // CHECK: hopper.store_wait pending 0
  // CHECK-NEXT: tile.return
  tile.return
}

//--- flight.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
#rows = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
!words = !tile.shared<128xf32, #line>
!pointers = tensor<128x!llvm.ptr, #rows>

// The first buffer is free once a wait leaves only the second's group; the second never is.
// CHECK: tile.shared_bytes = 1024
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  %from = tile.splat %p : !pointers
  // CHECK: tile.shared_alloc {tile.offset = 0
  %first = tile.shared_alloc : !words
  hopper.async_copy %from to %first : !pointers to !words
  hopper.async_commit
  // CHECK: tile.shared_alloc {tile.offset = 512
  %second = tile.shared_alloc : !words
  hopper.async_copy %from to %second : !pointers to !words
  hopper.async_commit
  hopper.async_wait pending 1
  // CHECK: tile.shared_alloc {tile.offset = 0
  // CHECK-NEXT: tile.barrier
  %third = tile.shared_alloc : !words
  hopper.async_copy %from to %third : !pointers to !words
  tile.return
}
