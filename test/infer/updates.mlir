// RUN: tilewright-opt %s -tile-order-updates \
// RUN:   | FileCheck %s --implicit-check-not=tile.barrier --implicit-check-not=tile.unordered_updates
// RUN: tilewright-opt %s -tile-assign-layouts | FileCheck %s --check-prefix=ASSIGN --implicit-check-not=tile.barrier

#one = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
#two = #tile.blocked<sizePerThread = [2], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>

// CHECK-LABEL: @in_another_layout
tile.kernel @in_another_layout(%x: !llvm.ptr, %y: !llvm.ptr, %flag: i1)
    attributes {num_warps = 4, tile.unordered_updates} {
  %read = tile.splat %x : tensor<256x!llvm.ptr, #one>
  %written = tile.splat %x : tensor<256x!llvm.ptr, #two>
  %other = tile.splat %y : tensor<256x!llvm.ptr, #two>
  %zeros = arith.constant dense<0.0> : tensor<256xf32, #two>
  scf.if %flag {
    %old = tile.load %read : tensor<256xf32, #one>
    // CHECK: tile.load
    // CHECK-NEXT: tile.store
    tile.store %read, %old : tensor<256xf32, #one>
  }
  // CHECK: tile.store
  // CHECK-NEXT: tile.barrier
  // CHECK-NEXT: tile.store
  tile.store %other, %zeros : tensor<256xf32, #two>
  tile.store %written, %zeros : tensor<256xf32, #two>
  tile.return
}

// CHECK-LABEL: @from_the_condition_to_the_body
tile.kernel @from_the_condition_to_the_body(%x: !llvm.ptr, %flag: i1)
    attributes {num_warps = 4, tile.unordered_updates} {
  %read = tile.splat %x : tensor<256x!llvm.ptr, #one>
  %written = tile.splat %x : tensor<256x!llvm.ptr, #two>
  %zeros = arith.constant dense<0.0> : tensor<256xf32, #two>
  scf.while : () -> () {
    %old = tile.load %read : tensor<256xf32, #one>
    scf.condition(%flag)
  } do {
    // CHECK: } do {
    // CHECK-NEXT: tile.barrier
    tile.store %written, %zeros : tensor<256xf32, #two>
    scf.yield
  }
  tile.return
}

// CHECK-LABEL: @layouts_by_the_author
// ASSIGN-LABEL: @layouts_by_the_author
// ASSIGN-NOT: tile.unordered_updates
tile.kernel @layouts_by_the_author(%x: !llvm.ptr) attributes {num_warps = 4} {
  %read = tile.splat %x : tensor<256x!llvm.ptr, #one>
  %written = tile.splat %x : tensor<256x!llvm.ptr, #two>
  %old = tile.load %read : tensor<256xf32, #one>
  %moved = tile.convert_layout %old : tensor<256xf32, #one> to tensor<256xf32, #two>
  tile.store %written, %moved : tensor<256xf32, #two>
  tile.return
}

// Four warps hold copies of this tile, so it needs a barrier. Inference only marks the kernel.
// ASSIGN-LABEL: @inferred
// ASSIGN-SAME: tile.unordered_updates
// RUN: tilewright-opt %s -tile-infer-layouts | FileCheck %s --check-prefix=BOTH
// BOTH-LABEL: @inferred
// BOTH: tile.load
// BOTH-NEXT: tile.barrier
// BOTH-NEXT: tile.store
tile.kernel @inferred(%x: !llvm.ptr) attributes {num_warps = 4} {
  %pointers = tile.splat %x : tensor<32x!llvm.ptr>
  %old = tile.load %pointers : tensor<32xf32>
  tile.store %pointers, %old : tensor<32xf32>
  tile.return
}
