// RUN: split-file %s %t
// RUN: tilewright-opt %t/async.mlir -tile-to-nvgpu | FileCheck %t/async.mlir
// RUN: tilewright-opt %t/tma.mlir -tile-to-nvgpu | FileCheck %t/tma.mlir
// RUN: tilewright-opt %t/tma.mlir -tile-to-nvvm | FileCheck %t/tma.mlir --check-prefix=NVVM
// RUN: tilewright-opt %t/options.mlir -tile-to-nvgpu=target=sm_100a | FileCheck %t/options.mlir

//--- async.mlir
#rows = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<128xf32, #line>
!pointers = tensor<128x!llvm.ptr, #rows>

tile.kernel @k(%p: !llvm.ptr {tile.element = f32, tile.divisibility = 16}) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  %i = tile.range 0 : tensor<128xi32, #rows>
  %base = tile.splat %p : !pointers
  %from = tile.addptr %base, %i x f32 : tensor<128xi32, #rows>
  // CHECK: nvgpu.device_async_copy {{.*}}, 16, %{{[a-z0-9_]+}} : memref<16xi8, 1> to memref<16xi8, 3>
  hopper.async_copy %from to %words : !pointers to !words
  // CHECK: nvgpu.device_async_copy {{.*}} {bypassL1}
  hopper.async_copy %from to %words cache global : !pointers to !words
  // CHECK-COUNT-2: nvgpu.device_async_copy {{.*}} memref<8xi8, 3>
  hopper.async_copy %from to %words bits 64 : !pointers to !words
  // CHECK: createpolicy.fractional.L2::evict_first
  // CHECK: cp.async.cg.shared.global.L2::cache_hint [$0], [$1], 16, $2, $3;
  hopper.async_copy %from to %words cache streaming : !pointers to !words
  // CHECK: nvvm.cp.async.commit.group
  hopper.async_commit
  // CHECK: nvvm.cp.async.wait.group 1
  hopper.async_wait pending 1
  tile.return
}

//--- tma.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<1xi64, #line>
!wide = !tile.shared<8x128xf16, #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>>
!plain = !tile.shared<8x24xf16, #tile.mma_shared<swizzlingByteWidth = 0, elementBitWidth = 16>>
!narrow = !tile.shared<8x32xf16, #tile.mma_shared<swizzlingByteWidth = 64, elementBitWidth = 16>>
!w = !hopper.descriptor<!wide, rank = 3>
!p = !hopper.descriptor<!plain, rank = 2>
!n = !hopper.descriptor<!narrow, rank = 2>

// CHECK: \22box\22:[1,8,64]
// CHECK: llvm.func @k(%{{.*}}: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}
// NVVM-NOT: nvgpu
tile.kernel @k(%w: !w, %p: !p, %n: !n, %i: i32, %mask: i16) attributes {num_warps = 4, cluster_size = 2} {
  %bars = tile.shared_alloc : !bars
  %wide = tile.shared_alloc : !wide
  %plain = tile.shared_alloc : !plain
  %narrow = tile.shared_alloc : !narrow
  // CHECK: nvgpu.tma.prefetch.descriptor
  hopper.descriptor_prefetch %w : !w
  // A tile of two swizzled columns takes two boxes, by one elected thread.
  // CHECK: elect.sync
  // CHECK-COUNT-2: nvgpu.tma.async.load {{.*}} multicast_mask = {{.*}}swizzle = swizzle_128b{{.*}} -> memref<1x8x64xi16, 3>
  // NVVM-COUNT-2: cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
  hopper.tma_load %w[%i, %i, %i] to %wide signal %bars[%i] multicast %mask : !w, !wide, !bars
  // CHECK: nvgpu.tma.async.load {{.*}}swizzle = none{{.*}} -> memref<8x24xi16, 3>
  hopper.tma_load %p[%i, %i] to %plain signal %bars[%i] : !p, !plain, !bars
  // CHECK: "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];"
  hopper.tma_load %n[%i, %i] to %narrow signal %bars[%i] : !n, !narrow, !bars
  // CHECK: mbarrier.try_wait.parity
  hopper.mbarrier_wait %bars[%i] parity %i : !bars
  // CHECK-COUNT-2: nvgpu.tma.async.store {{.*}}swizzle = swizzle_128b
  hopper.tma_store %wide to %w[%i, %i, %i] : !wide, !w
  // CHECK: nvgpu.tma.async.store {{.*}}swizzle = none
  hopper.tma_store %plain to %p[%i, %i] : !plain, !p
  // CHECK: nvvm.cp.async.bulk.commit.group
  hopper.store_commit
  // CHECK: nvvm.cp.async.bulk.wait_group 1 {read}
  hopper.store_wait pending 1
  // CHECK: nvvm.cp.async.bulk.wait_group 0{{$}}
  hopper.store_wait pending 0 written
  tile.return
}

//--- options.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<1xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>

tile.kernel @k(%p: !llvm.ptr, %i: i32, %policy: i64, %mask: i16) attributes {num_warps = 1, cluster_size = 2} {
  %bars = tile.shared_alloc : !bars
  %words = tile.shared_alloc : !words
  // CHECK: fence.proxy.tensormap::generic.acquire.sys [$0], 128;
  %d = hopper.descriptor_at %p : !d
  // CHECK: complete_tx::bytes.multicast::cluster.cta_group::2.L2::cache_hint [$0], [$1, {$2}], [$3], $4, $5;
  hopper.tma_load %d[%i] to %words signal %bars[%i] multicast %mask policy %policy cta_group 2
      : !d, !words, !bars
  // CHECK: cp.reduce.async.bulk.tensor.1d.global.shared::cta.inc.tile.bulk_group.L2::cache_hint [$0, {$1}], [$2], $3;
  hopper.tma_store %words to %d[%i] reduce inc evict last : !words, !d
  // CHECK: cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [$0], [$1], $2, [$3], $4;
  hopper.bulk_load %p to %words signal %bars[%i] multicast %mask : !words, !bars
  // CHECK: cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [$0], [$1], $2, $3;
  hopper.bulk_store %words to %p policy %policy : !words
  // CHECK: mapa.shared::cluster.u32
  // CHECK: mbarrier.arrive.shared::cluster.b64 _, [$0];
  hopper.mbarrier_arrive %bars[%i] by warp block %i : !bars
  // CHECK: nvvm.cluster.arrive.relaxed
  hopper.cluster_arrive relaxed
  // CHECK: nvvm.cluster.wait
  hopper.cluster_wait
  tile.return
}
