// RUN: tilewright-opt %s -split-input-file -verify-diagnostics | FileCheck %s

!b = !tile.shared<8x24xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>>

// CHECK-LABEL: @every_op
func.func @every_op(%b: !b, %i: tensor<64xi32>, %m: tensor<64xi1>, %x: tensor<64xf32>, %k: i32,
                    %seeds: tensor<64xi64>, %seed: i64, %rows: tensor<4x64xi32>) {
  // CHECK: tile.shared_gather %arg0[%arg1, %arg1] mask %arg2 other %arg3 : {{.*}} to tensor<64xf32>
  %0 = tile.shared_gather %b[%i, %i] mask %m other %x : !b to tensor<64xf32>
  // CHECK: tile.shared_gather %arg0[%arg4, %arg4] : {{.*}} to f32
  %1 = tile.shared_gather %b[%k, %k] : !b to f32
  // CHECK: tile.shared_scatter %arg3, %arg0[%arg1, %arg1] mask %arg2 : tensor<64xf32> to
  tile.shared_scatter %x, %b[%i, %i] mask %m : tensor<64xf32> to !b
  // CHECK: tile.shared_atomic max %arg0[%arg1, %arg1], %arg3 : {{.*}}, tensor<64xf32>
  %2 = tile.shared_atomic max %b[%i, %i], %x : !b, tensor<64xf32>
  // CHECK: tile.shared_atomic_cas %arg0[%arg1, %arg1], %0, %arg3 mask %arg2 :
  %3 = tile.shared_atomic_cas %b[%i, %i], %0, %x mask %m : !b, tensor<64xf32>
  // CHECK: tile.histogram %arg1 mask %arg2 : tensor<64xi32> to tensor<7xi32>
  %4 = tile.histogram %i mask %m : tensor<64xi32> to tensor<7xi32>
  // CHECK: tile.histogram %arg7 axis 1 : tensor<4x64xi32> to tensor<4x7xi32>
  %5 = tile.histogram %rows axis 1 : tensor<4x64xi32> to tensor<4x7xi32>
  // CHECK: tile.random_bits %arg5, %arg1 : tensor<64xi32>
  %6 = tile.random_bits %seeds, %i : tensor<64xi32>
  // CHECK: tile.random_normal %arg6, %arg6 : i64
  %7 = tile.random_normal %seed, %seed : i64
  return
}

// -----

!b = !tile.shared<8x24xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>>
func.func @too_few_positions(%b: !b, %i: tensor<64xi32>) {
  // expected-error @below {{has 1 positions for a 8x24 buffer; give one for each dimension}}
  %0 = tile.shared_gather %b[%i] : !b to tensor<64xf32>
  return
}

// -----

!b = !tile.shared<24xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
func.func @other_positions(%b: !b, %i: tensor<32xi32>) {
  // expected-error @below {{the positions are i32 with the shape and layout of result}}
  %0 = "tile.shared_gather"(%b, %i) {operandSegmentSizes = array<i32: 1, 1, 0, 0>}
     : (!b, tensor<32xi32>) -> tensor<64xf32>
  return
}

// -----

!b = !tile.shared<24xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
func.func @other_element(%b: !b, %i: tensor<64xi32>) {
  // expected-error @below {{moves 'i32', but the buffer holds 'f32'; give both one element type}}
  tile.shared_scatter %i, %b[%i] : tensor<64xi32> to !b
  return
}

// -----

!b = !tile.shared<24xi8, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
func.func @narrow_sum(%b: !b, %i: i32, %x: i8) {
  // expected-error @below {{cannot add elements of 'i8'; use f16, bf16, f32, f64, i32 or i64}}
  %0 = tile.shared_atomic add %b[%i], %x : !b, i8
  return
}

// -----

!b = !tile.shared<24xi8, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
func.func @narrow_swap(%b: !b, %i: i32, %x: i8) {
  // expected-error @below {{cannot swap elements of 'i8'}}
  %0 = tile.shared_atomic_cas %b[%i], %x, %x : !b, i8
  return
}

// -----

func.func @histogram_of_floats(%x: tensor<64xf32>) {
  // expected-error @below {{counts 'f32' into 'i32'; make both i32}}
  %0 = tile.histogram %x : tensor<64xf32> to tensor<8xi32>
  return
}

// -----

func.func @histogram_without_axis(%x: tensor<4x64xi32>) {
  // expected-error @below {{gives a 8 tile, but its result is a 4x8 tile}}
  %0 = tile.histogram %x : tensor<4x64xi32> to tensor<4x8xi32>
  return
}

// -----

func.func @histogram_of_other_rows(%x: tensor<4x64xi32>) {
  // expected-error @below {{gives a 4x8 tile, but its result is a 2x8 tile}}
  %0 = tile.histogram %x axis 1 : tensor<4x64xi32> to tensor<2x8xi32>
  return
}

// -----

func.func @histogram_axis(%x: tensor<4x64xi32>) {
  // expected-error @below {{has axis 2, which a 4x64 tile lacks}}
  %0 = tile.histogram %x axis 2 : tensor<4x64xi32> to tensor<4x8xi32>
  return
}

// -----

func.func @narrow_positions(%seed: i64, %i: i16) {
  // expected-error @below {{'positions' must be an i32 or i64, or a tile of them}}
  %0 = tile.random_bits %seed, %i : i16
  return
}
