// RUN: split-file %s %t
// RUN: tilewright-opt %t/steps.mlir -tile-lower | FileCheck %t/steps.mlir
// RUN: tilewright-opt %t/unexpanded.mlir -tile-lower -split-input-file -verify-diagnostics
// RUN: tilewright-opt %t/old.mlir -tile-to-nvgpu=target=sm_80 -verify-diagnostics

//--- steps.mlir
#line = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
!words = tensor<128xi32, #line>
!halves = tensor<128xi16, #line>
!pointers = tensor<128x!llvm.ptr, #line>

// CHECK-LABEL: llvm.func @steps
// CHECK-NOT: nvvm.shfl
// CHECK: arith.minui
// CHECK-NEXT: arith.maxui
// CHECK-NEXT: arith.minui
// CHECK-NEXT: arith.maxui
// CHECK-COUNT-4: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.shfl
// CHECK: min.u16x2
// CHECK-NEXT: max.u16x2
// CHECK-NOT: u16x2
tile.kernel @steps(%p: !llvm.ptr) attributes {num_warps = 1} {
  %i = tile.range 0 : !words
  %base = tile.splat %p : !pointers
  %at = tile.addptr %base, %i x i32 : !words
  %x = tile.load %at : !words
  %in_thread = tile.sort_steps %x axis 0 [3] : !words to !words
  %in_warp = tile.sort_steps %in_thread axis 0 [4] : !words to !words
  %narrow = arith.trunci %in_warp : !words to !halves
  %in_pairs = tile.sort_steps %narrow axis 0 [2] : !halves to !halves
  tile.store %at, %in_pairs : !halves
  tile.return
}

//--- unexpanded.mlir
!line = tensor<64xi32, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [2], order = [0]>>
tile.kernel @across_warps() attributes {num_warps = 2} {
  %i = tile.range 0 : !line
  // expected-error @below {{needs data that other threads hold; run -tile-expand first}}
  %0 = tile.sort_steps %i axis 0 [32] : !line to !line
  tile.return
}

// -----

!line = tensor<64xi32, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [2], order = [0]>>
tile.kernel @whole() attributes {num_warps = 2} {
  %i = tile.range 0 : !line
  // expected-error @below {{needs data that other threads hold; run -tile-expand first}}
  %0:2 = tile.sort %i axis 0 : !line to !line, !line
  tile.return
}

//--- old.mlir
#line = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
!line = tensor<32xi16, #line>
tile.kernel @pairs(%p: !llvm.ptr) attributes {num_warps = 1} {
  %at = tile.splat %p : tensor<32x!llvm.ptr, #line>
  %x = tile.load %at : !line
  // expected-error @below {{a sorting step on 16-bit keys}}
  %0 = tile.sort_steps %x axis 0 [1] : !line to !line
  tile.store %at, %0 : !line
  tile.return
}
