// RUN: tilewright-opt %s -split-input-file -verify-diagnostics | FileCheck %s

// CHECK-LABEL: @round_trip
// CHECK: tile.sort %arg0 axis 1 descending unsigned : tensor<4x96xi32> to tensor<4x5xi32>, tensor<4x5xi32>
// CHECK: tile.sort_steps %arg0 axis 1 [1, 3, 1] : tensor<4x96xi32> to tensor<4x96xi32>
// CHECK: tile.permute_digits %arg0 axis 0 [1, 0] : tensor<4x96xi32> to tensor<4x96xi32>
func.func @round_trip(%x: tensor<4x96xi32>) {
  %0:2 = tile.sort %x axis 1 unsigned descending : tensor<4x96xi32> to tensor<4x5xi32>, tensor<4x5xi32>
  %1 = tile.sort_steps %x axis 1 [1, 3, 1] : tensor<4x96xi32> to tensor<4x96xi32>
  %2 = tile.permute_digits %x axis 0 [1, 0] : tensor<4x96xi32> to tensor<4x96xi32>
  return
}

// -----

!x = tensor<8xf32>
func.func @axis(%x: !x) {
  // expected-error @below {{has axis 1, which a 8 tile lacks}}
  %0:2 = tile.sort %x axis 1 : !x to !x, tensor<8xi32>
  return
}

// -----

!x = tensor<8xf32>
func.func @too_many(%x: !x) {
  // expected-error @below {{gives a 8 tile, but its result is a 9 tile}}
  %0:2 = tile.sort %x axis 0 : !x to tensor<9xf32>, tensor<9xi32>
  return
}

// -----

!x = tensor<8xf32>
func.func @unlike(%x: !x) {
  // expected-error @below {{needs one shape and layout for its results}}
  %0:2 = tile.sort %x axis 0 : !x to !x, tensor<4xi32>
  return
}

// -----

!x = tensor<8x!llvm.ptr>
func.func @pointers(%x: !x) {
  // expected-error @below {{orders numbers, not '!llvm.ptr'}}
  %0:2 = tile.sort %x axis 0 : !x to !x, tensor<8xi32>
  return
}

// -----

!x = tensor<8xf32>
func.func @unsigned_floats(%x: !x) {
  // expected-error @below {{cannot take 'f32' as unsigned}}
  %0:2 = tile.sort %x axis 0 unsigned : !x to !x, tensor<8xi32>
  return
}

// -----

!x = tensor<8xf32>
func.func @wide_indices(%x: !x) {
  // expected-error @below {{gives values of 'f32' and indices of 'i32', not 'f32' and 'i64'}}
  %0:2 = tile.sort %x axis 0 : !x to !x, tensor<8xi64>
  return
}

// -----

!x = tensor<8xi32>
func.func @steps_result(%x: !x) {
  // expected-error @below {{a result of the same type for each}}
  %0 = tile.sort_steps %x axis 0 [1] : !x to tensor<4xi32>
  return
}

// -----

!x = tensor<8xf32>
func.func @steps_keys(%x: !x) {
  // expected-error @below {{takes keys of i32, i64 or f64, or one of i16, not 'f32'}}
  %0 = tile.sort_steps %x axis 0 [1] : !x to !x
  return
}

// -----

!x = tensor<24xi32>
func.func @steps_distance(%x: !x) {
  // expected-error @below {{has the distance 8; each must be positive and below 8}}
  %0 = tile.sort_steps %x axis 0 [8] : !x to !x
  return
}

// -----

!x = tensor<8xi32>
func.func @digits(%x: !x) {
  // expected-error @below {{names each of the axis's 3 binary digits once}}
  %0 = tile.permute_digits %x axis 0 [0, 1, 1] : !x to !x
  return
}

// -----

!x = tensor<64xi32, #tile.blocked<sizePerThread = [2], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>>
func.func @digits_move(%x: !x) {
  // expected-error @below {{cannot move data between threads}}
  %0 = tile.permute_digits %x axis 0 [1, 0, 2, 3, 4, 5] : !x to !x
  return
}
