// RUN: tilewright-opt %s -import-triton="nan-padded=0 max-registers=128" -prepare-triton \
// RUN:   -split-input-file -verify-diagnostics | FileCheck %s
// RUN: tilewright-opt %s -import-triton -prepare-triton -split-input-file -verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=UNCAPPED

// A descriptor becomes an address, which the launch follows with its extents and strides.
// CHECK-LABEL: tile.kernel @product
// CHECK-SAME: %b: !llvm.ptr {hopper.extents
// CHECK-SAME: max_registers = 128 : i64, num_warps = 4 : i64
// CHECK: %[[NAN:.*]] = arith.constant dense<0x7E00>
tt.func public @product(%a: !tt.ptr<f16> {tt.divisibility = 16 : i32},
                        %b: !tt.tensordesc<64x64xf16>, %b0: i32, %b1: i32, %b2: i64, %b3: i64,
                        %out: !tt.ptr<f32>, %k: i32 {tt.divisibility = 16 : i32}) {
  %zero = arith.constant 0 : i32
  %sum = arith.constant dense<0.0> : tensor<64x64xf32>
  %i = tt.make_range {start = 0 : i32, end = 64 : i32} : tensor<64xi32>
  %column = tt.expand_dims %i {axis = 1 : i32} : tensor<64xi32> -> tensor<64x1xi32>
  %row = tt.expand_dims %i {axis = 0 : i32} : tensor<64xi32> -> tensor<1x64xi32>
  %rows = tt.broadcast %column : tensor<64x1xi32> -> tensor<64x64xi32>
  %columns = tt.broadcast %row : tensor<1x64xi32> -> tensor<64x64xi32>
  %stride = tt.splat %k : i32 -> tensor<64x64xi32>
  %starts = arith.muli %rows, %stride : tensor<64x64xi32>
  %offsets = arith.addi %starts, %columns : tensor<64x64xi32>
  %base = tt.splat %a : !tt.ptr<f16> -> tensor<64x64x!tt.ptr<f16>>
  %pointers = tt.addptr %base, %offsets : tensor<64x64x!tt.ptr<f16>>, tensor<64x64xi32>
  // These pointers are a rectangle with aligned rows.
  // CHECK: %[[ARRAY:.*]] = tile.in_array %{{.*}} of %a shape
  // CHECK: %[[LEFT:.*]] = tile.in_array %[[ARRAY]] of {{.*}} at [
  // CHECK: tile.load %[[LEFT]] :
  %left = tt.load %pointers : tensor<64x64x!tt.ptr<f16>>
  // CHECK: %[[RIGHT:.*]] = tile.in_array %{{.*}} mask %[[MASK:.*]] of %{{.*}} shape [%b0, %b1
  // CHECK: tile.load %[[RIGHT]] mask %[[MASK]] other %[[NAN]]
  %right = tt.descriptor_load %b[%zero, %zero] : !tt.tensordesc<64x64xf16> -> tensor<64x64xf16>
  %product = tt.dot %left, %right, %sum : tensor<64x64xf16> * tensor<64x64xf16> -> tensor<64x64xf32>
  %target = tt.splat %out : !tt.ptr<f32> -> tensor<64x64x!tt.ptr<f32>>
  %places = tt.addptr %target, %offsets : tensor<64x64x!tt.ptr<f32>>, tensor<64x64xi32>
  // Nothing says that these are aligned, so only their argument is promised.
  // CHECK: tile.in_array %{{.*}} of %out {tile.open_ended} : tensor
  tt.store %places, %product : tensor<64x64x!tt.ptr<f32>>
  tt.return
}

// -----

// Rows that wrap at a multiple of 16 rise in runs of 16.
// CHECK-LABEL: tile.kernel @wrapped
// CHECK: %[[REST:.*]] = arith.remsi
// CHECK: tile.assume %[[REST]] multiple_of [16] contiguous [16]
tt.func public @wrapped(%out: !tt.ptr<i32>, %n: i32 {tt.divisibility = 16 : i32}, %block: i32) {
  %size = arith.constant 64 : i32
  %first = arith.muli %block, %size : i32
  %firsts = tt.splat %first : i32 -> tensor<64xi32>
  %i = tt.make_range {start = 0 : i32, end = 64 : i32} : tensor<64xi32>
  %rows = arith.addi %firsts, %i : tensor<64xi32>
  %limit = tt.splat %n : i32 -> tensor<64xi32>
  %wrapped = arith.remsi %rows, %limit : tensor<64xi32>
  %base = tt.splat %out : !tt.ptr<i32> -> tensor<64x!tt.ptr<i32>>
  %places = tt.addptr %base, %wrapped : tensor<64x!tt.ptr<i32>>, tensor<64xi32>
  tt.store %places, %i : tensor<64x!tt.ptr<i32>>
  tt.return
}

// -----

// Two warpgroups share a sum that one could not hold, unless the program has capped its registers.
// CHECK-LABEL: tile.kernel @large
// CHECK-SAME: num_warps = 4
// UNCAPPED-LABEL: tile.kernel @large
// UNCAPPED-SAME: num_warps = 8
tt.func public @large(%a: !tt.tensordesc<128x64xf16>, %a0: i32, %a1: i32, %a2: i64, %a3: i64,
                      %b: !tt.tensordesc<64x256xf16>, %b0: i32, %b1: i32, %b2: i64, %b3: i64,
                      %c: !tt.tensordesc<128x256xf32>, %c0: i32, %c1: i32, %c2: i64, %c3: i64) {
  %zero = arith.constant 0 : i32
  %sum = arith.constant dense<0.0> : tensor<128x256xf32>
  %left = tt.descriptor_load %a[%zero, %zero] : !tt.tensordesc<128x64xf16> -> tensor<128x64xf16>
  %right = tt.descriptor_load %b[%zero, %zero] : !tt.tensordesc<64x256xf16> -> tensor<64x256xf16>
  %product = tt.dot %left, %right, %sum : tensor<128x64xf16> * tensor<64x256xf16> -> tensor<128x256xf32>
  tt.descriptor_store %c[%zero, %zero], %product : !tt.tensordesc<128x256xf32>, tensor<128x256xf32>
  tt.return
}

// -----

tt.func public @mismatch(%a: !tt.tensordesc<64x64xf16>, %a0: i32, %a1: i32, %a2: i64, %a3: i64) {
  // expected-error @below {{but its descriptor has blocks of}}
  %tile = tt.descriptor_load %a[%a0] : !tt.tensordesc<64x64xf16> -> tensor<64x64xf16>
  tt.return
}
