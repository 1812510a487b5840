// RUN: downstream-opt %s --count-registers --verify-diagnostics
// RUN: downstream-opt %s --tile-to-ptx | FileCheck %s

#wide = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#narrow = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>

// CHECK: .entry fill
tile.kernel @fill(%out: !llvm.ptr) attributes {num_warps = 1} {
  %values = tile.range 0 : tensor<384xi32, #wide>
  // expected-remark @below {{12 values in each thread}}
  %moved = tile.convert_layout %values : tensor<384xi32, #wide> to tensor<384xi32, #narrow>
  %base = tile.splat %out : tensor<384x!llvm.ptr, #narrow>
  %pointers = tile.addptr %base, %moved x i32 : tensor<384xi32, #narrow>
  tile.store %pointers, %moved : tensor<384xi32, #narrow>
  tile.return
}
