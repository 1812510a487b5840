// RUN: tilewright-opt %s -split-input-file -verify-diagnostics

!buffer = !tile.shared<4xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
module attributes {tile.target = "sm_80", tile.shared_budget = 4096} {
  tile.kernel @right(%n: i32 {tile.name = "n"}) attributes {num_warps = 1, tile.shared_bytes = 16} {
    %buffer = tile.shared_alloc {tile.offset = 0, tile.parts = ["full", "free"], mine.note = 3} : !buffer
    %thread = tile.thread_id {hopper.role = "producer"}
    tile.return
  }
}

// -----

!buffer = !tile.shared<4xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
tile.kernel @wrong_kind() attributes {num_warps = 1} {
  // expected-error @below {{'tile.shared_alloc' op has tile.offset = "oops", which must be a number of bytes; correct it, or remove it}}
  %buffer = tile.shared_alloc {tile.offset = "oops"} : !buffer
  tile.return
}

// -----

// expected-error @below {{has tile.shared_budget = -1 : i64, which must be a number of bytes}}
module attributes {tile.shared_budget = -1} {}

// -----

!buffer = !tile.shared<4xi32, #tile.swizzled<vec = 1, perPhase = 1, maxPhase = 1, order = [0]>>
tile.kernel @wrong_member() attributes {num_warps = 1} {
  // expected-error @below {{has tile.parts = ["full", 2], which must be a list of strings}}
  %buffer = tile.shared_alloc {tile.parts = ["full", 2]} : !buffer
  tile.return
}

// -----

// expected-error @below {{'tile.kernel' op has the unknown attribute tile.bogus; correct its name, or remove it}}
tile.kernel @unknown() attributes {num_warps = 1, tile.bogus = 3} {
  tile.return
}

// -----

// expected-error @below {{'tile.kernel' op argument 1 has the unknown attribute tile.divisibilty}}
tile.kernel @misspelt(%m: i32, %n: i32 {tile.divisibilty = 16}) attributes {num_warps = 1} {
  tile.return
}

// -----

tile.kernel @wrong_op() attributes {num_warps = 1} {
  // expected-error @below {{'arith.constant' op has tile.offset, which belongs on tile.shared_alloc or tile.convert_layout; move it there, or remove it}}
  %one = arith.constant {tile.offset = 0} 1 : i32
  tile.return
}

// -----

// expected-error @below {{'tile.kernel' op has tile.divisibility, which belongs on an argument}}
tile.kernel @on_the_kernel(%n: i32) attributes {num_warps = 1, tile.divisibility = 16} {
  tile.return
}

// -----

// expected-error @below {{argument 0 has tile.shared_bytes, which belongs on tile.kernel}}
tile.kernel @on_an_argument(%n: i32 {tile.shared_bytes = 16}) attributes {num_warps = 1} {
  tile.return
}

// -----

tile.kernel @hopper() attributes {num_warps = 1} {
  // expected-error @below {{has the unknown attribute hopper.roll}}
  %rank = hopper.cluster_rank {hopper.roll = "producer"}
  tile.return
}
