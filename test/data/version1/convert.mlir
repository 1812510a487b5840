// Each block copies one row-major 128x128 tile, and changes its layout on the way.

// As a tensor-core product leaves a tile: four warps, one above the other.
#mma = #tile.mma<version = 2, warpsPerCTA = [4, 1], instrShape = [16, 8]>
// Each thread holds eight neighbours of a column.
#columns = #tile.blocked<sizePerThread = [8, 1], threadsPerWarp = [16, 2], warpsPerCTA = [1, 4],
                         order = [0, 1]>

!down = tensor<128xi32, #tile.slice<dim = 1, parent = #mma>>
!across = tensor<128xi32, #tile.slice<dim = 0, parent = #mma>>

tile.kernel @convert(%in: !llvm.ptr {tile.element = f16, tile.divisibility = 16},
                     %out: !llvm.ptr {tile.element = f16, tile.divisibility = 16})
    attributes {num_warps = 4} {
  // The offset of each element: 16384 * block + 128 * row + column.
  %block = tile.program_id x
  %size = arith.constant 16384 : i32
  %first = arith.muli %block, %size : i32
  %firsts = tile.splat %first : tensor<128x1xi32, #mma>
  %i = tile.range 0 : !down
  %row = tile.expand_dims %i axis 1 : !down to tensor<128x1xi32, #mma>
  %stride = arith.constant dense<128> : tensor<128x1xi32, #mma>
  %in_tile = arith.muli %row, %stride : tensor<128x1xi32, #mma>
  %start = arith.addi %firsts, %in_tile : tensor<128x1xi32, #mma>
  %starts = tile.broadcast %start : tensor<128x1xi32, #mma> to tensor<128x128xi32, #mma>
  %j = tile.range 0 : !across
  %column = tile.expand_dims %j axis 0 : !across to tensor<1x128xi32, #mma>
  %columns = tile.broadcast %column : tensor<1x128xi32, #mma> to tensor<128x128xi32, #mma>
  %offsets = arith.addi %starts, %columns : tensor<128x128xi32, #mma>

  %ins = tile.splat %in : tensor<128x128x!llvm.ptr, #mma>
  %from = tile.addptr %ins, %offsets x f16 : tensor<128x128xi32, #mma>
  %tile = tile.load %from : tensor<128x128xf16, #mma>

  // The data moves between warps. The offsets need not move: the compiler computes them again.
  %moved = tile.convert_layout %tile : tensor<128x128xf16, #mma> to tensor<128x128xf16, #columns>
  %places = tile.convert_layout %offsets : tensor<128x128xi32, #mma> to tensor<128x128xi32, #columns>

  %outs = tile.splat %out : tensor<128x128x!llvm.ptr, #columns>
  %to = tile.addptr %outs, %places x f16 : tensor<128x128xi32, #columns>
  tile.store %to, %moved : tensor<128x128xf16, #columns>
  tile.return
}
