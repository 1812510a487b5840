// RUN: split-file %s %t
// RUN: tilewright-opt %t/dot.mlir -tile-to-nvgpu | FileCheck %t/dot.mlir
// RUN: tilewright-opt %t/scalars.mlir -tile-to-nvgpu | FileCheck %t/scalars.mlir
// RUN: tilewright-opt %t/unexpanded.mlir -tile-lower -verify-diagnostics
// RUN: tilewright-opt %t/old.mlir -tile-to-nvgpu=target=sm_80 -split-input-file -verify-diagnostics

//--- dot.mlir
#mma = #tile.mma<version = 2, warpsPerCTA = [1, 1], instrShape = [16, 8]>
!a = tensor<16x16xf16, #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>>
!b = tensor<16x8xf16, #tile.dot_operand<opIdx = 1, parent = #mma, kWidth = 2>>
!c = tensor<16x8xf32, #mma>
!buffer = !tile.shared<16x16xf16, #tile.swizzled<vec = 8, perPhase = 4, maxPhase = 2, order = [1, 0]>>

// CHECK: nvgpu.ldmatrix
// CHECK: nvgpu.mma.sync({{.*}}) {mmaShape = [16, 8, 16]}
// CHECK-COUNT-2: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.barrier
tile.kernel @dot(%p: !llvm.ptr, %x: f16) attributes {num_warps = 1} {
  %buffer = tile.shared_alloc : !buffer
  %a = tile.shared_load %buffer : !buffer to !a
  %b = tile.splat %x : !b
  %zero = arith.constant dense<0.0> : !c
  %c = tile.dot %a, %b, %zero : !a, !b to !c
  %sums = tile.reduce %c axis 1 : !c to tensor<16xf32, #tile.slice<dim = 1, parent = #mma>> {
  ^bb0(%l: f32, %r: f32):
    %sum = arith.addf %l, %r : f32
    tile.yield %sum : f32
  }
  tile.print "{}"(%sums) : tensor<16xf32, #tile.slice<dim = 1, parent = #mma>>
  tile.return
}

//--- scalars.mlir
// CHECK: griddepcontrol.wait;
// CHECK: ex2.approx.ftz.f32
// CHECK: llvm.call @__nv_erfinvf
// CHECK: cvt.rz.f16x2.f32
// CHECK: red.release.sys.global.add.noftz.f16
// CHECK: atom.acquire.cta.global.cas.b32
// CHECK: llvm.call @__assertfail
// CHECK: griddepcontrol.launch_dependents;
tile.kernel @scalars(%p: !llvm.ptr, %x: f32, %holds: i1) attributes {num_warps = 4} {
  tile.dependency_wait
  %0 = tile.approx exp2 %x : f32
  %1 = tile.libdevice "__nv_erfinvf"(%0) : (f32) -> f32
  %2 = tile.cast %1 rounding toward_zero : f32 to f16
  %3 = tile.atomic add %p, %2 order release scope sys : f16
  %4 = tile.atomic_cas %p, %x, %x order acquire scope block : f32
  tile.assert %holds, "it must" : i1
  tile.dependency_trigger
  tile.return
}

//--- unexpanded.mlir
!line = tensor<128xi32, #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>>
tile.kernel @unexpanded() attributes {num_warps = 4} {
  %i = tile.range 0 : !line
  // expected-error @below {{needs data that other threads hold; run -tile-expand first}}
  %0 = tile.reduce %i axis 0 : !line to i32 {
  ^bb0(%a: i32, %b: i32):
    tile.yield %a : i32
  }
  tile.return
}

//--- old.mlir
tile.kernel @cluster(%p: !llvm.ptr, %x: i32) attributes {num_warps = 4} {
  // expected-error @below {{the cluster scope needs sm_90a, but the target is sm_80}}
  %0 = tile.atomic add %p, %x scope cluster : i32
  tile.return
}

// -----

tile.kernel @fp8(%p: !llvm.ptr, %x: f32) attributes {num_warps = 4} {
  // expected-error @below {{converting fp8 needs sm_89, but the target is sm_80}}
  %0 = tile.cast %x : f32 to f8E5M2
  tile.store %p, %0 : f8E5M2
  tile.return
}
