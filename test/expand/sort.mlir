// RUN: tilewright-opt %s -tile-expand -canonicalize -mlir-print-local-scope | FileCheck %s

#line = #tile.blocked<sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [1], order = [0]>
!line = tensor<256xi32, #line>

// A thread's three digits become the lowest, so the first six steps need no conversion. The next
// three get a layout whose registers span their distances.
// CHECK-LABEL: @groups_of_steps
// CHECK-NEXT: tile.permute_digits %arg0 axis 0 [0, 1, 7, 2, 3, 4, 5, 6]
// CHECK-NEXT: tile.sort_steps %{{.*}} axis 0 [1, 3, 1, 7, 2, 1]
// CHECK-NEXT: tile.convert_layout {{.*}} {tile.cause = "needed by tile.sort"} {{.*}} to {{.*}}register = {{\[}}[2], [4], [9]]
// CHECK-NEXT: tile.sort_steps %{{.*}} axis 0 [15, 4, 2]
func.func @groups_of_steps(%x: !line) -> !line {
  %0:2 = tile.sort %x axis 0 unsigned : !line to !line, !line
  return %0#0 : !line
}

// CHECK-LABEL: @halves
// CHECK: tile.sort_steps %{{.*}} axis 0 [1, 3, 1, 131]
// CHECK-NEXT: tile.extract {{.*}} to tensor<128xi32
// CHECK: tile.extract {{.*}} to tensor<64xi32
// CHECK: tile.extract {{.*}} to tensor<4xi32
func.func @halves(%x: !line) -> tensor<4xi32, #line> {
  %0:2 = tile.sort %x axis 0 unsigned : !line to tensor<4xi32, #line>, tensor<4xi32, #line>
  return %0#0 : tensor<4xi32, #line>
}

// A key has 32 bits of the element, 9 of its position and a sign.
// CHECK-LABEL: @padded_positions
// CHECK: tile.range 0 : tensor<384xi32
// CHECK: tile.concat {{.*}} to tensor<512xf64
// CHECK: tile.sort_steps {{.*}} to tensor<512xf64
// CHECK: tile.extract {{.*}} to tensor<384xi32
func.func @padded_positions(%x: tensor<384xf32, #line>) -> tensor<384xi32, #line> {
  %0:2 = tile.sort %x axis 0 : tensor<384xf32, #line> to tensor<384xf32, #line>, tensor<384xi32, #line>
  return %0#1 : tensor<384xi32, #line>
}
