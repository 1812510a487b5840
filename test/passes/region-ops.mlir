// No analysis names scf.index_switch or scf.execute_region. Their interface must be enough.
// RUN: tilewright-opt %s -tile-mark-divergent -tile-allocate-shared -tile-insert-barriers \
// RUN:   | FileCheck %s --implicit-check-not=tile.barrier

#one = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
#two = #tile.blocked<sizePerThread = [2], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
!buffer = !tile.shared<256xf32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>

// The two cases never both run, so their buffers share memory.
// CHECK-LABEL: @switch
// CHECK-SAME: tile.shared_bytes = 1024
tile.kernel @switch(%out: !llvm.ptr, %n: i32) attributes {num_warps = 4} {
  %ones = arith.constant dense<1.0> : tensor<256xf32, #one>
  %first = tile.shared_alloc : !buffer
  %second = tile.shared_alloc : !buffer
  %case = arith.index_cast %n : i32 to index
  scf.index_switch %case
  case 0 {
    tile.shared_store %ones, %first : tensor<256xf32, #one> to !buffer
    scf.yield
  }
  default {
    tile.shared_store %ones, %second : tensor<256xf32, #one> to !buffer
  }

  %thread = tile.thread_id
  %own = arith.index_cast %thread : i32 to index
  scf.index_switch %own
  default {
    // CHECK: tile.store {{.*}}tile.in_each_thread
    tile.store %out, %n : i32
  }
  tile.return
}

// CHECK-LABEL: @view_from_a_region
tile.kernel @view_from_a_region() attributes {num_warps = 4} {
  %ones = arith.constant dense<1.0> : tensor<256xf32, #one>
  %buffer = tile.shared_alloc : !buffer
  %view = scf.execute_region -> !buffer {
    tile.shared_store %ones, %buffer : tensor<256xf32, #one> to !buffer
    scf.yield %buffer : !buffer
  }
  // CHECK: tile.barrier
  // CHECK-NEXT: tile.shared_load
  %read = tile.shared_load %view : !buffer to tensor<256xf32, #two>
  tile.return
}
