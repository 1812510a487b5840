// Upstream's passes see through roles, and keep one that does nothing: it takes its warps.
// RUN: tilewright-opt %s -sccp -canonicalize -cse | FileCheck %s

// CHECK-LABEL: @through_roles
// CHECK: hopper.role "idle" warps 4
// CHECK: hopper.role "busy" warps 2 copies 2
// CHECK-NEXT: ^bb0(%[[COPY:.*]]: i32):
// CHECK: %[[THREE:.*]] = arith.constant 3 : i32
// CHECK: arith.addi %[[COPY]], %[[THREE]]
tile.kernel @through_roles(%out: !llvm.ptr) attributes {num_warps = 8} {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  hopper.roles {
    hopper.role "idle" warps 4 {
    ^bb0:
    }
    hopper.role "busy" warps 2 copies 2 {
    ^bb0(%copy: i32):
      %three = arith.addi %c1, %c2 : i32
      %sum = arith.addi %copy, %three : i32
      tile.store %out, %sum : i32
    }
  }
  tile.return
}
