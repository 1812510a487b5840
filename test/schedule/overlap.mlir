// RUN: tilewright-opt %s -split-input-file -tile-set-target -tile-overlap-products | FileCheck %s

#s = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!slot = !tile.shared<64x64xf16, #s>
!slots = !tile.shared<64x64xf16, #s, slots = 3>
!bars = !tile.shared<6xi64, #line>
!sum = tensor<64x64xf32>

// The second product runs one iteration late, and its wait follows the next iteration's arithmetic.
// CHECK-LABEL: @chain
// CHECK: scf.if
// CHECK: hopper.wgmma
// CHECK: math.exp2
// CHECK: scf.for {{.*}} iter_args(%[[SUM:.*]] = %{{.*}}, %[[WEIGHTS:.*]] = %
// CHECK: %[[FIRST:.*]] = hopper.wgmma
// CHECK-NEXT: %[[SECOND:.*]] = hopper.wgmma %[[WEIGHTS]], %{{.*}}, %[[SUM]]
// CHECK-NEXT: hopper.wgmma_wait %[[FIRST]] pending 1
// CHECK-NEXT: hopper.retire
// CHECK-NEXT: math.exp2
// CHECK-NEXT: pmevent
// CHECK-NEXT: hopper.wgmma_wait %[[SECOND]] pending 0
// CHECK: scf.yield
// CHECK: hopper.wgmma
tile.kernel @chain(%out: !llvm.ptr, %n: i32) attributes {num_warps = 4} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant dense<0.0> : !sum
  %fixed = tile.shared_alloc : !slot
  %slots = tile.shared_alloc : !slots
  %bars = tile.shared_alloc : !bars
  hopper.ring_init %bars : !bars holds %slots : !slots
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> !sum : i32 {
    %slot = hopper.consume %bars : !bars to !slot
    %s0 = hopper.wgmma %fixed, %slot : !slot, !slot -> !sum
    %s1 = hopper.wgmma_wait %s0 pending 0 : !sum
    hopper.retire %bars : !bars
    %e = math.exp2 %s1 : !sum
    %w = tile.cast %e : !sum to tensor<64x64xf16>
    %t0 = hopper.wgmma %w, %fixed, %sum : tensor<64x64xf16>, !slot -> !sum
    %t1 = hopper.wgmma_wait %t0 pending 0 : !sum
    scf.yield %t1 : !sum
  }
  %all = tile.splat %out : tensor<64x64x!llvm.ptr>
  tile.store %all, %total : !sum
  tile.return
}

// -----

#s = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!slot = !tile.shared<64x64xf16, #s>
!slots = !tile.shared<64x64xf16, #s, slots = 3>
!bars = !tile.shared<6xi64, #line>
!sum = tensor<64x64xf32>

// Two iterations start together. The original loop remains for an odd last one.
// CHECK-LABEL: @pairs
// CHECK: %[[PAIRED:.*]] = scf.for
// CHECK: %[[FIRST:.*]] = hopper.wgmma
// CHECK: %[[SECOND:.*]] = hopper.wgmma
// CHECK: hopper.wgmma_wait %[[FIRST]] pending 1
// CHECK: arith.maximumf
// CHECK: hopper.wgmma_wait %[[SECOND]] pending 0
// CHECK: arith.maximumf
// CHECK: scf.for {{.*}} iter_args(%{{.*}} = %[[PAIRED]])
tile.kernel @pairs(%out: !llvm.ptr, %n: i32) attributes {num_warps = 4} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %zero = arith.constant dense<0.0> : !sum
  %slots = tile.shared_alloc : !slots
  %bars = tile.shared_alloc : !bars
  hopper.ring_init %bars : !bars holds %slots : !slots
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%most = %zero) -> !sum : i32 {
    %slot = hopper.consume %bars : !bars to !slot
    %s0 = hopper.wgmma %slot, %slot : !slot, !slot -> !sum
    %s1 = hopper.wgmma_wait %s0 pending 0 : !sum
    hopper.retire %bars : !bars
    %next = arith.maximumf %most, %s1 : !sum
    scf.yield %next : !sum
  }
  %all = tile.splat %out : tensor<64x64x!llvm.ptr>
  tile.store %all, %total : !sum
  tile.return
}
