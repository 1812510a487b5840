// RUN: tilewright-opt %s -tile-to-nvgpu -split-input-file -verify-diagnostics

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  %c = arith.constant 2 : i32
  // expected-error @below {{has the index 2; choose 0 to 1}}
  hopper.mbarrier_wait %bars[%c] parity %i : !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  %c = arith.constant 2 : i32
  // expected-error @below {{has the parity 2; choose 0 to 1}}
  hopper.mbarrier_wait %bars[%i] parity %c : !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  // expected-error @below {{must be mbarriers: one whole, one-dimensional buffer of i64}}
  hopper.mbarrier_init %words count 1 : !words
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  // expected-error @below {{arrives in one block and everywhere; choose one of them}}
  hopper.mbarrier_arrive %bars[%i] by warp block %i everywhere : !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  // expected-error @below {{expects bytes, which goes with one arrival, but has the count 2; expect them separately}}
  hopper.mbarrier_arrive %bars[%i] by leader count 2 expect %i : !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  // expected-error @below {{has 2 coordinates for a tensor of rank 1; give one for each dimension}}
  hopper.tma_store %words to %d[%i, %i] : !words, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  %c = arith.constant 3 : i32
  // expected-error @below {{starts at element 3 of a row, which is byte 12, but TMA needs a multiple of 16 bytes; start at a multiple of 4 elements, or copy with cp.async}}
  hopper.tma_store %words to %d[%c] : !words, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %other = tile.shared_alloc : !tile.shared<32xi32, #line>
  // expected-error @below {{with a descriptor made for}}
  hopper.tma_store %other to %d[%i] : !tile.shared<32xi32, #line>, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  // expected-error @below {{has both a named cache policy and one by value; keep one}}
  hopper.tma_store %words to %d[%i] policy %n evict last : !words, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  // expected-error @below {{has an edge with 2 extents and 1 strides; give 1 of each}}
  hopper.tma_store %words to %d[%i] edge %p [%n, %n] [%n] : !words, !d
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  %words = tile.shared_alloc : !words
  %c = arith.constant 2 : i16
  // expected-error @below {{has the multicast mask 2, but the cluster has 1 blocks; choose 1 to 1, or raise the kernel's cluster_size}}
  hopper.tma_load %d[%i] to %words signal %bars[%i] multicast %c : !d, !words, !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  // expected-error @below {{copies one element into a 64 buffer; give it a pointer for each element of the buffer}}
  hopper.async_copy %p to %words : !llvm.ptr to !words
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  %c = arith.constant 272 : i32
  // expected-error @below {{copies 272 bytes; choose a multiple of 16, up to the 256 of the buffer}}
  hopper.bulk_store %words to %p bytes %c : !words
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  // expected-error @below {{TMA moves a 64 tile of a tensor of rank 1 to 5, not 6; merge or add dimensions}}
  %far = hopper.descriptor_at %p : !hopper.descriptor<!words, rank = 6>
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  // expected-error @below {{this pipeline is not set up, or is chosen at run time; use each pipeline directly}}
  hopper.ring_commit %bars[%i] : !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!bars = !tile.shared<2xi64, #line>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %bars = tile.shared_alloc : !bars
  hopper.ring_init %bars : !bars
  // expected-error @below {{sets up barriers that are a ring already; give each ring its own}}
  hopper.ring_init %bars : !bars
  tile.return
}

// -----

#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!words = !tile.shared<64xi32, #line>
!d = !hopper.descriptor<!words, rank = 1>
tile.kernel @k(%d: !d, %p: !llvm.ptr, %i: i32, %n: i64) attributes {num_warps = 1} {
  %words = tile.shared_alloc : !words
  // expected-note @below {{give this copy, which has none, another descriptor}}
  hopper.tma_store %words to %d[%i] : !words, !d
  // expected-error @below {{has an edge, so its descriptor stops short of the rows' ends}}
  hopper.tma_store %words to %d[%i] edge %p [%n] [%n] : !words, !d
  tile.return
}
