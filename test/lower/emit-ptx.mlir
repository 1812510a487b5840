// RUN: tilewright-opt %s -tile-emit-ptx -split-input-file -verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=gpu.module

// CHECK: tile.ptx = "{{.*}}.target sm_80\0A{{.*}}.entry number({{.*}}.loc\091 8 {{.*}}%tid.x;{{.*}}st.global.u32
module attributes {tile.target = "sm_80"} {
  gpu.module @device {
    llvm.func @number(%out: !llvm.ptr) attributes {nvvm.kernel} {
      %thread = nvvm.read.ptx.sreg.tid.x : i32
      llvm.store %thread, %out : i32, !llvm.ptr
      llvm.return
    }
  }
}

// -----

// expected-error @below {{run -tile-to-nvvm first}}
module {}
