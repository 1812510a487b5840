// RUN: tilewright-opt %s -canonicalize -cse | FileCheck %s

#rows = #tile.blocked<sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#columns = #tile.blocked<sizePerThread = [4, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
!rows = tensor<32x32xf32, #rows>
!columns = tensor<32x32xf32, #columns>
!pointers = tensor<32x32x!llvm.ptr, #rows>

// CHECK-LABEL: @nothing_moves
// CHECK-NEXT: return %arg0, %arg0
func.func @nothing_moves(%x: !rows) -> (!rows, !rows) {
  %same = tile.convert_layout %x : !rows to !rows
  %there = tile.transpose %x [1, 0] : !rows to !columns
  %back = tile.transpose %there [1, 0] : !columns to !rows
  return %same, %back : !rows, !rows
}

// CHECK-LABEL: @what_the_author_wrote_stays
// CHECK-COUNT-2: tile.convert_layout
// CHECK-NEXT: return %1, %1
func.func @what_the_author_wrote_stays(%x: !rows) -> (!rows, !rows) {
  %there = tile.convert_layout %x : !rows to !columns
  %twin = tile.convert_layout %x : !rows to !columns
  %back = tile.convert_layout %there : !columns to !rows
  %twin_back = tile.convert_layout %twin : !columns to !rows
  return %back, %twin_back : !rows, !rows
}

// CHECK-LABEL: @splats
// CHECK-NEXT: arith.constant dense<4.000000e+00>
// CHECK-NEXT: tile.splat %arg0
// CHECK-NEXT: return
func.func @splats(%s: f32) -> (!columns, !columns) {
  %two = arith.constant 2.0 : f32
  %row = tile.splat %two : tensor<1x32xf32, #rows>
  %twos = tile.broadcast %row : tensor<1x32xf32, #rows> to !rows
  %moved = tile.convert_layout %twos : !rows to !columns
  %fours = arith.addf %moved, %moved : !columns
  %any = tile.splat %s : !rows
  %any_moved = tile.convert_layout %any : !rows to !columns
  return %fours, %any_moved : !columns, !columns
}

// CHECK-LABEL: @effects
// CHECK-NEXT: %[[X:.*]] = tile.load %arg0 :
// CHECK-NEXT: tile.store %arg0, %arg1 :
// CHECK-NEXT: %[[Y:.*]] = tile.load %arg0 :
// CHECK-NEXT: tile.load %arg0 volatile
// CHECK-NEXT: return %[[X]], %[[X]], %[[Y]]
func.func @effects(%p: !pointers, %v: !rows) -> (!rows, !rows, !rows) {
  %all = arith.constant dense<true> : tensor<32x32xi1, #rows>
  %none = arith.constant dense<false> : tensor<32x32xi1, #rows>
  %zero = arith.constant dense<0> : tensor<32x32xi32, #rows>
  %q = tile.addptr %p, %zero x f32 : tensor<32x32xi32, #rows>
  %x = tile.load %p : !rows
  %twin = tile.load %q mask %all other %v : !rows
  tile.store %p, %x mask %none : !rows
  tile.store %p, %v mask %all : !rows
  %y = tile.load %p : !rows
  %unused = tile.load %p evict last : !rows
  %kept = tile.load %p volatile : !rows
  return %x, %twin, %y : !rows, !rows, !rows
}
