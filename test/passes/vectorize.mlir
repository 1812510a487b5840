// Accesses are as wide as the proven alignment allows, and no wider.
// RUN: tilewright-opt %s -tile-to-nvgpu | FileCheck %s

#l = #tile.blocked<sizePerThread = [8], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
!index = tensor<256xi32, #l>
!tile = tensor<256xf16, #l>

tile.kernel @k(%p: !llvm.ptr {tile.divisibility = 16}, %even: i32 {tile.divisibility = 2},
               %round: i32 {tile.divisibility = 16}, %any: i32) attributes {num_warps = 1} {
  %i = tile.range 0 : !index
  %evens = tile.splat %even : !index
  %rounds = tile.splat %round : !index
  %anys = tile.splat %any : !index
  %base = tile.splat %p : tensor<256x!llvm.ptr, #l>
  %aligned = tile.addptr %base, %i x f16 : !index
  // CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
  %x = tile.load %aligned : !tile

  // CHECK-COUNT-4: llvm.store {{.*}} {alignment = 4 : i64} : i32
  %shifted = tile.addptr %aligned, %evens x f16 : !index
  tile.store %shifted, %x : !tile

  // CHECK-NOT: llvm.store
  // CHECK: st.global.cs.v4.b32
  %below = arith.cmpi slt, %i, %rounds : !index
  tile.store %aligned, %x mask %below cache streaming : !tile

  // The last element that passes is the first of a run.
  // CHECK-COUNT-8: st.global.cg.u16
  %up_to = arith.cmpi sle, %i, %rounds : !index
  tile.store %aligned, %x mask %up_to cache global : !tile

  // CHECK: st.global.wt.v4.b32
  %promised = tile.assume %anys multiple_of [8] : !index
  %trusted = tile.addptr %aligned, %promised x f16 : !index
  tile.store %trusted, %x cache none : !tile

  // A signed remainder keeps runs together only if its dividend is not negative.
  // CHECK: st.global.wb.v4.b32
  // CHECK-COUNT-8: st.global.cs.u16
  %wrapped = arith.remsi %i, %rounds : !index
  %ring = tile.addptr %base, %wrapped x f16 : !index
  tile.store %ring, %x cache always : !tile
  %signed = arith.addi %i, %rounds : !index
  %split = arith.remsi %signed, %rounds : !index
  %doubtful = tile.addptr %base, %split x f16 : !index
  tile.store %doubtful, %x cache streaming : !tile

  // Pointers are aligned on the first trip only.
  // CHECK: scf.for
  // CHECK-COUNT-4: st.global.L2::cache_hint.b32
  %last = scf.for %trip = %even to %any step %round iter_args(%q = %aligned) -> tensor<256x!llvm.ptr, #l> : i32 {
    tile.store %q, %x evict last : !tile
    %next = tile.addptr %q, %evens x f16 : !index
    scf.yield %next : tensor<256x!llvm.ptr, #l>
  }
  tile.return
}
