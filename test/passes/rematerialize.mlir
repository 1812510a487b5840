// RUN: tilewright-opt %s -tile-rematerialize -cse | FileCheck %s

#rows = #tile.blocked<sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#columns = #tile.blocked<sizePerThread = [4, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
#row = #tile.slice<dim = 0, parent = #rows>

// CHECK-LABEL: @indices_are_recomputed_and_data_moves
// CHECK-NOT: tile.convert_layout
// CHECK: %[[LOADED:.*]] = tile.load
// CHECK-NEXT: tile.convert_layout %[[LOADED]]
// CHECK-NEXT: tile.store
tile.kernel @indices_are_recomputed_and_data_moves(%p: !llvm.ptr) attributes {num_warps = 4} {
  %i = tile.range 0 : tensor<32xi32, #row>
  %j = tile.expand_dims %i axis 0 : tensor<32xi32, #row> to tensor<1x32xi32, #rows>
  %k = tile.broadcast %j : tensor<1x32xi32, #rows> to tensor<32x32xi32, #rows>
  %base = tile.splat %p : tensor<32x32x!llvm.ptr, #rows>
  %from = tile.addptr %base, %k x i32 : tensor<32x32xi32, #rows>
  %to = tile.convert_layout %from : tensor<32x32x!llvm.ptr, #rows> to tensor<32x32x!llvm.ptr, #columns>
  %x = tile.load %from : tensor<32x32xi32, #rows>
  %y = tile.convert_layout %x : tensor<32x32xi32, #rows> to tensor<32x32xi32, #columns>
  tile.store %to, %y : tensor<32x32xi32, #columns>
  tile.return
}
