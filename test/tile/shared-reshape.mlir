// RUN: tilewright-opt %s -split-input-file -verify-diagnostics | FileCheck %s

// The odd factor moves among rows, and the swizzle repeats every 8 of them.
#w = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
func.func @rows(%a: !tile.shared<8x24x64xf16, #w>) {
  // CHECK: tile.shared_reshape {{.*}} to !tile.shared<192x64xf16
  %b = tile.shared_reshape %a : !tile.shared<8x24x64xf16, #w> to !tile.shared<192x64xf16, #w>
  return
}

// -----

#w = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
func.func @another_type(%a: !tile.shared<8x24x64xf16, #w>) {
  // expected-error @below {{moves no data, so it cannot give}}
  %b = tile.shared_reshape %a : !tile.shared<8x24x64xf16, #w> to !tile.shared<192x64xbf16, #w>
  return
}

// -----

// The layout fits both shapes, but orders the columns differently in them.
#w = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
func.func @columns(%a: !tile.shared<2x24x128xf16, #w>) {
  // expected-error @below {{reshaping 2x24x128 to 24x256 moves an odd factor, which this layout does not allow}}
  %b = tile.shared_reshape %a : !tile.shared<2x24x128xf16, #w> to !tile.shared<24x256xf16, #w>
  return
}
