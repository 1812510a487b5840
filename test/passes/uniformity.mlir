// RUN: tilewright-opt %s -tile-mark-divergent -split-input-file | FileCheck %s --implicit-check-not=tile.in_each
// RUN: tilewright-opt %s -tile-check-uniformity -split-input-file -verify-diagnostics \
// RUN:   | FileCheck %s --check-prefix=UNMARKED --implicit-check-not=tile.in_each

// UNMARKED: @stores
tile.kernel @stores(%out: !llvm.ptr, %n: i32) attributes {num_warps = 4} {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %thread = tile.thread_id
  %warp = arith.shrui %thread, %c5 : i32
  // CHECK: tile.store %arg0, %arg1
  tile.store %out, %n : i32
  // CHECK-NEXT: tile.store {{.*}}tile.in_each_warp
  tile.store %out, %warp : i32
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: tile.store {{.*}}tile.in_each_thread
  scf.for %i = %thread to %n step %c1 : i32 {
    tile.store %out, %n : i32
  }
  // A carried value varies, but all threads run this loop alike.
  // CHECK: scf.for
  // CHECK-NEXT: tile.store %arg0, %arg1
  // CHECK-NEXT: tile.store {{.*}}tile.in_each_thread
  %last = scf.for %i = %c1 to %n step %c1 iter_args(%x = %n) -> i32 : i32 {
    tile.store %out, %n : i32
    tile.store %out, %x : i32
    scf.yield %thread : i32
  }
  tile.return
}

// -----

tile.kernel @tile_in_some_threads(%n: i32) attributes {num_warps = 4} {
  %thread = tile.thread_id
  %goes = arith.cmpi slt, %thread, %n : i32
  scf.while : () -> () {
    scf.condition(%goes)
  } do {
    // expected-error @below {{all threads hold parts of this tile, but whether this runs depends on the warp or the lane}}
    %tile = tile.splat %n : tensor<128xi32>
    scf.yield
  }
  tile.return
}
