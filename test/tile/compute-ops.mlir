// Each op prints in a form that parses again, also before its tiles have layouts.
// RUN: tilewright-opt %s | tilewright-opt | FileCheck %s
// RUN: tilewright-opt %s -canonicalize -cse | FileCheck %s --check-prefix=FOLD

// CHECK-LABEL: @combine
// FOLD-LABEL: @combine
// FOLD-NEXT: return
func.func @combine(%x: tensor<8x24xf32>, %i: tensor<8x24xi32>, %row: tensor<24xi32>) {
  // CHECK: tile.reduce %{{.*}}, %{{.*}} axis 1 : tensor<8x24xf32>, tensor<8x24xi32> to tensor<8xf32>, tensor<8xi32> {
  %0:2 = tile.reduce %x, %i axis 1 : tensor<8x24xf32>, tensor<8x24xi32> to tensor<8xf32>, tensor<8xi32> {
  ^bb0(%a: f32, %j: i32, %b: f32, %k: i32):
    // CHECK: tile.yield %{{.*}}, %{{.*}} : f32, i32
    tile.yield %a, %k : f32, i32
  }
  // CHECK: tile.reduce %{{.*}} axis 0 : tensor<24xi32> to i32 {
  %1 = tile.reduce %row axis 0 : tensor<24xi32> to i32 {
  ^bb0(%a: i32, %b: i32):
    tile.yield %a : i32
  }
  // CHECK: tile.scan %{{.*}} axis 0 reverse : tensor<24xi32> to tensor<24xi32> {
  %2 = tile.scan %row axis 0 reverse : tensor<24xi32> to tensor<24xi32> {
  ^bb0(%a: i32, %b: i32):
    tile.yield %b : i32
  }
  return
}

// CHECK-LABEL: @pieces
// FOLD-LABEL: @pieces
// FOLD-SAME: (%[[X:.*]]: tensor<8x24xf32>,
// FOLD-NEXT: %[[ONES:.*]] = arith.constant dense<1.000000e+00> : tensor<2xf32>
// FOLD-NEXT: return %[[X]], %[[ONES]]
func.func @pieces(%x: tensor<8x24xf32>, %i: tensor<8x2xi64>) -> (tensor<8x24xf32>, tensor<2xf32>) {
  // CHECK: tile.concat %{{.*}}, %{{.*}} axis 0 : tensor<8x24xf32>, tensor<8x24xf32> to tensor<16x24xf32>
  %0 = tile.concat %x, %x axis 0 : tensor<8x24xf32>, tensor<8x24xf32> to tensor<16x24xf32>
  // CHECK: tile.gather %{{.*}}[%{{.*}}] axis 1 : tensor<8x24xf32>, tensor<8x2xi64> to tensor<8x2xf32>
  %1 = tile.gather %x[%i] axis 1 : tensor<8x24xf32>, tensor<8x2xi64> to tensor<8x2xf32>
  %2 = tile.extract %x [0, 0] : tensor<8x24xf32> to tensor<8x24xf32>
  %3 = tile.cast %2 : tensor<8x24xf32> to tensor<8x24xf32>
  %ones = arith.constant dense<1.0> : tensor<8x24xf32>
  // CHECK: tile.reshape %{{.*}} : tensor<8x24xf32> to tensor<192xf32>
  %4 = tile.reshape %ones : tensor<8x24xf32> to tensor<192xf32>
  // CHECK: tile.extract %{{.*}} [5] : tensor<192xf32> to tensor<2xf32>
  %5 = tile.extract %4 [5] : tensor<192xf32> to tensor<2xf32>
  return %3, %5 : tensor<8x24xf32>, tensor<2xf32>
}

// CHECK-LABEL: @math
// FOLD-LABEL: @math
// FOLD-NEXT: return
func.func @math(%x: tensor<8x8xf32>, %b: tensor<2x8x8xi8>, %c: tensor<2x8x8xi32>, %n: i32) {
  // CHECK: tile.cast %{{.*}} rounding toward_zero : tensor<8x8xf32> to tensor<8x8xf8E5M2>
  %0 = tile.cast %x rounding toward_zero : tensor<8x8xf32> to tensor<8x8xf8E5M2>
  // CHECK: tile.approx rsqrt %{{.*}} : tensor<8x8xf32>
  %1 = tile.approx rsqrt %x : tensor<8x8xf32>
  // CHECK: tile.libdevice "__nv_ldexpf"(%{{.*}}, %{{.*}}) : (tensor<8x8xf32>, i32) -> tensor<8x8xf32>
  %2 = tile.libdevice "__nv_ldexpf"(%x, %n) : (tensor<8x8xf32>, i32) -> tensor<8x8xf32>
  // CHECK: tile.dot %{{.*}} tf32 : tensor<8x8xf32>, tensor<8x8xf32> to tensor<8x8xf32>
  %3 = tile.dot %x, %x, %x tf32 : tensor<8x8xf32>, tensor<8x8xf32> to tensor<8x8xf32>
  // CHECK: tile.dot %{{.*}} b_unsigned : tensor<2x8x8xi8>, tensor<2x8x8xi8> to tensor<2x8x8xi32>
  %4 = tile.dot %b, %b, %c b_unsigned : tensor<2x8x8xi8>, tensor<2x8x8xi8> to tensor<2x8x8xi32>
  // CHECK: tile.inline_ptx "not.b32 $0, $1;"(%{{.*}}) pack 4 pure constraints "=r,r"
  %5 = tile.inline_ptx "not.b32 $0, $1;"(%b) pack 4 pure constraints "=r,r" : (tensor<2x8x8xi8>) -> tensor<2x8x8xi8>
  return
}

// CHECK-LABEL: @effects
// FOLD-LABEL: @effects
// FOLD-COUNT-8: tile.
func.func @effects(%p: tensor<8x!llvm.ptr>, %x: tensor<8xi32>, %m: tensor<8xi1>, %q: !llvm.ptr, %y: f16) {
  // CHECK: tile.atomic umax %{{.*}}, %{{.*}} mask %{{.*}} order acq_rel scope sys : tensor<8xi32>
  %0 = tile.atomic umax %p, %x mask %m order acq_rel scope sys : tensor<8xi32>
  // CHECK: tile.atomic_cas %{{.*}}, %{{.*}}, %{{.*}} : f16
  %1 = tile.atomic_cas %q, %y, %y : f16
  // CHECK: tile.inline_ptx "mov.u32 $0, %clock;"() : () -> i32
  %2 = tile.inline_ptx "mov.u32 $0, %clock;"() : () -> i32
  %3 = tile.inline_ptx "mov.u32 $0, %clock;"() : () -> i32
  // CHECK: tile.print "{x} {}"(%{{.*}}, %{{.*}}) : tensor<8xi32>, f16
  tile.print "{x} {}"(%x, %y) : tensor<8xi32>, f16
  // CHECK: tile.assert %{{.*}}, "in range" : tensor<8xi1>
  tile.assert %m, "in range" : tensor<8xi1>
  // CHECK: tile.dependency_wait
  tile.dependency_wait
  // CHECK: tile.dependency_trigger
  tile.dependency_trigger
  return
}
