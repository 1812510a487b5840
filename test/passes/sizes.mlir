// RUN: tilewright-opt %s -tile-check-sizes=warn=true -split-input-file -verify-diagnostics
// RUN: not tilewright-opt %s -tile-check-sizes -split-input-file 2>&1 | FileCheck %s --implicit-check-not=warning:

// CHECK: error: a 512x512 tile
tile.kernel @too_large(%x: f32) attributes {num_warps = 4} {
  // expected-error @below {{a 512x512 tile on 4 warps is too large for registers: each thread would hold 2048 elements, and the limit is 1024; use a smaller tile, more warps, or a layout with fewer copies}}
  %tile = tile.splat %x : tensor<512x512xf32>
  tile.return
}

// -----

// The same tile is just within the limit on more warps. Only the first such tile gets a warning.
tile.kernel @slow(%x: f32) attributes {num_warps = 8} {
  // expected-warning @below {{each thread holds 1024 elements of this 512x512 tile, so the kernel will be slow to assemble and to run; use a smaller tile, more warps, or a layout with fewer copies}}
  %first = tile.splat %x : tensor<512x512xf32>
  %second = tile.splat %x : tensor<512x512xf32>
  tile.return
}

// -----

tile.kernel @odd(%x: f32) attributes {num_warps = 4} {
  // expected-warning @below {{the odd factor 255 lies wholly in registers, so pad the tile to 256 and mask it}}
  %tile = tile.splat %x : tensor<255xf32>
  tile.return
}

// -----

tile.kernel @fine(%x: f32) attributes {num_warps = 4} {
  %tile = tile.splat %x : tensor<128x128xf32>
  tile.return
}
