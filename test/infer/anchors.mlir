// RUN: tilewright-opt %s -split-input-file -tile-infer-layouts | FileCheck %s --implicit-check-not=tile.convert_layout
// A second run has nothing to do.
// RUN: tilewright-opt %s -split-input-file -tile-infer-layouts -tile-infer-layouts | FileCheck %s --implicit-check-not=tile.convert_layout

// The 256 binary positions of a row of 768 keep all 128 threads busy.
// CHECK: #blocked = #tile.blocked<sizePerThread = [2], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
// CHECK-LABEL: @odd_row
// CHECK: tile.load %{{.*}} : tensor<768xf32, #blocked>
// CHECK: tile.store %{{.*}} : tensor<768xf32, #blocked>
tile.kernel @odd_row(%x: !llvm.ptr {tile.divisibility = 16}) attributes {num_warps = 4} {
  %i = tile.range 0 : tensor<768xi32>
  %base = tile.splat %x : tensor<768x!llvm.ptr>
  %p = tile.addptr %base, %i x f32 : tensor<768xi32>
  %v = tile.load %p : tensor<768xf32>
  %e = math.exp %v : tensor<768xf32>
  tile.store %p, %e : tensor<768xf32>
  tile.return
}

// -----

// Both sides are coalesced, the narrower tile is the one that moves, and no index is converted.
// CHECK-DAG: #[[ROWS:.*]] = #tile.blocked<sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
// CHECK-DAG: #[[COLUMNS:.*]] = #tile.blocked<sizePerThread = [4, 1], threadsPerWarp = [16, 2], warpsPerCTA = [1, 4], order = [0, 1]>
// CHECK-LABEL: @transposing_copy
// CHECK: %[[V:.*]] = tile.load %{{.*}} : tensor<64x64xf16, #[[ROWS]]>
// CHECK: tile.convert_layout %[[V]]
// CHECK-SAME: the tile comes in the layout that coalesces the load at line {{[0-9]+}}, and is needed in the one that coalesces the store at line
// CHECK: tile.store %{{.*}} : tensor<64x64xf32, #[[COLUMNS]]>
tile.kernel @transposing_copy(%x: !llvm.ptr {tile.divisibility = 16}, %y: !llvm.ptr {tile.divisibility = 16}) attributes {num_warps = 4} {
  %flat = tile.range 0 : tensor<4096xi32>
  %i = tile.reshape %flat : tensor<4096xi32> to tensor<64x64xi32>
  %r = tile.range 0 : tensor<64xi32>
  %column = tile.expand_dims %r axis 1 : tensor<64xi32> to tensor<64x1xi32>
  %row = tile.expand_dims %r axis 0 : tensor<64xi32> to tensor<1x64xi32>
  %stride = arith.constant dense<64> : tensor<1x64xi32>
  %starts = arith.muli %row, %stride : tensor<1x64xi32>
  %down = tile.broadcast %column : tensor<64x1xi32> to tensor<64x64xi32>
  %across = tile.broadcast %starts : tensor<1x64xi32> to tensor<64x64xi32>
  %j = arith.addi %down, %across : tensor<64x64xi32>
  %xs = tile.splat %x : tensor<64x64x!llvm.ptr>
  %ys = tile.splat %y : tensor<64x64x!llvm.ptr>
  %p = tile.addptr %xs, %i x f16 : tensor<64x64xi32>
  %q = tile.addptr %ys, %j x f32 : tensor<64x64xi32>
  %v = tile.load %p : tensor<64x64xf16>
  %wide = arith.extf %v : tensor<64x64xf16> to tensor<64x64xf32>
  tile.store %q, %wide : tensor<64x64xf32>
  tile.return
}

// -----

// Shared buffers are read in the operands' layouts, and the accumulator stays put in loops and
// branches.
// CHECK: #mma = #tile.mma<version = 2, warpsPerCTA = [2, 2], instrShape = [16, 8]>
// CHECK-LABEL: @product
// CHECK: scf.while {{.*}} -> (i32, tensor<64x64xf32, #mma>)
// CHECK: tile.shared_load {{.*}} #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>>
// CHECK: tile.shared_load {{.*}} #tile.dot_operand<opIdx = 1, parent = #mma, kWidth = 2>>
// CHECK: scf.if %{{.*}} -> (tensor<64x64xf32, #mma>)
// CHECK: tile.shared_store %{{.*}} : tensor<64x64xf32, #mma>
#plain = #tile.swizzled<vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]>
tile.kernel @product(%n: i32, %flag: i1) attributes {num_warps = 4} {
  %in = tile.shared_alloc : !tile.shared<64x64xf16, #plain>
  %out = tile.shared_alloc : !tile.shared<64x64xf32, #plain>
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %one = arith.constant 1 : i32
  %done:2 = scf.while (%i = %one, %acc = %zero) : (i32, tensor<64x64xf32>) -> (i32, tensor<64x64xf32>) {
    %more = arith.cmpi slt, %i, %n : i32
    scf.condition(%more) %i, %acc : i32, tensor<64x64xf32>
  } do {
  ^bb0(%i: i32, %acc: tensor<64x64xf32>):
    %a = tile.shared_load %in : !tile.shared<64x64xf16, #plain> to tensor<64x64xf16>
    %b = tile.shared_load %in : !tile.shared<64x64xf16, #plain> to tensor<64x64xf16>
    %sum = scf.if %flag -> tensor<64x64xf32> {
      %d = tile.dot %a, %b, %acc : tensor<64x64xf16>, tensor<64x64xf16> to tensor<64x64xf32>
      scf.yield %d : tensor<64x64xf32>
    } else {
      scf.yield %zero : tensor<64x64xf32>
    }
    %next = arith.addi %i, %one : i32
    scf.yield %next, %sum : i32, tensor<64x64xf32>
  }
  tile.shared_store %done#1, %out : tensor<64x64xf32> to !tile.shared<64x64xf32, #plain>
  tile.return
}

// -----

// Pointers that a loop advances by a scalar are not carried as a tile.
// CHECK-LABEL: @advancing
// CHECK: scf.for {{.*}} -> (i64)
// CHECK: tile.load %{{.*}} : tensor<512xf32, #blocked>
tile.kernel @advancing(%x: !llvm.ptr {tile.divisibility = 16}, %n: i32) attributes {num_warps = 4} {
  %i = tile.range 0 : tensor<512xi32>
  %base = tile.splat %x : tensor<512x!llvm.ptr>
  %first = tile.addptr %base, %i x f32 : tensor<512xi32>
  %step = arith.constant dense<512> : tensor<512xi32>
  %one = arith.constant 1 : i32
  %last = scf.for %k = %one to %n step %one iter_args(%p = %first) -> (tensor<512x!llvm.ptr>) : i32 {
    %v = tile.load %p : tensor<512xf32>
    %next = tile.addptr %p, %step x f32 : tensor<512xi32>
    tile.store %next, %v : tensor<512xf32>
    scf.yield %next : tensor<512x!llvm.ptr>
  }
  tile.return
}
