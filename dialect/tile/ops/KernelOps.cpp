#include "dialect/tile/Ops.h"

#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/FunctionImplementation.h"

using namespace mlir;

namespace tilewright::tile {

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &state) {
  auto makeType = [](Builder &builder, ArrayRef<Type> arguments, ArrayRef<Type> results,
                     function_interface_impl::VariadicFlag,
                     std::string &) { return builder.getFunctionType(arguments, results); };
  return function_interface_impl::parseFunctionOp(
      parser, state, /*allowVariadic=*/false, getFunctionTypeAttrName(state.name), makeType,
      getArgAttrsAttrName(state.name), getResAttrsAttrName(state.name));
}

void KernelOp::print(OpAsmPrinter &printer) {
  function_interface_impl::printFunctionOp(printer, *this, /*isVariadic=*/false,
                                           getFunctionTypeAttrName(), getArgAttrsAttrName(),
                                           getResAttrsAttrName());
}

void KernelOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  for (BlockArgument argument : region.getArguments())
    if (auto name = getArgAttrOfType<StringAttr>(argument.getArgNumber(), kName))
      setName(argument, name);
}

static LogicalResult verifyArgument(KernelOp kernel, unsigned index) {
  auto emitError = [&] { return kernel.emitOpError() << "argument " << index << ": "; };
  Type type = kernel.getArgumentTypes()[index];
  if (isa<ShapedType, SharedType>(type))
    return emitError() << type << " cannot be passed to a kernel; pass a pointer and load from it";
  if (isa<IntegerType, FloatType, IndexType, LLVM::LLVMPointerType>(type) &&
      failed(report(checkElementType(type), emitError)))
    return failure();
  if (Attribute element = kernel.getArgAttr(index, KernelOp::kElement)) {
    auto given = dyn_cast<TypeAttr>(element);
    if (!given || !isElementType(given.getValue()) || !isa<LLVM::LLVMPointerType>(type))
      return emitError() << "tile.element = " << element
                         << " must be the element type of a pointer, such as f16";
  }
  if (Attribute divisibility = kernel.getArgAttr(index, KernelOp::kDivisibility)) {
    auto given = dyn_cast<IntegerAttr>(divisibility);
    if (!given || given.getValue().popcount() != 1 || given.getValue().getActiveBits() > 31)
      return emitError() << "the divisibility " << divisibility
                         << " must be a power of two up to 2^30";
  }
  return success();
}

LogicalResult KernelOp::verify() {
  if (!getResultTypes().empty())
    return emitOpError() << "returns a value, which a kernel cannot; store it through a pointer";
  if (getScopeWarps() < 1 || getScopeWarps() > kMaxWarps)
    return emitOpError() << "has " << getScopeWarps() << " warps; use 1, 2, 4, 8, 16 or 32";
  if (std::optional<uint64_t> cap = getMaxRegisters(); cap && (*cap < 24 || *cap > 255))
    return emitOpError() << "has max_registers = " << int64_t(*cap) << "; choose 24 to 255";
  if (getClusterSize() < 1 || getClusterSize() > 16)
    return emitOpError() << "has cluster_size = " << int64_t(getClusterSize())
                         << "; choose 1 to 16";
  for (unsigned index = 0; index < getNumArguments(); ++index)
    if (failed(verifyArgument(*this, index)))
      return failure();
  return verifyTilesInScope(*this);
}

static LogicalResult verifyTile(WarpScope scope, Operation *op, Type type) {
  if (!isa<TensorType>(type))
    return success();
  if (failed(report(checkTileType(type), [&] { return op->emitError(); })))
    return failure();
  if (!hasLayout(type))
    return success();
  auto layout = cast<RegisterLayoutAttr>(cast<RankedTensorType>(type).getEncoding());
  if (layout.getNumWarps() == scope.getScopeWarps())
    return success();
  InFlightDiagnostic error = op->emitError()
                             << "the layout " << layout << " spans " << layout.getNumWarps()
                             << " warps, but " << scope.getScopeWarps() << " warps run here";
  error.attachNote(scope.getLoc())
      << "set the number of warps here to " << layout.getNumWarps()
      << ", or make the product of the layout's warpsPerCTA " << scope.getScopeWarps();
  return error;
}

LogicalResult verifyTilesInScope(WarpScope scope) {
  DenseSet<Type> seen;
  WalkResult result = scope->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op != scope && isa<WarpScope>(op))
      return WalkResult::skip();
    SmallVector<Type> types(op->getResultTypes());
    for (Value operand : op->getOperands())
      if (operand)
        types.push_back(operand.getType());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        llvm::append_range(types, block.getArgumentTypes());
    for (Type type : types)
      if (seen.insert(type).second && failed(verifyTile(scope, op, type)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

} // namespace tilewright::tile
