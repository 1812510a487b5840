// RUN: tilewright-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{sizePerThread = [3] must hold powers of two from 1 to 65536; an odd factor belongs in the tile's shape}}
#l = #tile.blocked<sizePerThread = [3], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>

// -----

// expected-error @below {{threadsPerWarp = [16] makes 16 threads, but a warp has 32; choose entries whose product is 32}}
#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [16], warpsPerCTA = [4], order = [0]>

// -----

// expected-error @below {{warpsPerCTA = [64] makes 64 warps, but a block has at most 32; use fewer}}
#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [64], order = [0]>

// -----

// expected-error @below {{threadsPerWarp = [32] has 1 entries, but the layout has rank 2; give one for each dimension}}
#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>

// -----

// expected-error @below {{order = [1, 1] must list each of the 2 dimensions once, as [1, 0] does}}
#l = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 1]>

// -----

// expected-error @below {{MMA version 1 is Volta's layout, which Tilewright does not support; use version 2 (mma.sync) or version 3 (wgmma)}}
#l = #tile.mma<version = 1, warpsPerCTA = [4, 1], instrShape = [16, 8]>

// -----

// expected-error @below {{MMA version 4 is unknown; use version 2 (mma.sync) or version 3 (wgmma)}}
#l = #tile.mma<version = 4, warpsPerCTA = [4, 1], instrShape = [16, 8]>

// -----

// expected-error @below {{MMA version 2 of rank 2 has instrShape = [16, 8], not [16, 16]}}
#l = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 16]>

// -----

// expected-error @below {{MMA version 3 has instrShape = [16, N, K], with N a multiple of 8 up to 256 and K a power of two, not [16, 20, 16]}}
#l = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 20, 16]>

// -----

// expected-error @below {{opIdx = 2 must be 0 (operand A) or 1 (operand B)}}
#l = #tile.dot_operand<opIdx = 2, parent = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>, kWidth = 2>

// -----

// expected-error @below {{kWidth = 0 must be a power of two from 1 to 65536}}
#l = #tile.dot_operand<opIdx = 0, parent = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>>

// -----

// expected-error @below {{wgmma (MMA version 3) reads operand B from shared memory, so it has no register layout; put B in a shared buffer}}
#l = #tile.dot_operand<opIdx = 1, parent = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]>, kWidth = 2>

// -----

// expected-error @below {{dim = 2 is not a dimension of the parent, which has rank 2; choose 0 to 1}}
#l = #tile.slice<dim = 2, parent = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>>

// -----

// expected-error @below {{the parent of a slice must be a register layout of rank 2 or more, not #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>}}
#l = #tile.slice<dim = 0, parent = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>>

// -----

// expected-error @below {{there are 1 lane bases, but a warp's 32 lanes need 5; a basis of zeros makes copies}}
#l = #tile.linear<register = [], lane = [[1]], warp = []>

// -----

// expected-error @below {{the register basis [1, 0] has 2 coordinates, but the layout has rank 1; give one for each dimension}}
#l = #tile.linear<register = [[1, 0]], lane = [[1], [2], [4], [8], [16]], warp = []>

// -----

// expected-error @below {{vec = 0 must be a power of two from 1 to 65536}}
#l = #tile.swizzled<vec = 0, perPhase = 1, maxPhase = 1, order = [1, 0]>

// -----

// expected-error @below {{swizzlingByteWidth = 16 must be 0, 32, 64 or 128}}
#l = #tile.mma_shared<swizzlingByteWidth = 16, elementBitWidth = 16>

// -----

// expected-error @below {{the layout has rank 1, but the 8x8 tile has rank 2; give them the same number of dimensions}}
!t = tensor<8x8xf32, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>>

// -----

// expected-error @below {{every extent of a tile must be a constant of at least 1; give the tile a fixed size and mask its edge}}
!t = tensor<?xf32, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>>

// -----

// expected-error @below {{no thread holds element [32] of the 128 tile; add a basis that reaches it}}
!t = tensor<128xf32, #tile.linear<register = [[64]], lane = [[1], [2], [4], [8], [16]], warp = []>>

// -----

// expected-error @below {{the layout has elementBitWidth = 16, but 'f32' takes 32 bits; make them agree}}
!t = !tile.shared<64x64xf32, #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>>

// -----

// expected-error @below {{a 128-byte swizzle needs a multiple of 64 elements along dimension 1, but the 64x32 tile has 32; use a narrower swizzle}}
!t = !tile.shared<64x32xf16, #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>>

// -----

// expected-error @below {{a 128-byte swizzle needs a multiple of 8 rows, which the 12x64 tile lacks; pad it, or use no swizzle}}
!t = !tile.shared<12x64xf16, #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>>

// -----

// expected-error @below {{#tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]> is not a shared layout; use a swizzled, mma_shared or shared_linear one}}
!t = !tile.shared<64x64xf16, #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>>

// -----

// expected-error @below {{the offset basis [1] stores an element a second time; remove it}}
!t = !tile.shared<4xf32, #tile.shared_linear<offset = [[1], [1]]>>

// -----

// expected-error @below {{a slice of 12 out of 64 cuts through the swizzle of dimension 0; take a power of two that divides 64, or use an unswizzled layout}}
!t = !tile.shared<12x64xf16, #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>, within = 64x64>
