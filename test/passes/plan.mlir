// RUN: tilewright-opt %s -tile-allocate-shared -tile-plan-conversions | FileCheck %s

#rows = #tile.blocked<sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#columns = #tile.blocked<sizePerThread = [4, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
#lanes = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#mma = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>
#operand = #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>
#halves = #tile.linear<register = [[0, 1]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[0, 0], [0, 0]]>
#turned = #tile.linear<register = [[1, 0]], lane = [[2, 0], [4, 0], [0, 1], [0, 2], [0, 4]], warp = [[0, 0], [0, 0]]>
#selected = #tile.linear<register = [[0, 1]], lane = [[0, 3], [0, 4], [1, 0], [2, 0], [4, 0]], warp = [[0, 0], [0, 0]]>
#plain = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>

// CHECK-LABEL: @routes_without_memory() attributes {num_warps = 4 : i64}
tile.kernel @routes_without_memory() attributes {num_warps = 4} {
  %a = arith.constant dense<1.0> : tensor<64x64xf16, #mma>
  %b = arith.constant dense<1.0> : tensor<8x8xf16, #halves>
  %c = arith.constant dense<1.0> : tensor<16x32xf32, #rows>
  // CHECK: tile.route = "rename"
  %0 = tile.convert_layout %a free : tensor<64x64xf16, #mma> to tensor<64x64xf16, #operand>
  // CHECK-NEXT: tile.route = "permute"
  %1 = tile.convert_layout %b free : tensor<8x8xf16, #halves> to tensor<8x8xf16, #selected>
  // CHECK-NEXT: tile.route = "movmatrix"
  %2 = tile.convert_layout %b : tensor<8x8xf16, #halves> to tensor<8x8xf16, #turned>
  // CHECK-NEXT: tile.route = "shuffle"
  %3 = tile.convert_layout %c : tensor<16x32xf32, #rows> to tensor<16x32xf32, #lanes>
  tile.return
}

// CHECK-LABEL: @scratch_is_reused() attributes {num_warps = 4 : i64, tile.shared_bytes = 16384 : i64}
// CHECK-COUNT-3: tile.offset = 0 : i64, tile.route = "shared"
tile.kernel @scratch_is_reused() attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : tensor<64x64xf32, #rows>
  %y = tile.convert_layout %x : tensor<64x64xf32, #rows> to tensor<64x64xf32, #columns>
  %z = tile.convert_layout %y : tensor<64x64xf32, #columns> to tensor<64x64xf32, #rows>
  %w = tile.convert_layout %z : tensor<64x64xf32, #rows> to tensor<64x64xf32, #columns>
  tile.return
}

// The buffer leaves 3 KiB of 227, so the conversion takes rounds beside it. Afterwards its memory is free.
// CHECK-LABEL: @beside_a_buffer
// CHECK: tile.convert_layout {{.*}}budget = 3072 : i64, tile.offset = 229376 : i64
// CHECK: tile.convert_layout {{.*}}budget = 232448 : i64, tile.offset = 0 : i64
!big = !tile.shared<64x64xf32, #plain, slots = 14>
!slot = !tile.shared<64x64xf32, #plain>
tile.kernel @beside_a_buffer(%i: i32) attributes {num_warps = 4} {
  %x = arith.constant dense<1.0> : tensor<64x64xf32, #rows>
  %big = tile.shared_alloc : !big
  %slot = tile.shared_index %big[%i] : !big to !slot
  tile.shared_store %x, %slot : tensor<64x64xf32, #rows> to !slot
  %y = tile.convert_layout %x : tensor<64x64xf32, #rows> to tensor<64x64xf32, #columns>
  %z = tile.shared_load %slot : !slot to tensor<64x64xf32, #rows>
  %w = tile.convert_layout %z : tensor<64x64xf32, #rows> to tensor<64x64xf32, #columns>
  tile.return
}
