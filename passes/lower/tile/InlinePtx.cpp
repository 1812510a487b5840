// The user's own PTX, the simulator's checks, and the instructions of dependent launch.
#include "passes/lower/Lowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace tilewright::lower {

/// The type of the register that holds `count` elements of a scalar or tile of `type`.
static Type ptxRegisterType(Type type, unsigned count, Builder &b) {
  Type element = getElementTypeOrSelf(type);
  bool keeps = element.isInteger(1) || element.isF32() || element.isF64();
  return keeps ? element : b.getIntegerType(std::max(8 * tile::elementBytes(type) * count, 16U));
}

/// The type of each register of one run: those of the results, then those of the inputs.
static SmallVector<Type> ptxRegisterTypes(tile::InlinePtxOp op, Builder &b) {
  SmallVector<Type> types;
  if (std::optional<StringRef> constraints = op.getConstraints()) {
    for (char letter : *constraints)
      if (letter == 'f' || letter == 'd')
        types.push_back(letter == 'f' ? b.getF32Type() : b.getF64Type());
      else if (size_t kind = StringRef("bchrl").find(letter); kind != StringRef::npos)
        types.push_back(b.getIntegerType(std::array{1, 16, 16, 32, 64}[kind]));
    return types;
  }
  SmallVector<Type> all(op.getResultTypes());
  llvm::append_range(all, op.getOperandTypes());
  for (Type type : all)
    types.append(op.registersOf(type), ptxRegisterType(type, op.elementsPerRegister(type), b));
  return types;
}

/// The bits of `value` as a value of `type`, cut short or extended with zeros.
static Value reinterpret(Emitter &b, Value value, Type type) {
  if (isa<LLVM::LLVMPointerType>(value.getType()))
    value = b.pure<LLVM::PtrToIntOp>(b.getI64Type(), value);
  if (isa<LLVM::LLVMPointerType>(type))
    return b.pure<LLVM::IntToPtrOp>(type, reinterpret(b, value, b.getI64Type()));
  auto bitsOf = [&](Type each) { return b.getIntegerType(each.getIntOrFloatBitWidth()); };
  value = b.bitcast(value, bitsOf(value.getType()));
  if (type.isInteger(1))
    return b.compare(arith::CmpIPredicate::ne, value, b.zero(value.getType()));
  return b.bitcast(b.resize(value, bitsOf(type)), type);
}

/// Whether anything in the kernel lets a thread tell itself from the others.
static bool tellsThreadsApart(tile::KernelOp kernel) {
  return kernel
      .walk([](Operation *op) {
        auto ptx = dyn_cast<tile::InlinePtxOp>(op);
        bool tells = ptx ? ptx.getText().contains('%') || ptx.getText().contains("elect")
                         : isa<tile::ThreadIdOp>(op);
        return tells ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Text with effects runs on every copy of an element. That gets a remark, and a warning too if
/// the text updates memory, so that the number of runs shows, and nothing in it picks one run.
static void reportCopies(tile::InlinePtxOp op, Lowering &b) {
  if (op.getPure())
    return;
  SmallVector<Type> types(op.getResultTypes());
  llvm::append_range(types, op.getOperandTypes());
  const Type *tiled = llvm::find_if(types, llvm::IsaPred<RankedTensorType>);
  bool isScalar = tiled == types.end();
  int64_t runs = kWarpSize * b.scope().getScopeWarps();
  if (!isScalar) {
    int64_t taken = int64_t(llvm::alignTo(tile::layoutOf(*tiled).numRegisters(), op.getPack()));
    runs = llvm::divideCeil(runs * taken, cast<RankedTensorType>(*tiled).getNumElements());
  }
  if (runs == 1)
    return;
  std::string often = isScalar ? "once in each thread"
                               : llvm::formatv("up to {0} times for each element", runs).str();
  b.remark(op, "inline PTX", llvm::json::Object{{"runs", often}});

  llvm::Regex updates(R"((^|[^._[:alnum:]])(atom|red|multimem\.red|cp\.reduce)\.)");
  if (!updates.match(op.getText()) || op.getText().contains('@') ||
      (isScalar && tellsThreadsApart(op->getParentOfType<tile::KernelOp>())))
    return;
  emitWarning(op.getLoc()) << "this inline PTX updates memory, and runs " << often
                           << (isScalar ? "; use an atomic op, or branch on the lane and the warp"
                                        : ", since it runs on every copy; use an atomic op, a "
                                          "predicate, or a tile that fills all threads and packs");
}

static LogicalResult lowerInlinePtx(tile::InlinePtxOp op, Lowering &b) {
  reportCopies(op, b);
  SmallVector<Type> types = ptxRegisterTypes(op, b);
  size_t count = 1, resultRegisters = 0;
  for (Value input : op.getInputs())
    count = std::max(count, b.elements(input).size());
  for (Type type : op.getResultTypes()) {
    count = isa<TensorType>(type) ? tile::layoutOf(type).numRegisters() : 1;
    resultRegisters += op.registersOf(type);
  }

  SmallVector<Elements> results(op.getNumResults());
  for (size_t first = 0; first < count; first += op.getPack()) {
    Ptx code{op.getText().str(), SmallVector<Type>(ArrayRef(types).take_front(resultRegisters))};
    code.pure = op.getPure();
    for (Value input : op.getInputs()) {
      const Elements &all = b.elements(input);
      Type type = input.getType();
      for (size_t reg = 0, next = first; reg < op.registersOf(type); ++reg) {
        Elements own; // The last element fills a run for which the thread has too few.
        for (unsigned i = 0; i < op.elementsPerRegister(type); ++i)
          own.push_back(all[std::min(next++, all.size() - 1)]);
        Value value = own.size() == 1 ? valueOf(b, own[0], type) : wordsOf(b, own, type).front();
        code.operands.push_back(
            reinterpret(b, value, types[resultRegisters + code.operands.size()]));
      }
    }
    SmallVector<Value> registers = b.ptx(code);
    const Value *next = registers.begin();
    for (auto [elements, type] : llvm::zip(results, op.getResultTypes()))
      for (unsigned reg = 0, packed = op.elementsPerRegister(type); reg < op.registersOf(type);
           ++reg)
        elements.append(packed == 1 ? Elements{{reinterpret(b, *next++, registerType(type))}}
                                    : elementsOfWords(b, reinterpret(b, *next++, b.getI32Type()),
                                                      type, packed));
  }
  for (auto [result, elements] : llvm::zip(op.getResults(), results))
    b.define(result, Elements(ArrayRef(elements).take_front(count)));
  return success();
}

static LogicalResult lowerExpect(tile::ExpectOp op, Lowering &b) {
  Ptx comment{("// tw.expect." + op.getRule()).str()};
  for (Value value : op.getValues())
    comment.operands.push_back(
        reinterpret(b, b.scalar(value), ptxRegisterType(value.getType(), 1, b)));
  b.ptx(comment);
  return success();
}

template <typename Op>
static LogicalResult lowerDependency(Op, Lowering &b) {
  if (b.target.capability >= 90)
    b.ptx({std::is_same_v<Op, tile::DependencyWaitOp> ? "griddepcontrol.wait;"
                                                      : "griddepcontrol.launch_dependents;"});
  return success();
}

void addInlinePtxRules(Rules &rules) {
  rules.add(lowerInlinePtx);
  rules.add(lowerExpect);
  rules.add(lowerDependency<tile::DependencyWaitOp>);
  rules.add(lowerDependency<tile::DependencyTriggerOp>);
}

} // namespace tilewright::lower
