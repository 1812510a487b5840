// RUN: tilewright-opt %s -hopper-check-products | FileCheck %s

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
!a = tensor<64x64xf16>
!b = !tile.shared<64x64xf16, #k>
!sum = tensor<64x64xf32>

// The next trip overwrites A. The product that started after the one that reads it may go on.
// CHECK-LABEL: @recomputed
// CHECK: scf.for
// CHECK-NEXT: hopper.wgmma_wait pending 1
// CHECK-NEXT: tile.shared_load
tile.kernel @recomputed(%trips: i32) attributes {num_warps = 4} {
  %b = tile.shared_alloc : !b
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  scf.for %trip = %c0 to %trips step %c1 : i32 {
    %a = tile.shared_load %b : !b to !a
    %first = hopper.wgmma %a, %b : !a, !b -> !sum
    %second = hopper.wgmma %b, %b : !b, !b -> !sum
  }
  tile.return
}

// CHECK-LABEL: @invariant
// CHECK-NOT: hopper.wgmma_wait
tile.kernel @invariant(%trips: i32) attributes {num_warps = 4} {
  %b = tile.shared_alloc : !b
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %a = tile.shared_load %b : !b to !a
  scf.for %trip = %c0 to %trips step %c1 : i32 {
    %sum = hopper.wgmma %a, %b : !a, !b -> !sum
  }
  tile.return
}

// The next A would share the carried one's registers. The wait keeps the two apart.
// CHECK-LABEL: @carried
// CHECK: hopper.wgmma %[[A:[a-z0-9]+]],
// CHECK-NEXT: arith.addf
// CHECK-NEXT: hopper.wgmma_wait %{{.*}}, %[[A]] pending 0
tile.kernel @carried(%trips: i32) attributes {num_warps = 4} {
  %b = tile.shared_alloc : !b
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %first = tile.shared_load %b : !b to !a
  scf.for %trip = %c0 to %trips step %c1 iter_args(%a = %first) -> !a : i32 {
    %sum = hopper.wgmma %a, %b : !a, !b -> !sum
    %next = arith.addf %a, %a : !a
    %done = hopper.wgmma_wait %sum pending 0 : !sum
    scf.yield %next : !a
  }
  tile.return
}
