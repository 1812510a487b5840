// RUN: tilewright-opt %s -tile-allocate-shared -tile-plan-conversions -tile-insert-barriers \
// RUN:   | FileCheck %s --implicit-check-not=tile.barrier

#rows = #tile.blocked<sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#columns = #tile.blocked<sizePerThread = [4, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
#lanes = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#plain = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
!rows = tensor<64x64xf32, #rows>
!columns = tensor<64x64xf32, #columns>
!buffer = !tile.shared<64x64xf32, #plain>
!ring = !tile.shared<64x64xf32, #plain, slots = 2>

// CHECK-LABEL: @as_far_as_the_data_goes
tile.kernel @as_far_as_the_data_goes() attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : !rows
  %b = tile.shared_alloc : !buffer
  // CHECK: tile.shared_store
  // CHECK-NEXT: tile.shared_load
  tile.shared_store %x, %b : !rows to !buffer
  %own = tile.shared_load %b : !buffer to !rows
  // CHECK-NEXT: tile.barrier warp
  // CHECK-NEXT: tile.shared_load
  %neighbours = tile.shared_load %b : !buffer to tensor<64x64xf32, #lanes>
  // CHECK-NEXT: tile.barrier{{$}}
  // CHECK-NEXT: tile.shared_load
  %others = tile.shared_load %b : !buffer to !columns
  tile.return
}

// CHECK-LABEL: @around_the_loop
tile.kernel @around_the_loop(%n: i32) attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : !rows
  %b = tile.shared_alloc : !buffer
  // CHECK: scf.for
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_store
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_load
  scf.for %i = %n to %n step %n : i32 {
    tile.shared_store %x, %b : !rows to !buffer
    %y = tile.shared_load %b : !buffer to !columns
  }
  tile.return
}

// CHECK-LABEL: @a_barrier_that_may_be_skipped_does_not_count
tile.kernel @a_barrier_that_may_be_skipped_does_not_count(%n: i32, %flag: i1) attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : !rows
  %b = tile.shared_alloc : !buffer
  tile.shared_store %x, %b : !rows to !buffer
  // CHECK: scf.for
  // CHECK-NEXT: tile.barrier
  scf.for %i = %n to %n step %n : i32 {
    tile.barrier
  }
  // CHECK: scf.if
  // CHECK-NEXT: tile.barrier
  scf.if %flag {
    tile.barrier
  }
  // CHECK: tile.barrier
  // CHECK-NEXT: tile.shared_load
  %y = tile.shared_load %b : !buffer to !columns
  tile.return
}

// CHECK-LABEL: @slots
tile.kernel @slots(%any: i32) attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : !rows
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %ring = tile.shared_alloc : !ring
  %first = tile.shared_index %ring[%c0] : !ring to !buffer
  %second = tile.shared_index %ring[%c1] : !ring to !buffer
  %either = tile.shared_index %ring[%any] : !ring to !buffer
  // CHECK: tile.shared_store
  // CHECK-NEXT: tile.shared_load
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_load
  tile.shared_store %x, %first : !rows to !buffer
  %y = tile.shared_load %second : !buffer to !columns
  %z = tile.shared_load %either : !buffer to !columns
  tile.return
}

// CHECK-LABEL: @memory_that_is_reused
tile.kernel @memory_that_is_reused() attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : !rows
  // CHECK-COUNT-2: tile.shared_alloc {tile.offset = 0 : i64}
  %old = tile.shared_alloc : !buffer
  %new = tile.shared_alloc : !buffer
  // CHECK-NEXT: tile.shared_load
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.shared_store
  %y = tile.shared_load %old : !buffer to !columns
  tile.shared_store %x, %new : !rows to !buffer
  tile.return
}

// Each conversion starts in memory that the one before it has finished with, so the barriers within them
// are enough.
// CHECK-LABEL: @conversions_in_a_loop
tile.kernel @conversions_in_a_loop(%n: i32) attributes {num_warps = 4} {
  %small = arith.constant dense<1.0> : tensor<32x32xf32, #rows>
  scf.for %i = %n to %n step %n : i32 {
    %y = tile.convert_layout %small : tensor<32x32xf32, #rows> to tensor<32x32xf32, #columns>
    %z = tile.convert_layout %y : tensor<32x32xf32, #columns> to tensor<32x32xf32, #rows>
  }
  tile.return
}
