// RUN: split-file %s %t
// RUN: tilewright-opt %t/order.mlir -tile-expand -tile-allocate-shared -tile-plan-conversions \
// RUN:   -tile-insert-barriers | FileCheck %t/order.mlir --implicit-check-not=tile.barrier
// RUN: tilewright-opt %t/width.mlir -tile-to-nvgpu | FileCheck %t/width.mlir --implicit-check-not=.shared.
// RUN: tilewright-opt %t/random.mlir -tile-to-nvgpu | FileCheck %t/random.mlir --implicit-check-not=lg2

//--- order.mlir
#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
!t = tensor<128xi32, #l>
!b = !tile.shared<128xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>

// CHECK-LABEL: @only_accumulations_commute
tile.kernel @only_accumulations_commute() attributes {num_warps = 4} {
  %i = tile.range 0 : !t
  %b = tile.shared_alloc : !b
  // CHECK: tile.shared_scatter
  tile.shared_scatter %i, %b[%i] : !t to !b
  // CHECK-NEXT: tile.barrier
  // CHECK-COUNT-2: tile.shared_atomic add
  %0 = tile.shared_atomic add %b[%i], %i : !b, !t
  %1 = tile.shared_atomic add %b[%i], %i : !b, !t
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_atomic max
  %2 = tile.shared_atomic max %b[%i], %i : !b, !t
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_atomic max
  %seen = tile.shared_atomic max %b[%i], %i : !b, !t
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_atomic exchange
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_atomic exchange
  %3 = tile.shared_atomic exchange %b[%i], %seen : !b, !t
  %4 = tile.shared_atomic exchange %b[%i], %i : !b, !t
  // CHECK-NEXT: tile.barrier
  // CHECK-COUNT-2: tile.shared_gather
  %5 = tile.shared_gather %b[%i] : !b to !t
  %6 = tile.shared_gather %b[%5] : !b to !t
  tile.return
}

// CHECK-LABEL: @histogram
// CHECK: tile.shared_store
// CHECK: tile.barrier
// CHECK-NEXT: tile.shared_atomic add
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.shared_load
tile.kernel @histogram() attributes {num_warps = 4} {
  %i = tile.range 0 : !t
  %counts = tile.histogram %i : !t to tensor<24xi32, #l>
  tile.return
}

//--- width.mlir
#l = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
!t = tensor<128xi32, #l>
#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>

tile.kernel @width() attributes {num_warps = 1} {
  %i = tile.range 0 : !t
  %odd = tile.range 1 : !t
  %b = tile.shared_alloc : !tile.shared<96xi32, #s>
  %short = tile.shared_alloc : !tile.shared<6xi32, #s>
  // CHECK: st.shared.v4.b32
  tile.shared_scatter %i, %b[%i] : !t to !tile.shared<96xi32, #s>
  // CHECK-COUNT-4: ld.shared.b32
  %x = tile.shared_gather %b[%odd] : !tile.shared<96xi32, #s> to !t
  // A run of four would straddle the end.
  // CHECK-COUNT-2: st.shared.v2.b32
  tile.shared_scatter %x, %short[%i] : !t to !tile.shared<6xi32, #s>
  // CHECK-COUNT-4: atom.relaxed.cta.shared.add.u32
  %old = tile.shared_atomic add %b[%x], %i : !tile.shared<96xi32, #s>, !t
  // CHECK-COUNT-4: red.relaxed.cta.shared.max.s32
  %unused = tile.shared_atomic max %b[%x], %old : !tile.shared<96xi32, #s>, !t
  tile.return
}

//--- random.mlir
#l = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>

// Four neighbours are one block, and so two pairs.
// CHECK-COUNT-2: lg2.approx
// CHECK-NOT: arith.select
tile.kernel @normal(%p: !llvm.ptr, %seed: i64) attributes {num_warps = 1} {
  %i = tile.range 0 : tensor<128xi32, #l>
  %seeds = tile.splat %seed : tensor<128xi64, #l>
  %x = tile.random_normal %seeds, %i : tensor<128xi32, #l>
  %base = tile.splat %p : tensor<128x!llvm.ptr, #l>
  %to = tile.addptr %base, %i x f32 : tensor<128xi32, #l>
  tile.store %to, %x : tensor<128xf32, #l>
  tile.return
}
