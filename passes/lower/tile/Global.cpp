// Pointer arithmetic, and loads and stores of global memory.
#include "passes/lower/tile/Global.h"

#include "passes/analysis/Runs.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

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

SmallVector<Value> wordsOfRun(Value tile, ArrayRef<unsigned> run, Lowering &b) {
  return wordsOf(b, llvm::map_to_vector(run, [&](unsigned reg) { return b.elements(tile)[reg]; }),
                 tile.getType());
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

/// A base and a small constant overflow together only if the tile straddles the overflow.
constexpr int64_t kLargestApart = 1 << 26;

/// The elements of `offsets`, with one base for those that are known to lie a constant apart. A
/// division gives each a value of its own, though a tile often lies within one row.
static Elements withSharedBases(Value offsets, Lowering &b) {
  Elements elements = b.elements(offsets);
  Type type = offsets.getType();
  if (!isa<TensorType>(type) || tile::elementBytes(type) < 4)
    return elements;
  Variation variation = b.alignment.of(offsets);
  for (Bits digits = registerDigits(tile::layoutOf(type)); digits; digits &= digits - 1) {
    std::optional<int64_t> step = variation.steps[trailingZeros(digits)].exact;
    if (!step || *step > kLargestApart || *step < -kLargestApart)
      continue;
    for (ArrayRef<unsigned> pair : registerRuns(type, runInRegisters(type, {digits & -digits})))
      if (Element low = elements[pair[0]]; !low.isPacked() && low.value != elements[pair[1]].value)
        elements[pair[1]] = {low.value, -1, low.offset + *step};
  }
  return elements;
}

static LogicalResult lowerAddPtr(tile::AddPtrOp op, Lowering &b) {
  Type type = op.getOffset().getType(), i64 = b.getI64Type();
  int64_t size = tile::elementBytes(op.getElement());
  Elements results, offsets = withSharedBases(op.getOffset(), b);
  for (auto [base, step] : llvm::zip(b.elements(op.getBase()), offsets)) {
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
        code.initial =
            op.getOther() ? wordsOfRun(op.getOther(), run, b) : SmallVector<Value>(count, b.i32(0));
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
    SmallVector<Value> words = wordsOfRun(op.getValue(), run, b);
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
