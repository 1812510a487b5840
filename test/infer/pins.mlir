// RUN: tilewright-opt %s -split-input-file -tile-infer-layouts -verify-diagnostics | FileCheck %s --implicit-check-not=tile.convert_layout --implicit-check-not=tile.pin

#a = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#b = #tile.blocked<sizePerThread = [8], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
// CHECK-DAG: #[[A:.*]] = #tile.blocked<sizePerThread = [1],
// CHECK-DAG: #[[B:.*]] = #tile.blocked<sizePerThread = [8],

// Pins decide the load and the store, the written conversion stays, and pointers are recomputed.
// CHECK-LABEL: @converted
// CHECK-DAG: tile.range 0 : tensor<256xi32, #[[A]]>
// CHECK-DAG: tile.range 0 : tensor<256xi32, #[[B]]>
// CHECK: %[[V:.*]] = tile.load %{{.*}} : tensor<256xf32, #[[A]]>
// CHECK: %[[W:.*]] = tile.convert_layout %[[V]] {tile.cause = "the kernel asks for it"}
// CHECK: tile.store %{{.*}}, %[[W]] : tensor<256xf32, #[[B]]>
tile.kernel @converted(%x: !llvm.ptr {tile.divisibility = 16}) attributes {num_warps = 1} {
  %i = tile.range 0 : tensor<256xi32>
  %base = tile.splat %x : tensor<256x!llvm.ptr>
  %p = tile.addptr %base, %i x f32 : tensor<256xi32>
  %v = tile.load %p : tensor<256xf32>
  %pinned = tile.pin %v as(#a) : tensor<256xf32>
  %moved = tile.convert_layout %pinned : tensor<256xf32> to tensor<256xf32>
  %w = tile.pin %moved as(#b) : tensor<256xf32>
  tile.store %p, %w : tensor<256xf32>
  tile.return
}

// A conversion that must be free draws an unpinned load to its layout.
// CHECK-LABEL: @free
// CHECK: %[[V:.*]] = tile.load %{{.*}} : tensor<256xf32, #[[A]]>
// CHECK: tile.store %{{.*}}, %[[V]]
tile.kernel @free(%x: !llvm.ptr {tile.divisibility = 16}) attributes {num_warps = 1} {
  %i = tile.range 0 : tensor<256xi32>
  %base = tile.splat %x : tensor<256x!llvm.ptr>
  %p = tile.addptr %base, %i x f32 : tensor<256xi32>
  %v = tile.load %p : tensor<256xf32>
  %moved = tile.convert_layout %v free : tensor<256xf32> to tensor<256xf32>
  %w = tile.pin %moved as(#a) : tensor<256xf32>
  tile.store %p, %w : tensor<256xf32>
  tile.return
}

// Layouts that are written out act as pins.
// CHECK-LABEL: @written
// CHECK: tile.load %{{.*}} : tensor<256xf32, #[[B]]>
// CHECK: tile.convert_layout %{{.*}} to tensor<256xf32, #[[A]]>
// CHECK: tile.store %{{.*}} : tensor<256xf32, #[[A]]>
tile.kernel @written(%x: !llvm.ptr) attributes {num_warps = 1} {
  %i = tile.range 0 : tensor<256xi32>
  %base = tile.splat %x : tensor<256x!llvm.ptr>
  %p = tile.addptr %base, %i x f32 : tensor<256xi32>
  %given = tile.convert_layout %p : tensor<256x!llvm.ptr> to tensor<256x!llvm.ptr, #b>
  %v = tile.load %given : tensor<256xf32, #b>
  %any = tile.convert_layout %v : tensor<256xf32, #b> to tensor<256xf32>
  tile.store %p, %any : tensor<256xf32>
  tile.return
}

// -----

#a = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#b = #tile.blocked<sizePerThread = [8], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
tile.kernel @clash() attributes {num_warps = 1} {
  %i = tile.range 0 : tensor<256xi32>
  // expected-note @below {{pinned to #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]> here}}
  %x = tile.pin %i as(#a) : tensor<256xi32>
  // expected-note @below {{pinned to #tile.blocked<sizePerThread = [8], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]> here}}
  %y = tile.pin %i as(#b) : tensor<256xi32>
  %square = arith.muli %x, %x : tensor<256xi32>
  // expected-error @below {{two pinned layouts clash here; convert one tile to the other's layout, or remove a pin}}
  %sum = arith.addi %square, %y : tensor<256xi32>
  tile.return
}

// -----

#a = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#b = #tile.blocked<sizePerThread = [8], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
tile.kernel @pinned_twice() attributes {num_warps = 1} {
  %i = tile.range 0 : tensor<256xi32>
  // expected-note @below {{pinned to #tile.blocked<sizePerThread = [1],}}
  %x = tile.pin %i as(#a) : tensor<256xi32>
  %square = arith.muli %x, %x : tensor<256xi32>
  // expected-error @below {{two pinned layouts clash here}}
  // expected-note @below {{pinned to #tile.blocked<sizePerThread = [8],}}
  %y = tile.pin %square as(#b) : tensor<256xi32>
  tile.return
}

// -----

#a = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [2], order = [0]>
tile.kernel @other_warps() attributes {num_warps = 4} {
  %i = tile.range 0 : tensor<256xi32>
  // expected-error @below {{the pinned layout spans 2 warps, but 4 warps run here; make the product of its warpsPerCTA 4}}
  %x = tile.pin %i as(#a) : tensor<256xi32>
  tile.return
}
