// RUN: tilewright-opt %s -split-input-file -verify-diagnostics -hopper-assign-barriers \
// RUN:     -hopper-check-products

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  %b = tile.shared_alloc : !tile.shared<64x64xbf16, #k>
  // expected-error @below {{cannot multiply 'f16' by 'bf16'; both must be f16, bf16, f32, fp8 or i8}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<64x64xf16, #k>, !tile.shared<64x64xbf16, #k> -> tensor<64x64xf32>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !tile.shared<64x64xbf16, #k>
  %b = tile.shared_alloc : !tile.shared<64x64xbf16, #k>
  // expected-error @below {{cannot sum products of 'bf16' in 'f16'; use f32}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<64x64xbf16, #k>, !tile.shared<64x64xbf16, #k> -> tensor<64x64xf16>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !tile.shared<32x64xf16, #k>
  %b = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  // expected-error @below {{has M = 32, N = 64 and K = 64; pad them to multiples of 64, 8 and 16}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<32x64xf16, #k>, !tile.shared<64x64xf16, #k> -> tensor<32x64xf32>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
// expected-note @below {{use 4, 8 or 16 warps here}}
tile.kernel @k() attributes {num_warps = 2} {
  %a = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  %b = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  // expected-error @below {{needs whole warpgroups of 4 warps, but 2 warps run here}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<64x64xf16, #k>, !tile.shared<64x64xf16, #k> -> tensor<64x64xf32>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 64, elementBitWidth = 8>
#mma = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !tile.shared<64x64xi8, #k>
  %b = tile.shared_alloc : !tile.shared<64x64xi8, #k>
  // expected-error @below {{B is not contiguous along K, which only 16-bit operands may be}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<64x64xi8, #k>, !tile.shared<64x64xi8, #k> -> tensor<64x64xi32, #mma>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#mma = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]>
#rows = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !tile.shared<64x64xf16, #rows>
  %b = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  // expected-error @below {{no descriptor can describe the 64x64 buffer A}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<64x64xf16, #rows>, !tile.shared<64x64xf16, #k> -> tensor<64x64xf32, #mma>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#old = #tile.mma<version = 2, warpsPerCTA = [2, 2], instrShape = [16, 8]>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  %b = tile.shared_alloc : !tile.shared<64x64xf16, #k>
  // expected-error @below {{the accumulator's layout is none that the tensor cores write}}
  %d = hopper.wgmma %a, %b
     : !tile.shared<64x64xf16, #k>, !tile.shared<64x64xf16, #k> -> tensor<64x64xf32, #old>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#mma = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]>
!s = !tile.shared<64x64xf16, #k>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !s
  // expected-note @below {{the product starts here}}
  %d = hopper.wgmma %a, %a : !s, !s -> tensor<64x64xf32, #mma>
  hopper.wgmma_wait pending 0
  // expected-error @below {{this reads an accumulator that may still be in flight}}
  %e = arith.negf %d : tensor<64x64xf32, #mma>
  tile.return
}

// -----

tile.kernel @k() attributes {num_warps = 12} {
  // expected-error @below {{the register budgets need 128 x (240 + 240 + 40) = 66560 registers, but the block has 384 x 168 = 64512, so it would hang; make the warpgroups' budgets sum to at most 504}}
  hopper.roles {
    hopper.role "a" warps 4 copies 2 registers 240 {
      tile.barrier
    }
    hopper.role "b" warps 4 registers 40 {
      tile.barrier
    }
  }
  tile.return
}

// -----

#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @k() attributes {num_warps = 4} {
  // expected-note @below {{compute this in the role, or pass it through a shared buffer}}
  %x = arith.constant dense<1> : tensor<128xi32, #l>
  hopper.roles {
    hopper.role "a" warps 4 {
      // expected-error @below {{the role "a" uses a tile from outside, which other threads hold}}
      %y = arith.addi %x, %x : tensor<128xi32, #l>
    }
  }
  tile.return
}

// -----

tile.kernel @k() attributes {num_warps = 4} {
  // expected-error @below {{nothing waits at the barrier "x"; add a sync, or remove the arrivals}}
  %b = hopper.named_barrier "x"
  hopper.named_arrive %b
  tile.return
}

// -----

tile.kernel @k() attributes {num_warps = 4} {
  // expected-error @below {{this is used by scopes that do not run side by side}}
  %b = hopper.named_barrier "x"
  hopper.named_sync %b
  hopper.roles {
    hopper.role "a" warps 4 {
      hopper.named_sync %b
    }
  }
  tile.return
}

// -----

// expected-note @below {{the whole block takes 1}}
tile.kernel @k() attributes {num_warps = 32} {
  // expected-note @below {{the barrier "last" takes 1}}
  // expected-error @below {{the kernel needs 17 named barriers, but a block has 16; use mbarriers for some, or fewer roles}}
  %b = hopper.named_barrier "last"
  hopper.roles {
    // expected-note @below {{the role "many" takes 15}}
    hopper.role "many" warps 2 copies 15 {
      hopper.named_sync %b
    }
  }
  tile.return
}

// -----

tile.kernel @k() attributes {num_warps = 16} {
  // expected-error @below {{2 or 3 warpgroups can take turns, but this ring has 4; change the roles, or disable the ring}}
  %ring = hopper.turns
  hopper.roles {
    hopper.role "a" warps 4 copies 4 {
      hopper.turn_wait %ring
      hopper.turn_pass %ring
    }
  }
  tile.return
}

// -----

tile.kernel @k() attributes {num_warps = 8} {
  %ring = hopper.turns
  hopper.roles {
    hopper.role "a" warps 4 copies 2 {
      // expected-error @below {{this role must both wait for its turn and pass it on}}
      hopper.turn_wait %ring
    }
  }
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#acc = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]>
!huge = !tile.shared<4096x4096xf16, #k>
tile.kernel @k() attributes {num_warps = 4} {
  %a = tile.shared_alloc : !huge
  // expected-error @below {{has over 1024 elements in each thread}}
  %d = hopper.wgmma %a, %a : !huge, !huge -> tensor<4096x4096xf32, #acc>
  tile.return
}

// -----

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
!b = !tile.shared<64x64xf16, #k>
tile.kernel @k() attributes {num_warps = 4} {
  %b = tile.shared_alloc : !b
  %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
  // expected-error @below {{the result of this product is never used}}
  %d = hopper.wgmma %b, %b, %zeros : !b, !b -> tensor<64x64xf32>
  tile.return
}
