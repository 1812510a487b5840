// The stages of one conversion, from the 2022 syntax down to PTX.
// RUN: tilewright-opt %data/classic.ttgir -tile-to-nvgpu | FileCheck %s --check-prefix=NVGPU
// RUN: tilewright-opt %data/classic.ttgir -tile-to-nvvm \
// RUN:   | FileCheck %s --check-prefix=NVVM --implicit-check-not=arith. --implicit-check-not=nvgpu.
// RUN: tilewright-opt %data/classic.ttgir -tile-to-nvgpu -tile-to-nvvm \
// RUN:   | FileCheck %s --check-prefix=NVVM --implicit-check-not=arith. --implicit-check-not=nvgpu.
// RUN: tilewright-opt %data/classic.ttgir -tile-to-nvgpu | tilewright-opt -tile-to-ptx \
// RUN:   | FileCheck %s --check-prefix=RESUMED
// RUN: tilewright-opt %data/classic.ttgir -tile-to-ptx | FileCheck %s --check-prefix=PTX
// RUN: tilewright-opt %data/classic.ttgir -tile-to-ptx='target=sm_80 shared-budget=4096' \
// RUN:   | FileCheck %s --check-prefix=AMPERE --implicit-check-not=stmatrix
// RUN: not tilewright-opt %data/classic.ttgir -tile-set-target=target=sm_70 2>&1 \
// RUN:   | FileCheck %s --check-prefix=VOLTA

// NVGPU: gpu.module
// NVGPU: llvm.func @copy_tile(%{{.*}}: !llvm.ptr<1>, %{{.*}}: !llvm.ptr<1>) attributes {nvvm.kernel, nvvm.reqntid = array<i32: 128>}
// NVGPU-COUNT-8: nvvm.stmatrix
// NVGPU: nvvm.barrier0
// NVGPU-COUNT-8: nvvm.stmatrix
// NVGPU: nvvm.barrier0
// NVGPU-NOT: nvvm.barrier0

// NVVM: llvm.inline_asm {{.*}}stmatrix.sync.aligned.x4.trans

// PTX: tile.ptx = "{{.*}}.target sm_90a\0A{{.*}}.entry copy_tile({{.*}}.loc\091 18 {{.*}}ld.global

// RESUMED: tile.ptx = "{{.*}}.entry copy_tile({{.*}}stmatrix

// AMPERE: \22shared_bytes\22:4096{{.*}}.target sm_80

// VOLTA: error: the target "sm_70" is unknown; choose sm_80, sm_89, sm_90a or sm_100a
