// The dialects whose ops the Python language emits. generate_ods.py reads their records.
include "dialect/hopper/Ops.td"
include "dialect/tile/Ops.td"
include "mlir/Dialect/Arith/IR/ArithOps.td"
include "mlir/Dialect/Math/IR/MathOps.td"
include "mlir/Dialect/SCF/IR/SCFOps.td"
