// RUN: tilewright-opt %s -split-input-file -verify-diagnostics -canonicalize | FileCheck %s

// CHECK-LABEL: @round_trip
// CHECK: %[[BYTES:.*]] = tile.bitcast %arg0 : tensor<8x3xi32> to tensor<8x12xi8>
// CHECK: %[[NUMBERS:.*]] = tile.unpack fp4 %[[BYTES]] : tensor<8x12xi8> to tensor<8x24xbf16>
// CHECK: return %[[NUMBERS]], %arg0
func.func @round_trip(%x: tensor<8x3xi32>) -> (tensor<8x24xbf16>, tensor<8x3xi32>) {
  %bytes = tile.bitcast %x : tensor<8x3xi32> to tensor<8x12xi8>
  %numbers = tile.unpack fp4 %bytes : tensor<8x12xi8> to tensor<8x24xbf16>
  %words = tile.bitcast %bytes : tensor<8x12xi8> to tensor<8x3xi32>
  return %numbers, %words : tensor<8x24xbf16>, tensor<8x3xi32>
}

// -----

func.func @same_width(%x: tensor<8xi32>) {
  // expected-error @below {{must change the width, but 'i32' and 'f32' have the same; use arith.bitcast}}
  %0 = tile.bitcast %x : tensor<8xi32> to tensor<8xf32>
  return
}

// -----

func.func @bits(%x: tensor<8xi1>) {
  // expected-error @below {{takes integers and floats of at least 8 bits, not 'i1'}}
  %0 = tile.bitcast %x : tensor<8xi1> to tensor<4xi16>
  return
}

// -----

func.func @pointers(%x: tensor<8xi32>) {
  // expected-error @below {{takes integers and floats of at least 8 bits, not '!llvm.ptr'}}
  %0 = tile.bitcast %x : tensor<8xi32> to tensor<4x!llvm.ptr>
  return
}

// -----

func.func @ragged_row(%x: tensor<8x6xi8>) {
  // expected-error @below {{from rows of 6 bytes; make the last extent a multiple of 4}}
  %0 = tile.bitcast %x : tensor<8x6xi8> to tensor<8x1xi32>
  return
}

// -----

func.func @other_axis(%x: tensor<8x4xi8>) {
  // expected-error @below {{gives a 8x1 tile, but its result is a 2x4 tile}}
  %0 = tile.bitcast %x : tensor<8x4xi8> to tensor<2x4xi32>
  return
}

// -----

func.func @words(%x: tensor<8xi32>) {
  // expected-error @below {{takes i8, not 'i32'; make bytes of it with tile.bitcast}}
  %0 = tile.unpack int4 %x : tensor<8xi32> to tensor<64xf16>
  return
}

// -----

func.func @wide_floats(%x: tensor<8xi8>) {
  // expected-error @below {{gives f16 or bf16, not 'f32'}}
  %0 = tile.unpack int4 %x : tensor<8xi8> to tensor<16xf32>
  return
}

// -----

func.func @too_few(%x: tensor<8xi8>) {
  // expected-error @below {{gives a 16 tile, but its result is a 8 tile}}
  %0 = tile.unpack uint4 %x : tensor<8xi8> to tensor<8xf16>
  return
}
