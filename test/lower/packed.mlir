// RUN: split-file %s %t
// RUN: tilewright-opt %t/inferred.mlir -tile-infer-layouts -mlir-print-local-scope | FileCheck %t/inferred.mlir --implicit-check-not=tile.convert_layout
// RUN: tilewright-opt %t/apart.mlir -tile-expand | FileCheck %t/apart.mlir
// RUN: tilewright-opt %t/apart.mlir -tile-lower -verify-diagnostics
// RUN: tilewright-opt %t/words.mlir -tile-to-nvgpu -cse | FileCheck %t/words.mlir --implicit-check-not=shfl --implicit-check-not=cvt

//--- inferred.mlir
#eight = #tile.blocked<sizePerThread = [8], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>

// CHECK-LABEL: @backwards
// CHECK: tile.load {{.*}} : tensor<32xi32, #tile.{{.*}}>
// CHECK: tile.unpack int4 {{.*}} to tensor<256xf16, #tile.blocked<sizePerThread = [8]
tile.kernel @backwards(%x: !llvm.ptr) attributes {num_warps = 1} {
  %p = tile.splat %x : tensor<32x!llvm.ptr>
  %words = tile.load %p : tensor<32xi32>
  %bytes = tile.bitcast %words : tensor<32xi32> to tensor<128xi8>
  %numbers = tile.unpack int4 %bytes : tensor<128xi8> to tensor<256xf16>
  %pinned = tile.pin %numbers as(#eight) : tensor<256xf16>
  tile.print "{}"(%pinned) : tensor<256xf16>
  tile.return
}

// CHECK-LABEL: @forwards
// CHECK: tile.bitcast {{.*}} to tensor<64xi32, #tile.linear<register = {{\[\[}}1]], lane = {{\[\[}}2], [4], [8], [16], [32]]
tile.kernel @forwards(%x: !llvm.ptr) attributes {num_warps = 1} {
  %p = tile.splat %x : tensor<256x!llvm.ptr>
  %bytes = tile.load %p : tensor<256xi8>
  %pinned = tile.pin %bytes as(#eight) : tensor<256xi8>
  %words = tile.bitcast %pinned : tensor<256xi8> to tensor<64xi32>
  tile.print "{}"(%words) : tensor<64xi32>
  tile.return
}

//--- apart.mlir
#one = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#four = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>

// Parts that lie in different lanes must move. Where they do not, the packed side moves.
// CHECK: %[[TOGETHER:.*]] = tile.convert_layout {{.*}} "needed by tile.bitcast"} : tensor<128xi8,
// CHECK-NEXT: tile.bitcast %[[TOGETHER]]
// CHECK-NEXT: %[[BYTES:.*]] = tile.convert_layout {{.*}} "needed by tile.unpack"} : tensor<128xi8,
// CHECK-NEXT: tile.unpack fp4 %[[BYTES]]
// CHECK-NEXT: tile.return
tile.kernel @apart(%x: i8) attributes {num_warps = 1} {
  %bytes = tile.splat %x : tensor<128xi8, #one>
  // expected-error @below {{tile-expand}}
  %words = tile.bitcast %bytes : tensor<128xi8, #one> to tensor<32xi32, #one>
  %numbers = tile.unpack fp4 %bytes : tensor<128xi8, #one> to tensor<256xf16, #four>
  tile.return
}

//--- words.mlir
#one = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
#two = #tile.blocked<sizePerThread = [2], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>

// One subtraction takes away the bias of 128 and the zero point: 136 is 0x4308, here twice.
// CHECK: %[[BITS:.*]] = arith.constant 1124614920 : i32
// CHECK: %[[BIASED:.*]] = llvm.inline_asm "lop3.b32
// CHECK: %[[PAIR:.*]] = llvm.bitcast %[[BIASED]] : i32 to vector<2xbf16>
// CHECK: %[[BOTH:.*]] = llvm.bitcast %[[BITS]]
// CHECK: arith.subf %[[PAIR]], %[[BOTH]]
// CHECK-NOT: arith.subf
tile.kernel @zero_point(%x: !llvm.ptr) attributes {num_warps = 1} {
  %p = tile.splat %x : tensor<32x!llvm.ptr, #one>
  %bytes = tile.load %p : tensor<32xi8, #one>
  %codes = tile.unpack uint4 %bytes : tensor<32xi8, #one> to tensor<64xbf16, #two>
  %zero = arith.constant dense<8.0> : tensor<64xbf16, #two>
  %weights = arith.subf %codes, %zero : tensor<64xbf16, #two>
  %words = tile.bitcast %weights : tensor<64xbf16, #two> to tensor<32xi32, #one>
  tile.store %p, %words : tensor<32xi32, #one>
  tile.return
}
