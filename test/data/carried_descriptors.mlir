// Trip i describes row i of x, and copies three rows to out[i]: that one, the one before and the first.
#line = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>
!row = !tile.shared<64xi32, #line>
!bar = !tile.shared<1xi64, #line>
!d = !hopper.descriptor<!row, rank = 1>

tile.kernel @carried(%x: !llvm.ptr {tile.element = i32}, %out: !llvm.ptr {tile.element = i32}, %n: i32)
    attributes {num_warps = 2} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %c64 = arith.constant 64 : i32
  %bytes = arith.constant 256 : i32
  %unit = arith.constant 1 : i64
  %rows = arith.muli %n, %c3 : i32
  %length = arith.muli %rows, %c64 : i32
  %buffer = tile.shared_alloc : !row
  %bar = tile.shared_alloc : !bar
  hopper.mbarrier_init %bar count 1 : !bar
  %target = hopper.make_descriptor %out shape [%length] strides [%unit] : !d
  scf.for %i = %c0 to %n step %c1 iter_args(%held = %target, %last = %target) -> (!d, !d) : i32 {
    %offset = arith.muli %i, %c64 : i32
    %start = tile.addptr %x, %offset x i32 : i32
    %own = hopper.make_descriptor %start shape [%c64] strides [%unit] : !d
    %starts = arith.cmpi eq, %i, %c0 : i32
    %first = arith.select %starts, %own, %held : !d
    %before = arith.select %starts, %own, %last : !d
    %base = arith.muli %i, %c3 : i32
    scf.for %j = %c0 to %c3 step %c1 iter_args(%now = %own, %next = %before) -> (!d, !d) : i32 {
      %row = arith.addi %base, %j : i32
      %parity = arith.andi %row, %c1 : i32
      %at = arith.muli %row, %c64 : i32
      hopper.mbarrier_arrive %bar[%c0] by leader expect %bytes : !bar
      hopper.tma_load %now[%c0] to %buffer signal %bar[%c0] : !d, !row, !bar
      hopper.mbarrier_wait %bar[%c0] parity %parity : !bar
      hopper.tma_store %buffer to %target[%at] : !row, !d
      hopper.store_commit
      hopper.store_wait pending 0
      tile.barrier
      scf.yield %next, %first : !d, !d
    }
    scf.yield %first, %own : !d, !d
  }
  tile.return
}
