// RUN: split-file %s %t
// RUN: tilewright-opt %t/place.mlir -hopper-place-descriptors | tilewright-opt | FileCheck %t/place.mlir
// RUN: tilewright-opt %t/lower.mlir | tilewright-opt -tile-to-nvgpu | FileCheck %t/lower.mlir
// RUN: tilewright-opt %t/errors.mlir -tile-to-nvgpu=target=sm_80 -split-input-file -verify-diagnostics

//--- place.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!d = !hopper.descriptor<!tile.shared<64xi32, #line>, rank = 1>

// CHECK-LABEL: @hoisted
// CHECK-SAME: %[[SCRATCH:[a-z0-9]+]]: !llvm.ptr {tile.derived = {scratch = 384 : i64}}
tile.kernel @hoisted(%p: !llvm.ptr, %n: i32, %unit: i64) attributes {num_warps = 1} {
  // CHECK: %[[STAGING:.+]] = tile.shared_alloc
  // CHECK: arith.addi
  // CHECK-NEXT: %[[ONCE:.+]] = hopper.write_descriptor {{.*}} to %[[SCRATCH]] slot 0 of 3 via %[[STAGING]] :
  // CHECK-NEXT: scf.for
  scf.for %i = %n to %n step %n : i32 {
    %twice = arith.addi %n, %n : i32
    %a = hopper.make_descriptor %p shape [%twice] strides [%unit] : !d
    %b = hopper.make_descriptor %p shape [%twice] strides [%unit] : !d
    // CHECK-COUNT-2: hopper.descriptor_prefetch %[[ONCE]]
    hopper.descriptor_prefetch %a : !d
    hopper.descriptor_prefetch %b : !d
    // CHECK: hopper.write_descriptor {{.*}} slot 1 of 3
    %changing = hopper.make_descriptor %p shape [%i] strides [%unit] : !d
    hopper.descriptor_prefetch %changing : !d
    // CHECK: hopper.write_descriptor {{.*}} slot 2 of 3
    %rare = hopper.make_descriptor %p shape [%n] strides [%unit] rare : !d
    hopper.descriptor_prefetch %rare : !d
  }
  tile.return
}

// CHECK-LABEL: @carried
tile.kernel @carried(%p: !llvm.ptr, %n: i32, %unit: i64, %given: !d) attributes {num_warps = 1} {
  // CHECK: iter_args(%[[OLD:[a-z0-9]+]] =
  scf.for %i = %n to %n step %n iter_args(%old = %given) -> !d : i32 {
    // CHECK: hopper.write_descriptor {{.*}} slot 0 of 2 via %{{[a-z0-9]+}} keeping %[[OLD]] :
    %new = hopper.make_descriptor %p shape [%i] strides [%unit] : !d
    hopper.descriptor_prefetch %old : !d
    scf.yield %new : !d
  }
  tile.return
}

// CHECK-LABEL: @none
// CHECK-NOT: scratch
tile.kernel @none(%p: !llvm.ptr, %n: i32, %unit: i64) attributes {num_warps = 1} {
  %unused = hopper.make_descriptor %p shape [%n] strides [%unit] : !d
  tile.return
}

//--- lower.mlir
#rows = #tile.swizzled<vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]>
!tile = !tile.shared<16x64xbf16, #rows>
!d = !hopper.descriptor<!tile, rank = 2, nan>

tile.kernel @k(%p: !llvm.ptr, %m: i32, %n: i32, %stride: i64) attributes {num_warps = 4} {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1 : i64
  %buffer = tile.shared_alloc : !tile
  // CHECK: tensormap.replace.tile.rank.shared::cta.b1024.b32 [$0], 1;
  // CHECK: box_dim.shared::cta.b1024.b32 [$0], 0, 64;
  // CHECK: box_dim.shared::cta.b1024.b32 [$0], 1, 16;
  // CHECK: global_stride.shared::cta.b1024.b64 [$0], 0, $1;
  // CHECK: elemtype.shared::cta.b1024.b32 [$0], 10;
  // CHECK: swizzle_mode.shared::cta.b1024.b32 [$0], 3;
  // CHECK: fill_mode.shared::cta.b1024.b32 [$0], 1;
  // CHECK: nvvm.cp.async.bulk.commit.group
  // CHECK-NEXT: nvvm.cp.async.bulk.wait_group 0 {read}
  // CHECK: tensormap.cp_fenceproxy
  // CHECK-NEXT: fence.proxy.tensormap::generic.acquire.gpu
  // CHECK-NEXT: nvvm.cp.async.bulk.commit.group
  %d = hopper.make_descriptor %p shape [%m, %n] strides [%stride, %one] : !d
  // CHECK: nvgpu.tma.async.store
  hopper.tma_store %buffer to %d[%c0, %c0] : !tile, !d
  // CHECK: scf.for
  // CHECK: red.global.add.noftz.bf16
  // CHECK: fence.proxy.async.global
  hopper.store_part %buffer from [%c0, %c0] to [%m, %n] at %p strides [%stride, %one] reduce add : !tile
  // CHECK-NOT: st.global
  hopper.store_part %buffer from [%c0, %c0] to [%c0, %c0] at %p strides [%stride, %one] : !tile
  tile.return
}

//--- errors.mlir
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!d = !hopper.descriptor<!tile.shared<64xi32, #line>, rank = 2>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %s: i64) attributes {num_warps = 1} {
  // expected-error @below {{describes a tensor of rank 2; give an extent and a stride for each}}
  %d = hopper.make_descriptor %p shape [%n] strides [%s] : !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!d = !hopper.descriptor<!tile.shared<64xi32, #line>, rank = 1>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %s: i64) attributes {num_warps = 1} {
  // expected-error @below {{TMA needs sm_90a}}
  %d = hopper.make_descriptor %p shape [%n] strides [%s] : !d
  hopper.descriptor_prefetch %d : !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %s: i64) attributes {num_warps = 1} {
  %staging = tile.shared_alloc : !words
  // expected-error @below {{give it a whole buffer of 128 bytes}}
  %d = hopper.write_descriptor %p shape [%n] strides [%s] to %p slot 0 of 1 via %staging : !words, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<32xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %s: i64, %old: !d) attributes {num_warps = 1} {
  %staging = tile.shared_alloc : !words
  // expected-error @below {{needs 2 slots from 1 on, but a block has 2}}
  %d = hopper.write_descriptor %p shape [%n] strides [%s] to %p slot 1 of 2 via %staging
      keeping %old : !d : !words, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<32xf32, #line>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %s: i64) attributes {num_warps = 1} {
  %buffer = tile.shared_alloc : !words
  // expected-error @below {{stores a buffer of rank 1; give a begin, an end and a stride for each}}
  hopper.store_part %buffer from [%n, %n] to [%n, %n] at %p strides [%s, %s] : !words
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<32xf32, #line>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %s: i64) attributes {num_warps = 1} {
  %buffer = tile.shared_alloc : !words
  // expected-error @below {{cannot reduce f32 with 'min'}}
  hopper.store_part %buffer from [%n] to [%n] at %p strides [%s] reduce min : !words
  tile.return
}
