// RUN: tilewright-opt %s -tile-to-nvgpu -split-input-file -verify-diagnostics

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  // expected-error @below {{a 1024x1024 tile on 4 warps is too large for registers: each thread would hold 8192 elements, and the limit is 1024; use a smaller tile, more warps, or a layout with fewer copies}}
  %ps = tile.splat %p : tensor<1024x1024x!llvm.ptr, #l>
  %x = tile.load %ps : tensor<1024x1024xf32, #l>
  tile.store %ps, %x : tensor<1024x1024xf32, #l>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  // expected-error @below {{a 2050 tile on 4 warps is too large for registers: each thread would hold 1025 elements, and the limit is 1024; the odd factor 1025 lies wholly in registers, so pad the tile to 4096 and mask it, or use a smaller one}}
  %ps = tile.splat %p : tensor<2050x!llvm.ptr, #l>
  %x = tile.load %ps : tensor<2050xf32, #l>
  tile.store %ps, %x : tensor<2050xf32, #l>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#c = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  %ps = tile.splat %p : tensor<32x32x!llvm.ptr, #l>
  %x = tile.load %ps : tensor<32x32xf32, #l>
  // expected-error @below {{this conversion is not free: thread 0 needs element [8, 0], which only other threads hold, so it takes the route 'shared' at about 174 cycles; give both sides the same lanes and warps, or allow the cost}}
  %y = tile.convert_layout %x free : tensor<32x32xf32, #l> to tensor<32x32xf32, #c>
  %qs = tile.splat %p : tensor<32x32x!llvm.ptr, #c>
  tile.store %qs, %y : tensor<32x32xf32, #c>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#c = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  %ps = tile.splat %p : tensor<32x32x!llvm.ptr, #l>
  %x = tile.load %ps : tensor<32x32xf32, #l>
  // expected-error @below {{this conversion needs at least 128 bytes of shared memory, but 64 of the 232448 are left for it; raise the budget, or make the buffers smaller}}
  %y = tile.convert_layout %x {budget = 64} : tensor<32x32xf32, #l> to tensor<32x32xf32, #c>
  %qs = tile.splat %p : tensor<32x32x!llvm.ptr, #c>
  tile.store %qs, %y : tensor<32x32xf32, #c>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
!buffer = !tile.shared<256x128xf32, #s>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  %ps = tile.splat %p : tensor<256x128x!llvm.ptr, #l>
  %x = tile.load %ps : tensor<256x128xf32, #l>
  // expected-note @below {{this buffer takes 131072 bytes, from line 14 to line 16}}
  %a = tile.shared_alloc : !buffer
  // expected-error @below {{the buffers in use here need 262144 bytes of shared memory, but a block may use 232448; use smaller tiles or fewer slots, or end a buffer's use sooner}}
  // expected-note @below {{this buffer takes 131072 bytes, from line 15 to line 15}}
  %b = tile.shared_alloc : !buffer
  tile.shared_store %x, %a : tensor<256x128xf32, #l> to !buffer
  tile.shared_store %x, %b : tensor<256x128xf32, #l> to !buffer
  %y = tile.shared_load %a : !buffer to tensor<256x128xf32, #l>
  tile.store %ps, %y : tensor<256x128xf32, #l>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#s = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
!buffer = !tile.shared<32x32xf32, #s>
tile.kernel @k(%p: !llvm.ptr, %n: i32, %m: i32) attributes {num_warps = 4} {
  %ps = tile.splat %p : tensor<32x32x!llvm.ptr, #l>
  %x = tile.load %ps : tensor<32x32xf32, #l>
  %first = tile.shared_alloc : !buffer
  // expected-note @below {{allocate it before the loop with two slots, and use them in turn}}
  %last = scf.for %i = %n to %m step %n iter_args(%old = %first) -> !buffer : i32 {
    // expected-error @below {{this buffer is carried into the loop's next iteration, which allocates it again}}
    %new = tile.shared_alloc : !buffer
    tile.shared_store %x, %new : tensor<32x32xf32, #l> to !buffer
    %y = tile.shared_load %old : !buffer to tensor<32x32xf32, #l>
    tile.store %ps, %y : tensor<32x32xf32, #l>
    scf.yield %new : !buffer
  }
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  %ps = tile.splat %p : tensor<2x!llvm.ptr, #l>
  %x = arith.constant dense<[1, 2]> : tensor<2xi32, #l>
  // expected-error @below {{'arith.constant' op has elements that differ, which a kernel cannot hold as a constant; compute them from tile.range, or load them}}
  tile.store %ps, %x : tensor<2xi32, #l>
  tile.return
}

// -----

tile.kernel @k(%p: !llvm.ptr, %n: i32) attributes {num_warps = 4} {
  // expected-error @below {{'llvm.add' op is not supported in a kernel; use the ops of the tile, hopper, arith and math dialects, with scf.for, scf.if and scf.while}}
  %x = llvm.add %n, %n : i32
  tile.store %p, %x : i32
  tile.return
}

// -----

// The size is checked before inference, which would plan this product instruction by instruction.
!buffer = !tile.shared<4096x4096xf16, #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !buffer
  // expected-error @below {{a 4096x4096 tile on 4 warps is too large for registers: each thread would hold 131072 elements}}
  %product = hopper.wgmma %a, %a : !buffer, !buffer -> tensor<4096x4096xf32>
  %done = hopper.wgmma_wait %product pending 0 : tensor<4096x4096xf32>
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @k(%p: !llvm.ptr) attributes {num_warps = 4} {
  %ps = tile.splat %p : tensor<2x!llvm.ptr, #l>
  %x = arith.constant dense<"a"> : tensor<2x!llvm.ptr, #l>
  // expected-error @below {{but only numbers can be constant; make a pointer with tile.int_to_ptr}}
  tile.store %ps, %x : tensor<2x!llvm.ptr, #l>
  tile.return
}
