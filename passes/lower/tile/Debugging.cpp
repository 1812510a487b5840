// Printing and assertions, through the two functions that the driver supplies.
#include "passes/analysis/SourcePlace.h"
#include "passes/lower/Calls.h"
#include "passes/lower/Floats.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace tilewright::lower {

static void callDriver(Lowering &b, StringRef name, Type result, ValueRange arguments) {
  auto type = LLVM::LLVMFunctionType::get(result, llvm::to_vector(arguments.getTypes()));
  b.create<LLVM::CallOp>(declareFunction(b, name, type), arguments);
}

/// The conversion of printf that shows an element, and the argument that it takes.
static std::pair<std::string, Value> printable(Lowering &b, Element element, Type type,
                                               char style) {
  Value value = valueOf(b, element, type);
  Type i64 = b.getI64Type();
  if (isa<LLVM::LLVMPointerType>(type))
    return {"0x%llx", b.pure<LLVM::PtrToIntOp>(i64, value)};
  if (isa<FloatType>(type) && style != 'x') // Enough digits to tell any two values apart.
    return {type.isF64()   ? "%.17g"
            : type.isF32() ? "%.9g"
                           : "%.5g",
            castFloats(b, element, type, b.getF64Type()).front().value};
  bool isSigned = style == 'd' && !type.isInteger(1);
  Value wide =
      b.resize(b.bitcast(value, b.getIntegerType(type.getIntOrFloatBitWidth())), i64, isSigned);
  if (style == 'x')
    return {"0x%0" + std::to_string(2 * tile::elementBytes(type)) + "llx", wide};
  return {isSigned ? "%lld" : "%llu", wide};
}

static void printLine(Lowering &b, StringRef format, ValueRange arguments, Value &slot) {
  auto record =
      LLVM::LLVMStructType::getLiteral(b.getContext(), llvm::to_vector(arguments.getTypes()));
  if (!slot)
    slot = stackSlot(b, record);
  int64_t offset = 0;
  for (Value argument : arguments) {
    unsigned size = tile::elementBytes(argument.getType());
    offset = int64_t(llvm::alignTo(offset, size));
    b.create<LLVM::StoreOp>(argument, b.advance(slot, offset), size);
    offset += size;
  }
  callDriver(b, "vprintf", b.getI32Type(), {stringConstant(b, format), slot});
}

static LogicalResult lowerPrint(tile::PrintOp op, Lowering &b) {
  SmallVector<tile::PrintOp::Piece> pieces = llvm::cantFail(op.parseFormat());
  Type shaped = b.getI32Type();
  for (auto [piece, type] : llvm::zip(pieces, op.getOperandTypes())) {
    if (isFp8(type) && piece.style != 'x' && failed(b.target.require(op, 89, "printing fp8")))
      return failure();
    shaped = isa<TensorType>(type) ? type : shaped;
  }
  SmallVector<Elements> coordinates;
  std::string prefix = "block (%d, %d, %d)";
  if (auto tile = dyn_cast<RankedTensorType>(shaped)) {
    for (unsigned dim = 0; dim < tile.getRank(); ++dim)
      coordinates.push_back(b.coordinates(tile::layoutOf(tile), dim));
    prefix += " [" + llvm::join(SmallVector<StringRef>(tile.getRank(), "%d"), ", ") + "]";
  }

  b.when(b.actsIn(op, shaped), [&] {
    Type i32 = b.getI32Type();
    Value slot;
    for (size_t reg = 0; reg < (coordinates.empty() ? 1 : coordinates[0].size()); ++reg) {
      SmallVector<Value> arguments = {b.pure<NVVM::BlockIdXOp>(i32, {}),
                                      b.pure<NVVM::BlockIdYOp>(i32, {}),
                                      b.pure<NVVM::BlockIdZOp>(i32, {})};
      for (const Elements &along : coordinates)
        arguments.push_back(valueOf(b, along[reg], i32));
      std::string format = prefix + ": ";
      for (auto [position, piece] : llvm::enumerate(pieces)) {
        for (char c : piece.text)
          format.append(c == '%' ? 2 : c != '\0', c);
        if (!piece.style)
          continue;
        Value value = op.getValues()[position];
        const Elements &all = b.elements(value);
        auto [conversion, argument] =
            printable(b, all[reg % all.size()], getElementTypeOrSelf(value), piece.style);
        format += conversion;
        arguments.push_back(argument);
      }
      printLine(b, format + "\n", arguments, slot);
    }
  });
  return success();
}

static LogicalResult lowerAssert(tile::AssertOp op, Lowering &b) {
  Value holds;
  for (Value each : b.values(op.getCondition()))
    holds = b.both(holds, each);
  Value fails = b.isZero(holds);
  // A scalar may derive from the thread's number, so every thread checks its own.
  if (isa<TensorType>(op.getCondition().getType()))
    fails = b.both(fails, b.holdsFirstCopy(op.getCondition().getType()));
  auto place = sourcePlaceOf(op.getLoc());
  b.when(fails, [&] {
    callDriver(b, "__assertfail", LLVM::LLVMVoidType::get(b.getContext()),
               {stringConstant(b, op.getMessage()),
                stringConstant(b, place ? place.getFilename().getValue() : "unknown"),
                b.i32(place ? place.getLine() : 0),
                stringConstant(b, op->getParentOfType<tile::KernelOp>().getName()),
                b.integer(1, b.getI64Type())});
  });
  return success();
}

void addDebuggingRules(Rules &rules) {
  rules.add(lowerPrint);
  rules.add(lowerAssert);
}

} // namespace tilewright::lower
