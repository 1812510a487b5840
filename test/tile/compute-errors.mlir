// RUN: tilewright-opt %s -split-input-file -verify-diagnostics

func.func @reduce_axis(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.reduce' op has axis 2, which a 8x4 tile lacks; choose 0 to 1}}
  %0 = tile.reduce %x axis 2 : tensor<8x4xf32> to tensor<8xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @reduce_shape(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.reduce' op gives a 4 tile, but its result is a scalar; correct the result's type}}
  %0 = tile.reduce %x axis 0 : tensor<8x4xf32> to f32 {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @reduce_element(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.reduce' op cannot turn elements of ('f32') into ('f16'); cast the sources first}}
  %0 = tile.reduce %x axis 0 : tensor<8x4xf32> to tensor<4xf16> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @reduce_count(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.reduce' op has 2 sources, but the number of its results is 1; make it 2}}
  %0 = tile.reduce %x, %x axis 0 : tensor<8x4xf32>, tensor<8x4xf32> to tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @reduce_sources(%x: tensor<8x4xf32>, %y: tensor<4x4xf32>) {
  // expected-error @below {{'tile.reduce' op needs one shape and layout for its sources, but has 'tensor<8x4xf32>' and 'tensor<4x4xf32>'; broadcast or reshape one of them}}
  %0:2 = tile.reduce %x, %y axis 0 : tensor<8x4xf32>, tensor<4x4xf32> to tensor<4xf32>, tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @combiner_arguments(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.reduce' op has a combiner that takes ('i32', 'i32'); it must take one element of each source, twice: ('f32', 'f32')}}
  %0 = tile.reduce %x axis 0 : tensor<8x4xf32> to tensor<4xf32> {
  ^bb0(%a: i32, %b: i32):
    tile.yield %a : i32
  }
  return
}

// -----

func.func @combiner_yield(%x: tensor<8x4xf32>, %n: i32) {
  // expected-error @below {{'tile.scan' op needs a combiner that ends in a tile.yield of ('f32'), one element of each source}}
  %0 = tile.scan %x axis 0 : tensor<8x4xf32> to tensor<8x4xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %n : i32
  }
  return
}

// -----

func.func @combiner_effects(%x: tensor<8x4xf32>, %p: !llvm.ptr) {
  %0 = tile.scan %x axis 0 : tensor<8x4xf32> to tensor<8x4xf32> {
  ^bb0(%a: f32, %b: f32):
    // expected-error @below {{'tile.store' op has effects, but a combiner may only compute with scalars; move it out of the tile.scan}}
    tile.store %p, %a : f32
    tile.yield %a : f32
  }
  return
}

// -----

func.func @scan_type(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.scan' op keeps the type 'tensor<8x4xf32>', but its result is 'tensor<4x8xf32>'; correct the result's type}}
  %0 = tile.scan %x axis 0 : tensor<8x4xf32> to tensor<4x8xf32> {
  ^bb0(%a: f32, %b: f32):
    tile.yield %a : f32
  }
  return
}

// -----

func.func @reshape(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.reshape' op cannot make 24 (24 elements) of 8x4 (32); keep the number of elements}}
  %0 = tile.reshape %x : tensor<8x4xf32> to tensor<24xf32>
  return
}

// -----

func.func @extract_outside(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.extract' op has a 4x4 rectangle at [6, 0] that does not lie inside 8x4; move it or make it smaller}}
  %0 = tile.extract %x [6, 0] : tensor<8x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @extract_rank(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.extract' op cannot place a 4x4 rectangle at [0] in 8x4; give all three the same number of dimensions}}
  %0 = tile.extract %x [0] : tensor<8x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @concat_extents(%x: tensor<8x4xf32>, %y: tensor<4x4xf32>) {
  // expected-error @below {{'tile.concat' op has the shapes 8x4 and 4x4, which may differ only along axis 1; broadcast or slice one of them}}
  %0 = tile.concat %x, %y axis 1 : tensor<8x4xf32>, tensor<4x4xf32> to tensor<8x8xf32>
  return
}

// -----

func.func @concat_result(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.concat' op gives a 16x4 tile, but its result is a 8x8 tile; correct the result's type}}
  %0 = tile.concat %x, %x axis 0 : tensor<8x4xf32>, tensor<8x4xf32> to tensor<8x8xf32>
  return
}

// -----

func.func @gather_indices(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.gather' op takes signed integers as indices, not 'f32'; convert them first}}
  %0 = tile.gather %x[%x] axis 0 : tensor<8x4xf32>, tensor<8x4xf32> to tensor<8x4xf32>
  return
}

// -----

func.func @gather_result(%x: tensor<8x4xf32>, %i: tensor<2x4xi32>) {
  // expected-error @below {{'tile.gather' op gives 'tensor<2x4xf32>', not 'tensor<8x4xf32>'; correct the result's type}}
  %0 = tile.gather %x[%i] axis 0 : tensor<8x4xf32>, tensor<2x4xi32> to tensor<8x4xf32>
  return
}

// -----

func.func @atomic_float(%p: !llvm.ptr, %x: f32) {
  // expected-error @below {{'tile.atomic' op cannot xor elements of 'f32'; use i32 or i64}}
  %0 = tile.atomic xor %p, %x : f32
  return
}

// -----

func.func @atomic_narrow(%p: !llvm.ptr, %x: i16) {
  // expected-error @below {{'tile.atomic' op cannot add elements of 'i16'; use f16, bf16, f32, f64, i32 or i64}}
  %0 = tile.atomic add %p, %x : i16
  return
}

// -----

func.func @cas_byte(%p: !llvm.ptr, %x: i8) {
  // expected-error @below {{'tile.atomic_cas' op cannot swap elements of 'i8'; use integers or floats of 16, 32 or 64 bits}}
  %0 = tile.atomic_cas %p, %x, %x : i8
  return
}

// -----

func.func @approx(%x: f64) {
  // expected-error @below {{'tile.approx' op takes f16, bf16 or f32, not 'f64'; cast to f32, or use the exact function}}
  %0 = tile.approx exp2 %x : f64
  return
}

// -----

func.func @libdevice(%x: f32) {
  // expected-error @below {{'tile.libdevice' op calls "erff", which is no name of libdevice; write one such as "__nv_erff"}}
  %0 = tile.libdevice "erff"(%x) : (f32) -> f32
  return
}

// -----

func.func @dot_rank(%a: tensor<8xf16>, %b: tensor<8xf16>, %c: tensor<8xf32>) {
  // expected-error @below {{'tile.dot' op cannot multiply 8 by 8; give both two dimensions, or three for a batch}}
  %0 = tile.dot %a, %b, %c : tensor<8xf16>, tensor<8xf16> to tensor<8xf32>
  return
}

// -----

func.func @dot_k(%a: tensor<8x4xf16>, %b: tensor<8x4xf16>, %c: tensor<8x4xf32>) {
  // expected-error @below {{'tile.dot' op cannot multiply 8x4 by 8x4; the first has 4 columns, so the second needs as many rows}}
  %0 = tile.dot %a, %b, %c : tensor<8x4xf16>, tensor<8x4xf16> to tensor<8x4xf32>
  return
}

// -----

func.func @dot_batch(%a: tensor<2x8x8xf16>, %b: tensor<3x8x8xf16>, %c: tensor<2x8x8xf32>) {
  // expected-error @below {{'tile.dot' op cannot multiply 2x8x8 by 3x8x8; give both the same batch extent}}
  %0 = tile.dot %a, %b, %c : tensor<2x8x8xf16>, tensor<3x8x8xf16> to tensor<2x8x8xf32>
  return
}

// -----

func.func @dot_mixed(%a: tensor<8x8xf16>, %b: tensor<8x8xbf16>, %c: tensor<8x8xf32>) {
  // expected-error @below {{'tile.dot' op cannot multiply 'f16' by 'bf16'; cast both to one type}}
  %0 = tile.dot %a, %b, %c : tensor<8x8xf16>, tensor<8x8xbf16> to tensor<8x8xf32>
  return
}

// -----

func.func @dot_integers(%a: tensor<8x8xi32>, %b: tensor<8x8xi32>, %c: tensor<8x8xi32>) {
  // expected-error @below {{'tile.dot' op cannot multiply elements of 'i32'; use floats or i8}}
  %0 = tile.dot %a, %b, %c : tensor<8x8xi32>, tensor<8x8xi32> to tensor<8x8xi32>
  return
}

// -----

func.func @dot_tf32(%a: tensor<8x8xf16>, %b: tensor<8x8xf16>, %c: tensor<8x8xf32>) {
  // expected-error @below {{'tile.dot' op has tf32, which needs operands of f32, not 'f16'; remove it}}
  %0 = tile.dot %a, %b, %c tf32 : tensor<8x8xf16>, tensor<8x8xf16> to tensor<8x8xf32>
  return
}

// -----

func.func @dot_unsigned(%a: tensor<8x8xf16>, %b: tensor<8x8xf16>, %c: tensor<8x8xf32>) {
  // expected-error @below {{'tile.dot' op marks an operand of 'f16' as unsigned; remove the mark}}
  %0 = tile.dot %a, %b, %c a_unsigned : tensor<8x8xf16>, tensor<8x8xf16> to tensor<8x8xf32>
  return
}

// -----

func.func @dot_accumulator(%a: tensor<8x8xbf16>, %b: tensor<8x8xbf16>, %c: tensor<8x8xbf16>) {
  // expected-error @below {{'tile.dot' op cannot sum products of 'bf16' in 'bf16'; use an accumulator of 'f32' and convert the result}}
  %0 = tile.dot %a, %b, %c : tensor<8x8xbf16>, tensor<8x8xbf16> to tensor<8x8xbf16>
  return
}

// -----

func.func @ptx_pack(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.inline_ptx' op has pack 3; choose a power of two up to 64}}
  tile.inline_ptx ""(%x) pack 3 : (tensor<8x4xf32>) -> ()
  return
}

// -----

func.func @ptx_operand(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.inline_ptx' op names $2, but its results and inputs take 2 registers; count them from $0, and write $$ for a dollar sign}}
  %0 = tile.inline_ptx "add.f32 $0, $1, $2;"(%x) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return
}

// -----

func.func @ptx_scalar(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.inline_ptx' op runs for each element, so it cannot give a scalar; make every result a tile}}
  %0 = tile.inline_ptx "mov.b32 $0, $1;"(%x) : (tensor<8x4xf32>) -> f32
  return
}

// -----

func.func @ptx_constraints(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.inline_ptx' op has the constraints "=f,n", but needs 1 such as "=r" and then 1 such as "r", with the letters b, c, h, r, l, f and d}}
  %0 = tile.inline_ptx "mov.b32 $0, $1;"(%x) constraints "=f,n" : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return
}

// -----

func.func @print_format(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.print' op cannot read the format from "{:3} wide" on; write {}, {u} or {x}, or double the brace}}
  tile.print "{:3} wide"(%x) : tensor<8x4xf32>
  return
}

// -----

func.func @print_count(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tile.print' op has 1 values, but its format shows 0; write one {} for each}}
  tile.print "x"(%x) : tensor<8x4xf32>
  return
}
