// RUN: tilewright-opt %s -tile-locate-constants -mlir-print-debuginfo -mlir-print-local-scope | FileCheck %s

// CHECK: arith.constant 1 : i32 loc("user.py":7:3)
// CHECK: arith.constant 2 : i32 loc("own.py":2:1)
tile.kernel @k() attributes {num_warps = 1} {
  %lost = arith.constant 1 : i32 loc(unknown)
  %kept = arith.constant 2 : i32 loc("own.py":2:1)
  %sum = arith.addi %lost, %kept : i32 loc("user.py":7:3)
  tile.return
}
