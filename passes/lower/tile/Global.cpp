// Pointer arithmetic, and loads and stores of global memory.
#include "passes/lower/tile/Global.h"

#include "dialect/hopper/Ops.h"
#include "passes/analysis/Alignment.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::lower {

SmallVector<SmallVector<unsigned>> registerRuns(Type type, ArrayRef<Bits> vector) {
  if (!isa<TensorType>(type))
    return {{0}};
  RegisterLayout layout = tile::layoutOf(type);
  Bits withinRun = reach(compose(layout.registers, vector));
  SmallVector<SmallVector<unsigned>> runs;
  for (unsigned first = 0; first < layout.numRegisters(); ++first) {
    if (image(layout.registers, first & lowBits(layout.registers.size())) & withinRun)
      continue;
    SmallVector<unsigned> &run = runs.emplace_back();
    for (Bits i = 0; i < bit(vector.size()); ++i)
      run.push_back(first ^ image(vector, i));
  }
  return runs;
}

Value cachePolicy(Emitter &b, tile::Eviction eviction) {
  Ptx code{llvm::formatv("createpolicy.fractional.L2::evict_{0}.b64 $0, 1.0;",
                         tile::stringifyEviction(eviction)),
           {b.getI64Type()}};
  code.pure = true;
  return b.ptx(code).front();
}

std::string ptxOperands(unsigned first, unsigned count) {
  SmallVector<std::string> names;
  for (unsigned i = 0; i < count; ++i)
    names.push_back("$" + std::to_string(first + i));
  return count == 1 ? names.front() : "{" + llvm::join(names, ", ") + "}";
}

std::string ptxAccessType(unsigned bytes) {
  return bytes < 4 ? ".u" + std::to_string(8 * bytes)
                   : (bytes == 4 ? "" : ".v" + std::to_string(bytes / 4)) + ".b32";
}

SmallVector<Value> loadWords(Emitter &b, Value pointer, unsigned bytes, bool isVolatile) {
  Type type =
      bytes <= 4 ? Type(b.getIntegerType(8 * bytes)) : VectorType::get(bytes / 4, b.getI32Type());
  Value data = b.create<LLVM::LoadOp>(type, pointer, bytes, isVolatile);
  if (bytes <= 4)
    return {b.resize(data, b.getI32Type())};
  return llvm::map_to_vector(llvm::seq(bytes / 4), [&](unsigned i) { return b.extract(data, i); });
}

void storeWords(Emitter &b, Value pointer, ValueRange words, unsigned bytes) {
  Value data =
      bytes <= 4 ? b.resize(words.front(), b.getIntegerType(8 * bytes)) : b.vectorOf(words);
  b.create<LLVM::StoreOp>(data, pointer, bytes);
}

static bool feedsAsyncCopy(Value pointers) {
  return llvm::any_of(pointers.getUsers(), [](Operation *user) {
    return isa<hopper::AsyncCopyOp>(user) ||
           (isa<tile::AssumeOp>(user) && feedsAsyncCopy(user->getResult(0)));
  });
}

/// Whether `op` moves all pointers that a loop carries by one fixed step, before cp.async reads
/// them.
static bool stepsCopiedPointers(tile::AddPtrOp op, Lowering &b) {
  auto carried = dyn_cast<BlockArgument>(op.getBase());
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  OpOperand *next = carried && loop ? loop.getTiedLoopYieldedValue(carried) : nullptr;
  Value offset = op.getOffset();
  return next && next->get() == op && feedsAsyncCopy(op) && loop.isDefinedOutsideOfLoop(offset) &&
         getElementTypeOrSelf(offset).isInteger(32) &&
         llvm::all_of(b.alignment.of(offset).steps, [](Step step) { return step.isZero(); });
}

/// The step of `op` in bytes, computed before its loop in a way that ptxas cannot fold. Only for
/// such a product does ptxas keep the halves of each pointer in a pair of registers.
static Value opaqueStep(tile::AddPtrOp op, Lowering &b) {
  Element step = b.elements(op.getOffset()).front();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(b.getInsertionBlock()->getParentOp());
  return b
      .ptx({"{ .reg .b32 step, above; mov.u32 step, %lanemask_lt; mov.u32 above, %lanemask_gt; "
            "and.b32 step, step, above; add.s32 above, $1, $2; xor.b32 step, step, above; "
            "mul.wide.s32 $0, step, " +
                std::to_string(tile::elementBytes(op.getElement())) + "; }",
            {b.getI64Type()},
            {step.value, b.i32(step.offset)}})
      .front();
}

/// Advances each pointer in its own registers. LLVM and ptxas would compute the addresses between
/// the copies, in a few registers, where each must wait until the copy before has read the last.
/// That delays the next product of a pipelined loop.
static void stepInPlace(tile::AddPtrOp op, Lowering &b) {
  Value step = opaqueStep(op, b);
  Elements results = b.elements(op.getBase());
  for (Element &pointer : results) {
    Ptx add{"add.s64 $0, $1, $2;", {pointer.value.getType()}, {pointer.value, step}};
    add.pure = true;
    pointer.value = b.ptx(add).front();
  }
  b.define(op, std::move(results));
}

static LogicalResult lowerAddPtr(tile::AddPtrOp op, Lowering &b) {
  if (stepsCopiedPointers(op, b))
    return stepInPlace(op, b), success();
  // A base and a small constant overflow together only if the tile straddles the overflow.
  constexpr int64_t kLargestApart = 1 << 26;
  Type type = op.getOffset().getType(), i64 = b.getI64Type();
  int64_t size = tile::elementBytes(op.getElement());
  Elements results;
  for (auto [base, step] : llvm::zip(b.elements(op.getBase()), b.elements(op.getOffset()))) {
    Element offset = step;
    if (offset.isPacked() || offset.offset > kLargestApart || offset.offset < -kLargestApart)
      offset = {valueOf(b, offset, type)};
    Value bytes = b.binary<arith::MulIOp>(b.resize(offset.value, i64, /*isSigned=*/true), size);
    results.push_back({b.advance(base.value, bytes), -1, base.offset + offset.offset * size});
  }
  b.define(op, std::move(results));
  return success();
}

template <typename Op, typename Cast>
static LogicalResult lowerPointerCast(Op op, Lowering &b) {
  mapElements(op, b, [&](ValueRange x) { return b.pure<Cast>(registerType(op.getType()), x); });
  return success();
}

namespace {

/// What a load and a store have in common.
struct Access {
  template <typename Op>
  Access(Op op, Type type, Lowering &b) : b(b), pointers(op.getPointers()), mask(op.getMask()) {
    unsigned size = tile::elementBytes(type);
    Basis vector = b.alignment.vectorRegisters(pointers, mask, size);
    runs = registerRuns(type, vector);
    bytes = size << vector.size();
    constexpr bool kIsStore = std::is_same_v<Op, tile::StoreOp>;
    constexpr std::array<StringLiteral, 5> kLoadModes = {".ca", ".cg", ".cs", ".lu", ".cv"},
                                           kStoreModes = {".wb", ".cg", ".cs", "", ".wt"};
    if (std::optional<tile::CacheMode> cache = op.getCache())
      hints = (kIsStore ? kStoreModes : kLoadModes)[unsigned(*cache)].str();
    if (std::optional<tile::Eviction> eviction = op.getEvict()) {
      hints += ".L2::cache_hint";
      policy = cachePolicy(b, *eviction);
    }
    b.remark(op, "access",
             llvm::json::Object{{"op", kIsStore ? "store" : "load"},
                                {"bytes", bytes},
                                {"instructions", runs.size()}});
  }

  Value condition(unsigned reg) const {
    return mask ? valueOf(b, b.elements(mask)[reg], mask.getType()) : Value();
  }

  Value pointer(unsigned reg) const {
    return valueOf(b, b.elements(pointers)[reg], pointers.getType());
  }

  /// Adds the address of `reg` to the operands of `code`, and gives its text.
  std::string address(Ptx &code, unsigned reg) const {
    Element at = b.elements(pointers)[reg];
    bool isImmediate = llvm::isInt<24>(at.offset);
    code.operands.push_back(isImmediate ? at.value : pointer(reg));
    return llvm::formatv("[${0} + {1}]", code.results.size() + code.operands.size() - 1,
                         isImmediate ? at.offset : 0);
  }

  /// Adds the cache policy, if there is one, and gives the end of the instruction.
  std::string end(Ptx &code) const {
    if (!policy)
      return ";";
    code.operands.push_back(policy);
    return ", " + ptxOperands(code.results.size() + code.operands.size() - 1, 1) + ";";
  }

  SmallVector<Value> wordsIn(Value tile, ArrayRef<unsigned> run) const {
    return wordsOf(b, llvm::map_to_vector(run, [&](unsigned reg) { return b.elements(tile)[reg]; }),
                   tile.getType());
  }

  Lowering &b;
  Value pointers, mask, policy;
  SmallVector<SmallVector<unsigned>> runs;
  unsigned bytes;
  std::string hints;
};

} // namespace

static LogicalResult lowerLoad(tile::LoadOp op, Lowering &b) {
  Type type = op.getType();
  Access access(op, type, b);
  unsigned count = llvm::divideCeil(access.bytes, 4);
  Elements results(b.elements(op.getPointers()).size());
  for (ArrayRef<unsigned> run : access.runs) {
    SmallVector<Value> words;
    if (!op.getMask() && access.hints.empty()) {
      words = loadWords(b, access.pointer(run[0]), access.bytes, op.getIsVolatile());
    } else {
      Ptx code{op.getIsVolatile() ? "ld.volatile.global" : "ld.global",
               SmallVector<Type>(count, b.getI32Type())};
      code.text += access.hints + ptxAccessType(access.bytes) + " " + ptxOperands(0, count) + ", ";
      code.text += access.address(code, run[0]);
      code.text += access.end(code);
      if ((code.predicate = access.condition(run[0])))
        code.initial = op.getOther() ? access.wordsIn(op.getOther(), run)
                                     : SmallVector<Value>(count, b.i32(0));
      words = b.ptx(code);
    }
    for (auto [reg, element] : llvm::zip(run, elementsOfWords(b, words, type, run.size())))
      results[reg] = element;
  }
  if (getElementTypeOrSelf(type).isInteger(1)) // Any byte but zero is true.
    for (Element &element : results)
      element = {b.compare(arith::CmpIPredicate::ne, valueOf(b, element, b.getI8Type()),
                           b.zero(b.getI8Type()))};
  b.define(op, std::move(results));
  return success();
}

static LogicalResult lowerStore(tile::StoreOp op, Lowering &b) {
  Type type = op.getValue().getType();
  Access access(op, type, b);
  Value isFirstCopy = b.actsIn(op, type);
  for (ArrayRef<unsigned> run : access.runs) {
    SmallVector<Value> words = access.wordsIn(op.getValue(), run);
    Value condition = b.both(isFirstCopy, access.condition(run[0]));
    if (!condition && access.hints.empty()) {
      storeWords(b, access.pointer(run[0]), words, access.bytes);
      continue;
    }
    Ptx code{
        "st.global" + access.hints + ptxAccessType(access.bytes) + " ", {}, words, {}, condition};
    code.text += access.address(code, run[0]) + ", " + ptxOperands(0, words.size());
    code.text += access.end(code);
    b.ptx(code);
  }
  return success();
}

void addGlobalRules(Rules &rules) {
  rules.add(lowerAddPtr);
  rules.add(lowerPointerCast<tile::PtrToIntOp, LLVM::PtrToIntOp>);
  rules.add(lowerPointerCast<tile::IntToPtrOp, LLVM::IntToPtrOp>);
  rules.add(lowerLoad);
  rules.add(lowerStore);
}

} // namespace tilewright::lower
