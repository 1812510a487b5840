// Every attribute, type and basic op prints in a form that parses again, in both of MLIR's syntaxes.
// RUN: tilewright-opt %s | tilewright-opt --mlir-print-op-generic | tilewright-opt | FileCheck %s

// CHECK-DAG: #blocked = #tile.blocked<sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
// CHECK-DAG: #mma = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 176, 16]>
// CHECK-DAG: #linear = #tile.linear<register = {{\[}}[3]], lane = {{\[}}[2], [4], [8], [16], [0]], warp = {{\[}}[32], [0]]>
// CHECK-DAG: = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16, transposed = true>
// CHECK-DAG: = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
// CHECK-DAG: = #tile.shared_linear<offset = {{\[}}[1], [2], [4], [8], [16], [32]]>
#rows = #tile.blocked<sizePerThread = [1, 8], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]>
#columns = #tile.blocked<sizePerThread = [8, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]>
#by_thread = #tile.blocked<sizePerThread = [1, 1], threadsPerWarp = [32, 1], warpsPerCTA = [4, 1], order = [0, 1]>
#mma = #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 176, 16]>
#operand = #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>
#row = #tile.slice<dim = 0, parent = #rows>
#linear = #tile.linear<register = [[3]], lane = [[2], [4], [8], [16], [0]], warp = [[32], [0]]>
#swizzled = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
#flipped = #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16, transposed = true>
#plain = #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]>
#line = #tile.shared_linear<offset = [[1], [2], [4], [8], [16], [32]]>
!buffer = !tile.shared<176x64xf16, #swizzled>
!ring = !tile.shared<176x64xf16, #swizzled, slots = 2>

// CHECK: tile.kernel @all(%in: !llvm.ptr {tile.divisibility = 16 : i64, tile.element = f16, tile.name = "in"}
// CHECK-SAME: attributes {max_registers = 128 : i64, num_warps = 4 : i64}
tile.kernel @all(%in: !llvm.ptr {tile.element = f16, tile.divisibility = 16, tile.name = "in"}, %flag: i1)
    attributes {num_warps = 4, max_registers = 128} {
  // CHECK: tile.program_id y
  // CHECK: tile.num_programs z
  // CHECK: tile.thread_id
  %program = tile.program_id y
  %count = tile.num_programs z
  %thread = tile.thread_id
  // CHECK: tile.range -8 : tensor<64xi32, #tile.slice<dim = 0, parent = #blocked>>
  // CHECK: tile.range 0 : tensor<64xi32, #linear>
  // CHECK: tile.assume %{{.*}} multiple_of [8] contiguous [4] constant [1] :
  // CHECK: tile.expand_dims %{{.*}} axis 0 : {{.*}} to tensor<1x64xi32, #blocked>
  // CHECK: tile.broadcast %{{.*}} : tensor<1x64xi32, #blocked> to tensor<176x64xi32, #blocked>
  %i = tile.range -8 : tensor<64xi32, #row>
  %other = tile.range 0 : tensor<64xi32, #linear>
  %promised = tile.assume %i multiple_of [8] contiguous [4] constant [1] : tensor<64xi32, #row>
  %j = tile.expand_dims %promised axis 0 : tensor<64xi32, #row> to tensor<1x64xi32, #rows>
  %k = tile.broadcast %j : tensor<1x64xi32, #rows> to tensor<176x64xi32, #rows>
  // CHECK: tile.splat %in : tensor<176x64x!llvm.ptr, #blocked>
  // CHECK: tile.addptr %{{.*}}, %{{.*}} x f16 : tensor<176x64xi32, #blocked>
  // CHECK: tile.ptr_to_int %in : i64
  // CHECK: tile.int_to_ptr %{{.*}} : i64
  %base = tile.splat %in : tensor<176x64x!llvm.ptr, #rows>
  %pointers = tile.addptr %base, %k x f16 : tensor<176x64xi32, #rows>
  %address = tile.ptr_to_int %in : i64
  %again = tile.int_to_ptr %address : i64
  // CHECK: tile.load %{{.*}} mask %{{.*}} other %{{.*}} cache last_use evict first : tensor<176x64xf16, #blocked>
  // CHECK: tile.load %{{.*}} volatile : i32
  // CHECK: tile.store %{{.*}}, %{{.*}} mask %{{.*}} cache streaming evict last : tensor<176x64xf16, #blocked>
  %mask = tile.splat %flag : tensor<176x64xi1, #rows>
  %ones = arith.constant dense<1.0> : tensor<176x64xf16, #rows>
  %x = tile.load %pointers mask %mask other %ones cache last_use evict first : tensor<176x64xf16, #rows>
  %word = tile.load %again volatile : i32
  tile.store %pointers, %x mask %mask cache streaming evict last : tensor<176x64xf16, #rows>
  // CHECK: tile.transpose %{{.*}} [1, 0] : tensor<176x64xf16, #blocked> to tensor<64x176xf16, #blocked1>
  // CHECK: tile.convert_layout %{{.*}} : tensor<64x176xf16, #blocked1> to tensor<64x176xf16, #mma>
  // CHECK: tile.convert_layout %{{.*}} free : {{.*}}, #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>>
  // CHECK: tile.pin %{{.*}} as(#mma) : tensor<64x176xf16, #mma>
  // CHECK: tile.registers %{{.*}} : tensor<64x176xf16, #mma> to tensor<128x88xf16, #blocked2>
  %t = tile.transpose %x [1, 0] : tensor<176x64xf16, #rows> to tensor<64x176xf16, #columns>
  %sum = tile.convert_layout %t : tensor<64x176xf16, #columns> to tensor<64x176xf16, #mma>
  %a = tile.convert_layout %sum free : tensor<64x176xf16, #mma> to tensor<64x176xf16, #operand>
  %pinned = tile.pin %sum as(#mma) : tensor<64x176xf16, #mma>
  %held = tile.registers %sum : tensor<64x176xf16, #mma> to tensor<128x88xf16, #by_thread>
  // CHECK: tile.shared_alloc : !tile.shared<176x64xf16, #shared, slots = 2>
  // CHECK: tile.shared_index %{{.*}}[%{{.*}}] : {{.*}} to !tile.shared<176x64xf16, #shared>
  // CHECK: tile.shared_slice %{{.*}}[%{{.*}}, %{{.*}}] : {{.*}} to !tile.shared<32x64xf16, #shared, within = 176x64>
  // CHECK: tile.shared_transpose %{{.*}} [1, 0] : {{.*}} to !tile.shared<64x176xf16, #shared1>
  // CHECK: tile.shared_reinterpret %{{.*}} : {{.*}} to !tile.shared<8x8xi64, #shared2>
  // CHECK: tile.shared_reshape %{{.*}} : {{.*}} to !tile.shared<64xi64, #shared3>
  %ring = tile.shared_alloc : !ring
  %slot = tile.shared_index %ring[%program] : !ring to !buffer
  %part = tile.shared_slice %slot[%count, %word] : !buffer to !tile.shared<32x64xf16, #swizzled, within = 176x64>
  %turned = tile.shared_transpose %slot [1, 0] : !buffer to !tile.shared<64x176xf16, #flipped>
  %words = tile.shared_reinterpret %slot : !buffer to !tile.shared<8x8xi64, #plain>
  %flat = tile.shared_reshape %words : !tile.shared<8x8xi64, #plain> to !tile.shared<64xi64, #line>
  // CHECK: tile.shared_store %{{.*}}, %{{.*}} : tensor<176x64xf16, #blocked> to !tile.shared<176x64xf16, #shared>
  // CHECK: tile.barrier warp
  // CHECK: tile.barrier{{$}}
  // CHECK: tile.shared_load %{{.*}} : !tile.shared<64x176xf16, #shared1> to tensor<64x176xf16, #mma>
  tile.shared_store %x, %slot : tensor<176x64xf16, #rows> to !buffer
  tile.barrier warp
  tile.barrier
  %back = tile.shared_load %turned : !tile.shared<64x176xf16, #flipped> to tensor<64x176xf16, #mma>
  tile.return
}
