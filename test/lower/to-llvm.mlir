// RUN: tilewright-opt %s -tile-lower-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=scf. --implicit-check-not=arith. --implicit-check-not=math.

gpu.module @device {
  // CHECK: llvm.func @__nv_erff(f32) -> f32
  // CHECK-LABEL: llvm.func @repeat
  llvm.func @repeat(%out: !llvm.ptr, %n: i32, %x: f32) {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    // CHECK: llvm.icmp "slt"
    // CHECK-NEXT: llvm.cond_br
    %last = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> f32 : i32 {
      // CHECK: %[[ERF:.*]] = llvm.call @__nv_erff
      // CHECK-NEXT: llvm.fadd %[[ERF]]
      %erf = math.erf %y : f32
      %next = arith.addf %erf, %x : f32
      scf.yield %next : f32
    }
    // CHECK: llvm.store
    llvm.store %last, %out : f32, !llvm.ptr
    llvm.return
  }
}
