"""A whole kernel in the syntax of 2022: a loop over `index`, masks, and a product through shared memory."""

import numpy as np

import tilewright as tw

SOURCE = """
#rows = #triton_gpu.blocked<{sizePerThread=[1, 8], threadsPerWarp=[8, 4], warpsPerCTA=[4, 1], order=[1, 0]}>
#line = #triton_gpu.blocked<{sizePerThread=[1], threadsPerWarp=[32], warpsPerCTA=[4], order=[0]}>
#mma = #triton_gpu.mma<{version=2, warpsPerCTA=[2, 2]}>
#shared = #triton_gpu.shared<{vec=8, perPhase=2, maxPhase=4, order=[1, 0]}>
#a = #triton_gpu.dot_op<{opIdx=0, parent=#mma}>
#b = #triton_gpu.dot_op<{opIdx=1, parent=#mma}>
!ints = tensor<32x32xi32, #rows>
!sources = tensor<32x32x!tt.ptr<f16>, #rows>
!halves = tensor<32x32xf16, #rows>
!buffer = tensor<32x32xf16, #shared>
!sums = tensor<32x32xf32, #mma>
module attributes {"triton_gpu.num-warps" = 4 : i32} {
  func @squares(%x: !tt.ptr<f16> {tt.divisibility = 16 : i32}, %out: !tt.ptr<f32>, %n: i32) {
    %i = tt.make_range {end = 32 : i32, start = 0 : i32} : tensor<32xi32, #line>
    %column = tt.expand_dims %i {axis = 1 : i32} : (tensor<32xi32, #line>) -> tensor<32x1xi32, #rows>
    %row = tt.expand_dims %i {axis = 0 : i32} : (tensor<32xi32, #line>) -> tensor<1x32xi32, #rows>
    %down = tt.broadcast %column : (tensor<32x1xi32, #rows>) -> !ints
    %across = tt.broadcast %row : (tensor<1x32xi32, #rows>) -> !ints
    %stride = arith.constant dense<32> : !ints
    %starts = arith.muli %down, %stride : !ints
    %at = arith.addi %starts, %across : !ints
    %base = tt.splat %x : (!tt.ptr<f16>) -> !sources
    %limit = tt.splat %n : (i32) -> !ints
    %padding = arith.constant dense<1.0> : !halves
    %zero = arith.constant dense<0.0> : !sums
    %first = arith.constant 0 : index
    %step = arith.constant 1024 : index
    %end = arith.index_cast %n : i32 to index
    %sum = scf.for %k = %first to %end step %step iter_args(%acc = %zero) -> (!sums) {
      %start = arith.index_cast %k : index to i32
      %shift = tt.splat %start : (i32) -> !ints
      %here = arith.addi %at, %shift : !ints
      %inside = "triton_gpu.cmpi"(%here, %limit) {predicate = 2 : i64}
          : (!ints, !ints) -> tensor<32x32xi1, #rows>
      %from = tt.addptr %base, %here : !sources
      %tile = tt.load %from, %inside, %padding
          {cache = 1 : i32, evict = 1 : i32, isVolatile = false} : !halves
      %kept = triton_gpu.convert_layout %tile : (!halves) -> !buffer
      %left = triton_gpu.convert_layout %kept : (!buffer) -> tensor<32x32xf16, #a>
      %right = triton_gpu.convert_layout %kept : (!buffer) -> tensor<32x32xf16, #b>
      %next = tt.dot %left, %right, %acc {allowTF32 = true, transA = false, transB = false}
          : tensor<32x32xf16, #a> * tensor<32x32xf16, #b> -> !sums
      scf.yield %next : !sums
    }
    %result = triton_gpu.convert_layout %sum : (!sums) -> tensor<32x32xf32, #rows>
    %target = tt.splat %out : (!tt.ptr<f32>) -> tensor<32x32x!tt.ptr<f32>, #rows>
    %to = tt.addptr %target, %at : tensor<32x32x!tt.ptr<f32>, #rows>
    tt.store %to, %result : tensor<32x32xf32, #rows>
    return
  }
}
"""


def test_sum_of_squares(device):
    x, out = np.random.default_rng(0).integers(-3, 4, 2500).astype(np.float16), np.zeros((32, 32), np.float32)
    device.run(tw.compile(SOURCE, assemble=False), 1, x, out, len(x))
    tiles = np.pad(x, (0, 3072 - len(x)), constant_values=1).reshape(3, 32, 32).astype(np.float32)
    np.testing.assert_array_equal(out, (tiles @ tiles).sum(0))
