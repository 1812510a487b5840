// RUN: tilewright-opt %s -tile-to-nvgpu | FileCheck %s
// RUN: not tilewright-opt %s -tile-to-nvgpu=target=sm_80 2>&1 | FileCheck %s -check-prefix=OLD

#k = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#mma = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 128, 16]>
!a = !tile.shared<64x64xf16, #k>
!b = !tile.shared<64x128xf16, #k>

// A is contiguous along K, so each step adds 32 bytes. B is contiguous along N, so each adds 16
// rows, and its two boxes lie 8192 bytes apart. The high words say "128-byte swizzle, stride 1024".
// CHECK: arith.constant 33554432 : i32
// CHECK: llvm.inline_asm
// CHECK-SAME: wgmma.fence.sync.aligned;
// CHECK-SAME: add.s32 low, $64, 0;\0A\09mov.b64 a, {low, 1073741888};
// CHECK-SAME: m64n128k16.f32.f16.f16 {$0, {{[^}]*}}, $63}, a, b, $66, 1, 1, 0, 1;
// CHECK-SAME: add.s32 low, $64, 2;
// CHECK-SAME: add.s32 low, $65, 128;
// CHECK-SAME: $63}, a, b, 1, 1, 1, 0, 1;
// CHECK-SAME: wgmma.commit_group.sync.aligned;
// CHECK: llvm.inline_asm has_side_effects "wgmma.wait_group.sync.aligned 0;", "=f,{{.*}},63,~{memory}"
// A tile whose result has no use is only held until the wait.
// CHECK: llvm.inline_asm has_side_effects "wgmma.wait_group.sync.aligned 0;", "f,{{.*}},f,~{memory}"
// OLD: error: wgmma exists only on sm_90a, but the target is sm_80
tile.kernel @product(%later: i1) attributes {num_warps = 4} {
  %a = tile.shared_alloc : !a
  %b = tile.shared_alloc : !b
  %zero = arith.constant dense<0.0> : tensor<64x128xf32, #mma>
  %sum = hopper.wgmma %a, %b, %zero accumulate %later : !a, !b -> tensor<64x128xf32, #mma>
  %done = hopper.wgmma_wait %sum pending 0 : tensor<64x128xf32, #mma>
  %again = hopper.wgmma %a, %b, %done : !a, !b -> tensor<64x128xf32, #mma>
  %last = hopper.wgmma_wait %again pending 0 : tensor<64x128xf32, #mma>
  tile.return
}
