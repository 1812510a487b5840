// Casts with a rounding mode, approximate functions, and calls.
#include "passes/lower/Calls.h"
#include "passes/lower/Floats.h"

using namespace mlir;

namespace tilewright::lower {

static LogicalResult lowerCast(tile::CastOp op, Lowering &b) {
  Type from = getElementTypeOrSelf(op.getSource()), to = getElementTypeOrSelf(op.getType());
  if ((isFp8(from) || isFp8(to)) && failed(b.target.require(op, 89, "converting fp8")))
    return failure();
  b.define(op, roundFloats(b, b.elements(op.getSource()), from, to, op.getRounding()));
  return success();
}

static LogicalResult lowerApprox(tile::ApproxOp op, Lowering &b) {
  // Without .ftz, ptxas wraps each instruction in a test and two multiplications.
  constexpr std::array<StringLiteral, 8> kInstructions = {
      "ex2.approx.ftz", "lg2.approx.ftz",  "rcp.approx.ftz", "rsqrt.approx.ftz",
      "tanh.approx",    "sqrt.approx.ftz", "sin.approx.ftz", "cos.approx.ftz"};
  Type type = getElementTypeOrSelf(op.getType()), f32 = b.getF32Type();
  Elements elements = castFloats(b, b.elements(op.getSource()), type, f32);
  for (Element &element : elements) {
    Ptx code{
        kInstructions[unsigned(op.getFunction())].str() + ".f32 $0, $1;", {f32}, {element.value}};
    code.pure = true;
    element = {b.ptx(code).front()};
  }
  b.define(op, castFloats(b, elements, f32, type));
  return success();
}

static LogicalResult lowerLibdevice(tile::LibdeviceOp op, Lowering &b) {
  auto type = LLVM::LLVMFunctionType::get(registerType(op.getType()),
                                          llvm::map_to_vector(op.getOperandTypes(), registerType));
  LLVM::LLVMFuncOp callee = declareFunction(b, op.getCallee(), type);
  if (callee.getFunctionType() != type)
    return op.emitOpError() << "calls " << op.getCallee() << " as " << type
                            << ", but an earlier call has " << callee.getFunctionType()
                            << "; give both the types that libdevice declares";
  mapElements(op, b, [&](ValueRange x) { return b.create<LLVM::CallOp>(callee, x).getResult(); });
  return success();
}

void addMathRules(Rules &rules) {
  rules.add(lowerCast);
  rules.add(lowerApprox);
  rules.add(lowerLibdevice);
}

} // namespace tilewright::lower
