// RUN: tilewright-opt %s -split-input-file -verify-diagnostics -canonicalize -cse | FileCheck %s
// RUN: tilewright-opt %s -split-input-file -verify-diagnostics -tile-to-nvgpu | FileCheck %s --check-prefix=LOW

// CHECK: tile.expect "slot $0, 1, 3"(%arg0) : i32
// CHECK: tile.expect "multicast 3, $0, $1"(%arg1, %arg2) : !llvm.ptr, i64
// LOW: llvm.inline_asm has_side_effects {{.*}}"// tw.expect.slot $0, 1, 3", "r{{.*}}" %arg0
// LOW: llvm.inline_asm has_side_effects {{.*}}"// tw.expect.multicast 3, $0, $1", "l,l{{.*}}"
tile.kernel @rules(%i: i32, %p: !llvm.ptr, %row: i64) attributes {num_warps = 4} {
  tile.expect "slot $0, 1, 3"(%i) : i32
  tile.expect "multicast 3, $0, $1"(%p, %row) : !llvm.ptr, i64
  tile.return
}

// -----

tile.kernel @missing(%i: i32) attributes {num_warps = 4} {
  // expected-error @below {{'tile.expect' op names $1, but has 1 values; count them from $0}}
  tile.expect "slot $0, 1, $1"(%i) : i32
  tile.return
}

// -----

tile.kernel @two_lines(%i: i32) attributes {num_warps = 4} {
  // expected-error @below {{'tile.expect' op cannot read the rule "slot $0, 1, 3\0Atrap;"; write its name and then its operands}}
  tile.expect "slot $0, 1, 3\ntrap;"(%i) : i32
  tile.return
}
