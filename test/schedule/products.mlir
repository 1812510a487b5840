// RUN: tilewright-opt %s -split-input-file -tile-set-target -tile-choose-products | FileCheck %s

// A computed A stays in registers, and a loaded and transposed B is read through a view.
// CHECK-LABEL: @computed_a
// CHECK: %[[VIEW:.*]] = tile.shared_transpose
// CHECK: hopper.wgmma %{{.*}}, %[[VIEW]] : tensor<64x64xf16>, !tile.shared<64x64xf16
tile.kernel @computed_a(%p: !llvm.ptr) attributes {num_warps = 4} {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %all = tile.splat %p : tensor<64x64x!llvm.ptr>
  %x = tile.load %all : tensor<64x64xf16>
  %a = arith.negf %x : tensor<64x64xf16>
  %b = tile.transpose %x [1, 0] : tensor<64x64xf16> to tensor<64x64xf16>
  %d = tile.dot %a, %b, %zero : tensor<64x64xf16>, tensor<64x64xf16> to tensor<64x64xf32>
  tile.store %all, %d : tensor<64x64xf32>
  tile.return
}

// -----

// A computed B becomes the A of the transposed product.
// CHECK-LABEL: @computed_b
// CHECK: %[[SUM:.*]] = hopper.wgmma %{{.*}}, %{{.*}} : tensor<64x64xf16>, !tile.shared<64x64xf16
// CHECK: %[[DONE:.*]] = hopper.wgmma_wait %[[SUM]]
// CHECK: tile.transpose %[[DONE]]
tile.kernel @computed_b(%p: !llvm.ptr) attributes {num_warps = 4} {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %all = tile.splat %p : tensor<64x64x!llvm.ptr>
  %x = tile.load %all : tensor<64x64xf16>
  %b = arith.negf %x : tensor<64x64xf16>
  %d = tile.dot %x, %b, %zero : tensor<64x64xf16>, tensor<64x64xf16> to tensor<64x64xf32>
  tile.store %all, %d : tensor<64x64xf32>
  tile.return
}

// -----

// CHECK-LABEL: @short
// CHECK-SAME: mma.sync, because wgmma needs M, N and K to be multiples of 64, 8 and 16
// CHECK: tile.dot
tile.kernel @short(%p: !llvm.ptr) attributes {num_warps = 4} {
  %zero = arith.constant dense<0.0> : tensor<32x32xf32>
  %all = tile.splat %p : tensor<32x32x!llvm.ptr>
  %x = tile.load %all : tensor<32x32xf16>
  %d = tile.dot %x, %x, %zero : tensor<32x32xf16>, tensor<32x32xf16> to tensor<32x32xf32>
  tile.store %all, %d : tensor<32x32xf32>
  tile.return
}

// -----

// No sum of wgmma's own is longer than 128 fp8 products.
// CHECK-LABEL: @fp8
// CHECK: hopper.wgmma %{{[^,]*}}, %{{[^,]*}} : !tile.shared<64x128xf8E4M3FN
// CHECK: hopper.wgmma %{{[^,]*}}, %{{[^,]*}} : !tile.shared<64x128xf8E4M3FN
// CHECK: arith.addf
tile.kernel @fp8(%p: !llvm.ptr) attributes {num_warps = 4, tile.fp8_wgmma} {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %wide = tile.splat %p : tensor<64x256x!llvm.ptr>
  %x = tile.load %wide : tensor<64x256xf8E4M3FN>
  %b = tile.transpose %x [1, 0] : tensor<64x256xf8E4M3FN> to tensor<256x64xf8E4M3FN>
  %d = tile.dot %x, %b, %zero : tensor<64x256xf8E4M3FN>, tensor<256x64xf8E4M3FN> to tensor<64x64xf32>
  %all = tile.splat %p : tensor<64x64x!llvm.ptr>
  tile.store %all, %d : tensor<64x64xf32>
  tile.return
}
