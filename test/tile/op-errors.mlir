// RUN: tilewright-opt %s -split-input-file -verify-diagnostics

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
// expected-note @below {{set the number of warps here to 4, or make the product of the layout's warpsPerCTA 8}}
tile.kernel @k() attributes {num_warps = 8} {
  // expected-error @below {{the layout #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]> spans 4 warps, but 8 warps run here}}
  %i = tile.range 0 : tensor<128xi32, #l>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @k() attributes {num_warps = 4} {
  // expected-error @below {{i4 is not an element type; use i1, i8, i16, i32, i64, f8E4M3FN, f8E5M2, f16, bf16, f32, f64 or a pointer}}
  %i = arith.constant dense<0> : tensor<128xi4, #l>
  tile.return
}

// -----

// expected-error @below {{'tile.kernel' op argument 0: 'tensor<8xf32>' cannot be passed to a kernel; pass a pointer and load from it}}
tile.kernel @k(%t: tensor<8xf32>) attributes {num_warps = 4} {
  tile.return
}

// -----

// expected-error @below {{'tile.kernel' op argument 0: the divisibility 12 : i64 must be a power of two up to 2^30}}
tile.kernel @k(%p: !llvm.ptr {tile.divisibility = 12}) attributes {num_warps = 4} {
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @k() attributes {num_warps = 4} {
  // expected-error @below {{'tile.range' op gives a tile of i32 with one dimension, not 'tensor<128xi64, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>>'; expand or extend it afterwards}}
  %i = tile.range 0 : tensor<128xi64, #l>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#row = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
func.func @f(%a: tensor<128xf32, #row>) {
  // expected-error @below {{'tile.expand_dims' op cannot move data between threads, as going from 'tensor<128xf32, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>>' to 'tensor<128x1xf32, #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>>' would; give the source the layout #tile.slice<dim = 1, parent = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>>, and convert the layout in an op of its own}}
  %b = tile.expand_dims %a axis 1 : tensor<128xf32, #row> to tensor<128x1xf32, #l>
  return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
func.func @f(%a: tensor<16x2xf32, #l>) {
  // expected-error @below {{'tile.broadcast' op cannot stretch 16x2 to 16x8; keep the rank, and stretch only extents of 1}}
  %b = tile.broadcast %a : tensor<16x2xf32, #l> to tensor<16x8xf32, #l>
  return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
func.func @f(%a: tensor<32x32xf32, #l>) {
  // expected-error @below {{'tile.transpose' op cannot move data between threads, as going from 'tensor<32x32xf32, #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>>' to 'tensor<32x32xf32, #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>>' would; give the result the layout #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>, and convert the layout in an op of its own}}
  %b = tile.transpose %a [1, 0] : tensor<32x32xf32, #l> to tensor<32x32xf32, #l>
  return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
#two = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [2], order = [0]>
func.func @f(%a: tensor<128xf32, #l>) {
  // expected-error @below {{'tile.convert_layout' op goes from a layout of 4 warps to one of 2 warps; give both the same product of warpsPerCTA}}
  %b = tile.convert_layout %a : tensor<128xf32, #l> to tensor<128xf32, #two>
  return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
func.func @f(%a: tensor<128xf32, #l>) {
  // expected-error @below {{'tile.convert_layout' op gives a 128 tile, but its result is 64; correct the result's shape}}
  %b = tile.convert_layout %a : tensor<128xf32, #l> to tensor<64xf32, #l>
  return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#c = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
func.func @f(%a: tensor<32x32xf32, #l>) {
  // expected-error @below {{'tile.pin' op demands #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]> of a tile that has #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>; convert the layout first}}
  %b = tile.pin %a as(#c) : tensor<32x32xf32, #l>
  return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
func.func @f(%a: tensor<32x32xf32, #l>) {
  // expected-error @below {{'tile.registers' op gives row t to thread t; give the result the layout #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [32, 1], warpsPerCTA = [4, 1], order = [0, 1]>}}
  %b = tile.registers %a : tensor<32x32xf32, #l> to tensor<128x8xf32, #l>
  return
}

// -----

tile.kernel @k(%p: !llvm.ptr, %z: f32) attributes {num_warps = 4} {
  // expected-error @below {{'tile.load' op has a value for masked elements but no mask; add one, or remove 'other'}}
  %x = tile.load %p other %z : f32
  tile.return
}

// -----

tile.kernel @k(%p: !llvm.ptr, %z: f32) attributes {num_warps = 4} {
  // expected-error @below {{'tile.store' op has the cache mode last_use, which only loads have; use streaming}}
  tile.store %p, %z cache last_use : f32
  tile.return
}

// -----

tile.kernel @k(%n: i32) attributes {num_warps = 4} {
  // expected-error @below {{'tile.assume' op needs 1 powers of two in each list, not [12]}}
  %m = tile.assume %n multiple_of [12] : i32
  tile.return
}

// -----

#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
func.func @f(%a: !tile.shared<8x8xf32, #s>, %i: i32) {
  // expected-error @below {{'tile.shared_index' op needs an array of buffers, not '!tile.shared<8x8xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>>'; add 'slots = N'}}
  %b = tile.shared_index %a[%i] : !tile.shared<8x8xf32, #s> to !tile.shared<8x8xf32, #s>
  return
}

// -----

#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
func.func @f(%a: !tile.shared<8x8xf32, #s>) {
  %i = arith.constant 2 : i32
  // expected-error @below {{'tile.shared_slice' op takes 4 of 8 elements at offset 2 along dimension 0; choose a multiple of 4 from 0 to 4}}
  %b = tile.shared_slice %a[%i, %i] : !tile.shared<8x8xf32, #s> to !tile.shared<4x4xf32, #s, within = 8x8>
  return
}

// -----

#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
func.func @f(%a: !tile.shared<8x8xf32, #s>) {
  // expected-error @below {{'tile.shared_transpose' op moves no data, so it cannot give '!tile.shared<8x8xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>>'; make the result's type '!tile.shared<8x8xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0, 1]>>'}}
  %b = tile.shared_transpose %a [1, 0] : !tile.shared<8x8xf32, #s> to !tile.shared<8x8xf32, #s>
  return
}

// -----

#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
#w = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
func.func @f(%a: !tile.shared<24x64xf16, #w>) {
  // expected-error @below {{'tile.shared_reshape' op reshaping 24x64 to 64x24 moves an odd factor, which this layout does not allow; give the buffer an unswizzled row-major one, or load it and reshape the tile}}
  %b = tile.shared_reshape %a : !tile.shared<24x64xf16, #w> to !tile.shared<64x24xf16, #s>
  return
}

// -----

#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
func.func @f(%a: !tile.shared<8x8xf32, #s>) {
  // expected-error @below {{'tile.shared_reinterpret' op needs 512 bytes, but the source has 256; allocate a larger buffer}}
  %b = tile.shared_reinterpret %a : !tile.shared<8x8xf32, #s> to !tile.shared<8x8xf64, #s>
  return
}

// -----

#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
func.func @f(%a: !tile.shared<8x8xf32, #s>) {
  // expected-error @below {{'tile.shared_load' op has a 8x8 tile of 'f16' and a 8x8 buffer of 'f32'; make them agree, with a view of the buffer if need be}}
  %b = tile.shared_load %a : !tile.shared<8x8xf32, #s> to tensor<8x8xf16, #l>
  return
}
