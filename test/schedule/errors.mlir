// RUN: tilewright-opt %s -split-input-file -tile-set-target -tile-split-roles -hopper-count-stages -verify-diagnostics -o /dev/null

#s = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!slot = !tile.shared<64x64xf16, #s>
!slots = !tile.shared<64x64xf16, #s, slots = 3>
!bars = !tile.shared<6xi64, #line>
tile.kernel @no_ring() attributes {num_warps = 4} {
  %bars = tile.shared_alloc : !bars
  // expected-error @below {{uses barriers that are no ring; set them up with hopper.ring_init}}
  hopper.retire %bars : !bars
  tile.return
}

// -----

#s = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!slot = !tile.shared<64x64xf16, #s>
!slots = !tile.shared<64x64xf16, #s, slots = 3>
!bars = !tile.shared<6xi64, #line>
tile.kernel @wrong_slots() attributes {num_warps = 4} {
  %slots = tile.shared_alloc : !slots
  %bars = tile.shared_alloc : !bars
  hopper.ring_init %bars : !bars holds %slots : !slots
  // expected-error @below {{needs one slot of each buffer that its ring holds}}
  %a, %b = hopper.consume %bars : !bars to !slot, !slot
  tile.return
}

// -----

#s = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!slot = !tile.shared<64x64xf16, #s>
!slots = !tile.shared<64x64xf16, #s, slots = 3>
!bars = !tile.shared<6xi64, #line>
tile.kernel @too_few_warps() attributes {num_warps = 2} {
  %slots = tile.shared_alloc : !slots
  %bars = tile.shared_alloc : !bars
  hopper.ring_init %bars : !bars holds %slots : !slots
  // expected-error @below {{only a kernel of 4, 8 or 16 warps and no roles can get a producer; mark it early}}
  hopper.produce %bars anytime : !bars {
  ^bb0(%stage: i32, %slot: !slot):
  }
  tile.return
}

// -----

#s = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!slot = !tile.shared<64x64xf16, #s>
!slots = !tile.shared<64x64xf16, #s, slots = 3>
!bars = !tile.shared<6xi64, #line>
tile.kernel @depends_on_a_volatile_load(%p: !llvm.ptr) attributes {num_warps = 4} {
  %slots = tile.shared_alloc : !slots
  %bars = tile.shared_alloc : !bars
  hopper.ring_init %bars : !bars holds %slots : !slots
  // expected-error @below {{cannot run ahead, but a hopper.produce that is marked early or anytime depends on it}}
  %x = tile.load %p volatile : i32
  %c0 = arith.constant 0 : i32
  %wanted = arith.cmpi ne, %x, %c0 : i32
  scf.if %wanted {
    hopper.produce %bars anytime : !bars {
    ^bb0(%stage: i32, %slot: !slot):
    }
  }
  tile.return
}

// -----

tile.kernel @two_ranks(%p: !llvm.ptr, %n: i32) attributes {num_warps = 4} {
  // expected-error @below {{has 2 extents, 1 strides and 0 positions; give one for each dimension}}
  %q = tile.in_array %p of %p shape [%n, %n : i32, i32] strides [%n : i32] : !llvm.ptr
  tile.return
}
