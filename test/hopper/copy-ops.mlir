// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s
// RUN: tilewright-opt %s -mlir-print-op-generic | tilewright-opt | FileCheck %s

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<4xi64, #line>
!words = !tile.shared<64xi32, #line>
!signed = !hopper.descriptor<!words, rank = 2, signed>

// CHECK: !hopper.descriptor<!tile.shared<64xi32, #shared>, rank = 2, signed>
// CHECK-SAME: !hopper.descriptor<!tile.shared<64xf32, #shared>, rank = 1, nan>
tile.kernel @all(%d: !signed, %nan: !hopper.descriptor<!tile.shared<64xf32, #line>, rank = 1, nan>,
                 %p: !llvm.ptr, %i: i32, %n: i64, %m: i16, %t: i1)
    attributes {num_warps = 1, cluster_size = 2} {
  %bars = tile.shared_alloc : !bars
  %words = tile.shared_alloc : !words
  // CHECK: hopper.mbarrier_init %{{.*}} count 1 then 4 cluster
  hopper.mbarrier_init %bars count 1 then 4 cluster : !bars
  // CHECK: hopper.mbarrier_arrive %{{.*}} by warp count 2 block
  hopper.mbarrier_arrive %bars[%i] by warp count 2 block %i : !bars
  // CHECK: hopper.mbarrier_arrive %{{.*}} by leader expect %{{.*}} everywhere
  hopper.mbarrier_arrive %bars[%i] by leader expect %i everywhere : !bars
  // CHECK: hopper.mbarrier_wait %{{.*}} leader : {{.*}} guards
  hopper.mbarrier_wait %bars[%i] parity %i leader : !bars guards %words : !words
  // CHECK: hopper.tma_load {{.*}} multicast %{{.*}} policy %{{.*}} cta_group 2
  hopper.tma_load %d[%i, %i] to %words signal %bars[%i] multicast %m policy %n cta_group 2
      : !signed, !words, !bars
  // CHECK: hopper.tma_store {{.*}} reduce min evict last edge %{{.*}}[%{{.*}}] [%{{.*}}]
  hopper.tma_store %words to %d[%i, %i] reduce min evict last edge %p [%n, %n] [%n, %n]
      : !words, !signed
  // CHECK: hopper.bulk_load {{.*}} bytes %{{.*}} multicast %{{.*}} evict first
  hopper.bulk_load %p to %words signal %bars[%i] bytes %i multicast %m evict first : !words, !bars
  // CHECK: hopper.store_wait pending 1 written
  hopper.store_wait pending 1 written
  %pointers = tile.splat %p : tensor<64x!llvm.ptr>
  %mask = tile.splat %t : tensor<64xi1>
  // CHECK: hopper.async_copy %{{.*}} mask %{{.*}} prefix to %{{.*}} bits 64 cache streaming
  hopper.async_copy %pointers mask %mask prefix to %words bits 64 cache streaming
      : tensor<64x!llvm.ptr> to !words
  // CHECK: hopper.async_arrive %{{.*}} counted
  hopper.async_arrive %bars[%i] counted : !bars
  // CHECK: hopper.ring_init %{{.*}} consumers 1 multicast : {{.*}} holds
  hopper.ring_init %bars consumers 1 multicast : !bars holds %words : !words
  tile.return
}
