// RUN: tilewright-opt %s -split-input-file | tilewright-opt -split-input-file | FileCheck %s
// RUN: tilewright-opt %s -split-input-file -hopper-assign-barriers | FileCheck %s -check-prefix=IDS
// RUN: tilewright-opt %s -split-input-file -tile-to-nvgpu | FileCheck %s -check-prefix=LOW

// CHECK-LABEL: @ring_beside_a_barrier
// CHECK: hopper.role "consumer" warps 4 copies 2 registers 232 {
// CHECK: hopper.role "producer" warps 1 registers 40 {

// The copies of the consumer take 1 and 2; a single warp needs none.
// IDS-LABEL: @ring_beside_a_barrier
// IDS: hopper.named_barrier "query is free" threads 288 id 3
// IDS: hopper.turns id 4
// IDS: hopper.role "consumer" {{.*}} barrier 1 {
// IDS: hopper.role "producer" warps 1 registers 40 {

// LOW-LABEL: llvm.func @ring_beside_a_barrier
// LOW-SAME: nvvm.maxnreg = 168
// LOW: nvvm.setmaxregister increase 232
// LOW: scf.if
// LOW-NEXT: nvvm.barrier.arrive id = %c4_i32 number_of_threads = %c256_i32
// LOW: nvvm.barrier id = %[[OWN:.*]] number_of_threads = %c256_i32
// LOW: nvvm.barrier.arrive id = %c3_i32 number_of_threads = %c288_i32
// LOW: nvvm.barrier.arrive id = %{{.*}} number_of_threads = %c256_i32
// LOW: scf.if
// LOW-NEXT: nvvm.barrier id = %[[OWN]] number_of_threads = %c256_i32
// LOW: nvvm.setmaxregister decrease 40
// LOW: nvvm.barrier id = %c3_i32 number_of_threads = %c288_i32
tile.kernel @ring_beside_a_barrier() attributes {num_warps = 12} {
  %free = hopper.named_barrier "query is free"
  %ring = hopper.turns
  hopper.roles {
    hopper.role "consumer" warps 4 copies 2 registers 232 {
      hopper.turn_wait %ring
      hopper.named_arrive %free
      hopper.turn_pass %ring
    }
    hopper.role "producer" warps 1 registers 40 {
      hopper.named_sync %free
    }
  }
  tile.return
}

// -----

// IDS-LABEL: @disabled
// IDS-NOT: hopper.turn
// LOW-LABEL: llvm.func @disabled
// LOW-NOT: nvvm.barrier id
// LOW-NOT: nvvm.barrier.arrive
tile.kernel @disabled() attributes {num_warps = 8} {
  %ring = hopper.turns disabled
  hopper.roles {
    hopper.role "consumer" warps 4 copies 2 {
      hopper.turn_wait %ring
      hopper.turn_pass %ring
    }
  }
  tile.return
}
