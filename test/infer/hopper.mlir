// RUN: tilewright-opt %s -split-input-file -tile-infer-layouts -verify-diagnostics | FileCheck %s --implicit-check-not=tile.convert_layout

#shared = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
!q = !tile.shared<64x64xf16, #shared>
!k = !tile.shared<64x128xf16, #shared>
!v = !tile.shared<128x64xf16, #shared>

// Two products of different widths share their rows, and the scores feed the second where they lie.
// The role has its own copy of the constant, in its own warps.
// CHECK: #mma = #tile.mma<version = 3, warpsPerCTA = [4, 1]
// CHECK-LABEL: @attention
// CHECK: hopper.role "consumer"
// CHECK: arith.constant dense<0.000000e+00> : tensor<64x64xf32, #mma>
// CHECK: hopper.wgmma_wait {{.*}} : tensor<64x128xf32, #mma>, tensor<64x64xf32, #mma>
// CHECK: tile.shared_store %{{.*}} : tensor<64x64xf16, #mma>
tile.kernel @attention(%n: i32) attributes {num_warps = 12} {
  %q = tile.shared_alloc : !q
  %k = tile.shared_alloc : !k
  %v = tile.shared_alloc : !v
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %one = arith.constant 1 : i32
  hopper.roles {
    hopper.role "consumer" warps 4 {
      %last = scf.for %i = %one to %n step %one iter_args(%acc = %zero) -> (tensor<64x64xf32>) : i32 {
        %started = hopper.wgmma %q, %k : !q, !k -> tensor<64x128xf32>
        %s, %o = hopper.wgmma_wait %started, %acc pending 0 : tensor<64x128xf32>, tensor<64x64xf32>
        %top = tile.reduce %s axis 1 : tensor<64x128xf32> to tensor<64xf32> {
        ^bb0(%a: f32, %b: f32):
          %c = arith.maxnumf %a, %b : f32
          tile.yield %c : f32
        }
        %column = tile.expand_dims %top axis 1 : tensor<64xf32> to tensor<64x1xf32>
        %scale = tile.broadcast %column : tensor<64x1xf32> to tensor<64x64xf32>
        %scaled = arith.mulf %o, %scale : tensor<64x64xf32>
        %p = tile.cast %s : tensor<64x128xf32> to tensor<64x128xf16>
        %next = hopper.wgmma %p, %v, %scaled : tensor<64x128xf16>, !v -> tensor<64x64xf32>
        scf.yield %next : tensor<64x64xf32>
      }
      %done = hopper.wgmma_wait %last pending 0 : tensor<64x64xf32>
      %half = tile.cast %done : tensor<64x64xf32> to tensor<64x64xf16>
      tile.shared_store %half, %q : tensor<64x64xf16> to !q
    }
  }
  tile.return
}

// -----

#shared = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#rows = #tile.blocked<sizePerThread = [1, 4], threadsPerWarp = [2, 16], warpsPerCTA = [4, 1], order = [1, 0]>
!buffer = !tile.shared<64x64xf16, #shared>

// A pin that wgmma cannot honour takes effect after the wait, never while the sum is in flight.
// CHECK-LABEL: @pinned_after_flight
// CHECK: scf.for {{.*}} -> (tensor<64x64xf32, #mma>)
// CHECK: %[[DONE:.*]] = hopper.wgmma_wait
// CHECK-NEXT: tile.convert_layout %[[DONE]] {{.*}} to tensor<64x64xf32, #blocked>
tile.kernel @pinned_after_flight(%n: i32) attributes {num_warps = 4} {
  %a = tile.shared_alloc : !buffer
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %one = arith.constant 1 : i32
  %last = scf.for %i = %one to %n step %one iter_args(%acc = %zero) -> (tensor<64x64xf32>) : i32 {
    %next = hopper.wgmma %a, %a, %acc : !buffer, !buffer -> tensor<64x64xf32>
    scf.yield %next : tensor<64x64xf32>
  }
  %done = hopper.wgmma_wait %last pending 0 : tensor<64x64xf32>
  %pinned = tile.pin %done as(#rows) : tensor<64x64xf32>
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>

// cp.async keeps its 16 bytes, even if that leaves threads with nothing to copy.
// CHECK: #blocked = #tile.blocked<sizePerThread = [8],
// CHECK-LABEL: @small_copy
// CHECK: hopper.async_copy {{.*}} : tensor<128x!llvm.ptr, #blocked>
tile.kernel @small_copy(%x: !llvm.ptr {tile.divisibility = 16}) attributes {num_warps = 4} {
  %buffer = tile.shared_alloc : !tile.shared<128xf16, #line>
  %i = tile.range 0 : tensor<128xi32>
  %base = tile.splat %x : tensor<128x!llvm.ptr>
  %p = tile.addptr %base, %i x f16 : tensor<128xi32>
  hopper.async_copy %p to %buffer : tensor<128x!llvm.ptr> to !tile.shared<128xf16, #line>
  tile.return
}

// -----

tile.kernel @twelve_warps(%p: !llvm.ptr) attributes {num_warps = 12} {
  %base = tile.splat %p : tensor<128x!llvm.ptr>
  // expected-error @below {{12 warps run here, but a tile needs a power of two; use 8, or split them into roles}}
  %x = tile.load %base : tensor<128xf32>
  tile.return
}
