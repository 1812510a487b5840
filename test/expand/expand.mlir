// RUN: tilewright-opt %s -tile-expand -mlir-print-local-scope | FileCheck %s

#line = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
#rows = #tile.blocked<sizePerThread = [1, 2], threadsPerWarp = [1, 32], warpsPerCTA = [4, 1], order = [1, 0]>
#mma = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>
#a = #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>
!line = tensor<1024xf32, #line>
!rows = tensor<32x64xf32, #rows>
!scores = tensor<64x64xf32, #mma>

// CHECK-LABEL: @reduce_within_warps
// CHECK-NEXT: tile.reduce
// CHECK-NOT: tile.convert_layout
func.func @reduce_within_warps(%x: !scores) {
  %0 = tile.reduce %x axis 1 : !scores to tensor<64xf32, #tile.slice<dim = 1, parent = #mma>> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// Each warp leaves one value, and every thread reads all four.
// CHECK-LABEL: @reduce_across_warps
// CHECK: %[[PARTS:.*]] = tile.partial_reduce {{.*}} to tensor<4xf32, {{.*}}register = [], {{.*}} warp = {{\[}}[1], [2]]
// CHECK: %[[ALL:.*]] = tile.convert_layout %[[PARTS]] {tile.cause = "needed by tile.reduce"}
// CHECK-SAME: to tensor<4xf32, #tile.linear<register = {{\[}}[1], [2]]
// CHECK: tile.reduce %[[ALL]] axis 0 {{.*}} to f32
func.func @reduce_across_warps(%x: !line) {
  %0 = tile.reduce %x axis 0 : !line to f32 {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// CHECK-LABEL: @scan_across_warps
// CHECK: %[[PARTS:.*]]:2 = tile.partial_scan %{{.*}} axis 0 reverse {{.*}}, tensor<8xf32,
// CHECK: %[[ALL:.*]] = tile.convert_layout %[[PARTS]]#1
// CHECK: tile.finish_scan %[[PARTS]]#0, %[[ALL]] axis 0 reverse
func.func @scan_across_warps(%x: !line) {
  %0 = tile.scan %x axis 0 reverse : !line to !line {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// Each element would be a chunk of its own, so the tile first moves to a layout with longer ones.
// CHECK-LABEL: @scan_down_interleaved_rows
// CHECK-NEXT: tile.convert_layout
// CHECK-NEXT: tile.partial_scan
// CHECK: tile.finish_scan
// CHECK: tile.convert_layout
func.func @scan_down_interleaved_rows(%x: !rows) {
  %0 = tile.scan %x axis 0 : !rows to !rows {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// CHECK-LABEL: @reshape_moves_an_odd_digit
// CHECK-NEXT: tile.shared_alloc
// CHECK-NEXT: tile.shared_store
// CHECK-NEXT: tile.shared_reshape
// CHECK-NEXT: tile.shared_load
func.func @reshape_moves_an_odd_digit(%x: tensor<8x96xf32, #rows>) {
  %0 = tile.reshape %x : tensor<8x96xf32, #rows> to tensor<768xf32, #line>
  return
}

// CHECK-LABEL: @extract
// CHECK-NEXT: tile.extract %{{.*}} [0, 24]
// CHECK-NEXT: tile.shared_alloc
// CHECK-NEXT: tile.shared_store
// CHECK-NEXT: tile.window_load %{{.*}} [0, 3]
func.func @extract(%x: !scores) {
  %0 = tile.extract %x [0, 24] : !scores to tensor<64x32xf32, #mma>
  %1 = tile.extract %x [0, 3] : !scores to tensor<64x32xf32, #mma>
  return
}

// CHECK-LABEL: @dot_converts_only_what_it_must
// CHECK-SAME: (%[[A:[a-z0-9]*]]: {{.*}}, %[[B:[a-z0-9]*]]: {{.*}}, %[[C:[a-z0-9]*]]:
// CHECK-NEXT: %[[MOVED:.*]] = tile.convert_layout %[[B]]
// CHECK-NEXT: tile.dot %[[A]], %[[MOVED]], %[[C]]
// CHECK-NEXT: return
func.func @dot_converts_only_what_it_must(%a: tensor<64x32xf16, #a>, %b: tensor<32x64xf16, #rows>, %c: !scores) {
  %0 = tile.dot %a, %b, %c : tensor<64x32xf16, #a>, tensor<32x64xf16, #rows> to !scores
  return
}

// CHECK-LABEL: @exact_dot_takes_k_in_stretches
// CHECK-COUNT-2: tile.shared_store
// CHECK: scf.for
// CHECK-COUNT-2: tile.shared_slice
// CHECK: tile.dot {{.*}} : tensor<32x4xf32,
func.func @exact_dot_takes_k_in_stretches(%a: !rows, %b: tensor<64x64xf32, #rows>) {
  %0 = tile.dot %a, %b, %a : !rows, tensor<64x64xf32, #rows> to !rows
  return
}

// CHECK-LABEL: @atomic_shares_its_order_and_result
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: %[[OLD:.*]] = tile.atomic add
// CHECK-NEXT: tile.shared_alloc
// CHECK-NEXT: tile.window_store %[[OLD]]
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: %[[SHARED:.*]] = tile.window_load
// CHECK-NEXT: return %[[SHARED]]
func.func @atomic_shares_its_order_and_result(%p: !llvm.ptr, %x: i32) -> i32 {
  %0 = tile.atomic add %p, %x order acq_rel : i32
  return %0 : i32
}
