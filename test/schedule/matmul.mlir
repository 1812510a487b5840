// A plain product of a 64 x K matrix and a K x 64 one, through each of the scheduler's passes in turn.
// RUN: tilewright-opt %s -tile-set-target -tile-choose-products -o %t.1
// RUN: FileCheck %s --input-file=%t.1 --check-prefix=PRODUCTS
// RUN: tilewright-opt %t.1 -tile-stream-loads -o %t.2
// RUN: FileCheck %s --input-file=%t.2 --check-prefix=LOADS
// RUN: tilewright-opt %t.2 -tile-store-tiles -o %t.3
// RUN: FileCheck %s --input-file=%t.3 --check-prefix=STORES
// RUN: tilewright-opt %t.3 -tile-persist-blocks | FileCheck %s --check-prefix=PERSIST
// RUN: tilewright-opt %t.3 -tile-split-roles -o %t.4
// RUN: FileCheck %s --input-file=%t.4 --check-prefix=ROLES
// RUN: tilewright-opt %t.4 -tile-overlap-products -o %t.5
// RUN: FileCheck %s --input-file=%t.5 --check-prefix=OVERLAP
// RUN: tilewright-opt %t.5 -hopper-count-stages | FileCheck %s --check-prefix=COUNT

// RUN: tilewright-opt %s -tile-to-nvgpu | FileCheck %s --check-prefix=HOPPER
// RUN: tilewright-opt %s -tile-to-nvgpu=target=sm_80 | FileCheck %s --check-prefix=AMPERE --implicit-check-not=wgmma.mma_async
// RUN: tilewright-opt %s -tile-to-nvgpu=schedule=false | FileCheck %s --check-prefix=OFF --implicit-check-not=async
// RUN: tilewright-opt %s -tile-to-nvgpu=num-stages=2 | FileCheck %s --check-prefix=TWO

// PRODUCTS: scf.for {{.*}} iter_args(%[[SUM:.*]] = %
// PRODUCTS: tile.shared_store
// PRODUCTS: tile.shared_store
// PRODUCTS: %[[NEXT:.*]] = hopper.wgmma %{{.*}}, %{{.*}}, %[[SUM]] : !tile.shared<64x64xf16
// PRODUCTS-NEXT: %[[DONE:.*]] = hopper.wgmma_wait %[[NEXT]] pending 0
// PRODUCTS-NEXT: scf.yield %[[DONE]]

// A is a rectangle of an array, and goes by TMA. B has only pointers, and goes by cp.async.
// LOADS: tile.kernel @matmul({{.*}}!hopper.descriptor<{{.*}} {tile.derived = {base = {argument = 0
// LOADS: hopper.ring_init %[[RING:[^ ]*]] :
// LOADS: scf.for
// LOADS: hopper.produce %[[RING]] anytime
// LOADS: hopper.tma_load
// LOADS: hopper.async_copy
// LOADS: %[[SLOTS:.*]]:2 = hopper.consume %[[RING]]
// LOADS: hopper.wgmma %[[SLOTS]]#0, %[[SLOTS]]#1
// LOADS-NEXT: hopper.wgmma_wait
// LOADS-NEXT: hopper.retire %[[RING]]

// TMA cannot store at a negative position, so the plain store remains for that.
// STORES: scf.if
// STORES: tile.shared_store
// STORES-NEXT: hopper.tma_store
// STORES: } else {
// STORES: tile.store
// STORES-NEXT: } {tile.likely}

// PERSIST: {tile.derived = {grid = 0 : i64}}, %{{.*}} {tile.derived = {grid = 1 : i64}}, %{{.*}} {tile.derived = {grid = 2 : i64}}
// PERSIST: hopper.ring_init
// PERSIST: scf.for
// PERSIST-NOT: tile.program_id
// PERSIST: scf.for
// PERSIST-NOT: tile.program_id

// ROLES: num_warps = 8
// ROLES: hopper.role "consumer" warps 4 registers
// ROLES-NOT: hopper.produce
// ROLES: hopper.consume
// ROLES-NOT: hopper.produce
// ROLES: hopper.role "producer" warps 4 registers
// ROLES-NOT: xf32>
// ROLES: scf.for
// ROLES: hopper.produce

// OVERLAP: %[[SUM:.*]] = scf.for
// OVERLAP: %[[NEXT:.*]] = hopper.wgmma
// OVERLAP-NEXT: hopper.wgmma_wait pending 1
// OVERLAP-NEXT: hopper.retire %{{.*}} keep 1
// OVERLAP-NEXT: scf.yield %[[NEXT]]
// OVERLAP: hopper.wgmma_wait %[[SUM]] pending 0
// OVERLAP-NEXT: hopper.retire %{{.*}} keep 0

// COUNT: hopper.ring_wait
// COUNT: hopper.wgmma
// COUNT: scf.if
// COUNT-NEXT: hopper.ring_release
// COUNT: hopper.role "producer"
// COUNT: hopper.ring_acquire
// COUNT: hopper.tma_load
// COUNT: hopper.ring_commit

// HOPPER: wgmma.mma_async
// HOPPER-DAG: nvgpu.tma.async.load
// HOPPER-DAG: nvgpu.device_async_copy

// AMPERE: nvgpu.device_async_copy
// AMPERE: nvgpu.mma.sync

// OFF: nvgpu.mma.sync

// TWO: TMA, into 2 stages

!pointers = tensor<64x64x!llvm.ptr>
!numbers = tensor<64x64xi32>
!operand = tensor<64x64xf16>
!sum = tensor<64x64xf32>

tile.kernel @matmul(%a: !llvm.ptr {tile.divisibility = 16}, %b: !llvm.ptr {tile.divisibility = 16},
                    %out: !llvm.ptr {tile.divisibility = 16}) attributes {num_warps = 4} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %depth = arith.constant 512 : i32
  %zero = arith.constant dense<0.0> : !sum
  %short = arith.constant dense<64> : !numbers
  %long = arith.constant dense<512> : !numbers
  %line = tile.range 0 : tensor<64xi32>
  %down = tile.expand_dims %line axis 1 : tensor<64xi32> to tensor<64x1xi32>
  %across = tile.expand_dims %line axis 0 : tensor<64xi32> to tensor<1x64xi32>
  %rows = tile.broadcast %down : tensor<64x1xi32> to !numbers
  %columns = tile.broadcast %across : tensor<1x64xi32> to !numbers
  %long_rows = arith.muli %rows, %long : !numbers
  %short_rows = arith.muli %rows, %short : !numbers
  %in_a = arith.addi %long_rows, %columns : !numbers
  %square = arith.addi %short_rows, %columns : !numbers

  %total = scf.for %k = %c0 to %depth step %c64 iter_args(%sum = %zero) -> !sum : i32 {
    %a0 = tile.addptr %a, %k x f16 : i32
    %a1 = tile.splat %a0 : !pointers
    %a2 = tile.addptr %a1, %in_a x f16 : !numbers
    %a3 = tile.in_array %a2 of %a shape [%c64, %depth : i32, i32] strides [%depth, %c1 : i32, i32]
        at [%c0, %k : i32, i32] : !pointers
    %left = tile.load %a3 : !operand
    %skip = arith.muli %k, %c64 : i32
    %b0 = tile.addptr %b, %skip x f16 : i32
    %b1 = tile.splat %b0 : !pointers
    %b2 = tile.addptr %b1, %square x f16 : !numbers
    %right = tile.load %b2 : !operand
    %product = tile.dot %left, %right, %zero : !operand, !operand to !sum
    %next = arith.addf %sum, %product : !sum
    scf.yield %next : !sum
  }

  %block = tile.program_id x
  %row = arith.muli %block, %c64 : i32
  %skip = arith.muli %row, %c64 : i32
  %o0 = tile.addptr %out, %skip x f32 : i32
  %o1 = tile.splat %o0 : !pointers
  %o2 = tile.addptr %o1, %square x f32 : !numbers
  %o3 = tile.in_array %o2 of %out shape [%depth, %c64 : i32, i32] strides [%c64, %c1 : i32, i32]
      at [%row, %c0 : i32, i32] : !pointers
  tile.store %o3, %total : !sum
  tile.return
}
