// Warpgroup products. One op becomes one piece of inline PTX, from its fence to its commit, so that
// LLVM can put nothing that touches the registers in between.
#include "dialect/hopper/Ops.h"
#include "passes/lower/Lowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace tilewright::lower {

static LogicalResult requireWgmma(Operation *op, Lowering &b) {
  if (b.target.capability == 90)
    return success();
  return op->emitError() << "wgmma exists only on sm_90a, but the target is " << b.target.name
                         << "; compile with target=\"sm_90a\", or use a dot";
}

/// The 32-bit registers that hold some elements. An f32 stays one, so that it needs no move.
static SmallVector<Value> fragmentWords(Lowering &b, ArrayRef<Element> elements, Type type) {
  if (!getElementTypeOrSelf(type).isF32())
    return wordsOf(b, elements, type);
  return llvm::map_to_vector(elements, [&](Element each) { return valueOf(b, each, type); });
}

static Elements fragmentElements(Lowering &b, ValueRange words, Type type, size_t count) {
  return getElementTypeOrSelf(type).isF32() ? plainElements(words)
                                            : elementsOfWords(b, words, type, count);
}

static Elements pickRegisters(const Elements &elements, ArrayRef<unsigned> registers) {
  Elements picked;
  for (unsigned reg : registers)
    picked.push_back(elements[reg]);
  return picked;
}

SmallVector<Value> packForProducts(Value tile, Lowering &b) {
  llvm::SetVector<Value, SmallVector<Value>> words;
  for (Operation *user : tile.getUsers()) {
    auto product = dyn_cast<hopper::WgmmaOp>(user);
    if (!product || product.getA() != tile || !tile::hasLayout(product.getType()))
      continue;
    if (std::optional<WgmmaPlan> plan = llvm::expectedToOptional(product.plan()))
      for (const WgmmaInstruction &instruction : plan->instructions)
        words.set_union(wordsOf(b, pickRegisters(b.elements(tile), instruction.a), tile.getType()));
  }
  return words.takeVector();
}

/// The low word of the descriptor of the warpgroup's first block. Every term is the same in all
/// lanes, so ptxas keeps it in uniform registers.
static Value descriptorWord(Lowering &b, Value view, const MatrixDescriptor &descriptor) {
  Buffer buffer = b.buffer(view);
  unsigned size = tile::elementBytes(cast<tile::SharedType>(view.getType()).getElementType());
  Value bytes =
      b.binary<arith::AddIOp>(buffer.offset, b.binary<arith::MulIOp>(buffer.swizzleXor, size));
  // In a cluster, the high bits of an address name the block.
  Value start = b.pure<LLVM::PtrToIntOp>(b.getI32Type(), b.sharedPointer(b.i32(0)));
  start = b.binary<arith::AndIOp>(start, lowBits(18));
  for (auto [position, step] : llvm::enumerate(descriptor.warpgroupSteps)) {
    if (!step)
      continue;
    Value digit = b.binary<arith::AndIOp>(b.binary<arith::ShRUIOp>(b.warp(), 2 + position), 1);
    start = b.binary<arith::AddIOp>(start, b.binary<arith::MulIOp>(digit, step));
  }
  Value word = b.binary<arith::AddIOp>(b.binary<arith::ShRUIOp>(start, 4),
                                       int64_t(uint32_t(descriptor.encode())));
  return b.binary<arith::AddIOp>(word, b.binary<arith::ShRUIOp>(bytes, 4));
}

static std::string wgmmaTypeName(Type type, bool isUnsigned) {
  if (auto buffer = dyn_cast<tile::SharedType>(type))
    type = buffer.getElementType();
  type = getElementTypeOrSelf(type);
  if (type.isInteger())
    return isUnsigned ? "u8" : "s8";
  if (type.getIntOrFloatBitWidth() == 8)
    return type.isFloat8E5M2() ? "e5m2" : "e4m3";
  return type.isF32() ? "tf32" : type.isF16() ? "f16" : "bf16";
}

namespace {

/// Writes the PTX of one product.
class ProductWriter {
public:
  ProductWriter(hopper::WgmmaOp op, const WgmmaPlan &plan, Lowering &b) : op(op), plan(plan), b(b) {
    Type element = op.getType().getElementType();
    for (const WgmmaInstruction &instruction : plan.instructions)
      if (instruction.isFirst)
        llvm::append_range(order, instruction.accumulator);
    code.results.assign(order.size() * tile::elementBytes(element) / 4,
                        element.isF32() ? element : b.getI32Type());
    if (op.getAcc())
      code.initial = fragmentWords(b, pickRegisters(b.elements(op.getAcc()), order), element);
  }

  std::string mnemonic() {
    Type element = op.getType().getElementType();
    return llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3}.{4}", plan.n, plan.k,
                         element.isInteger() ? "s32"
                         : element.isF32()   ? "f32"
                                             : "f16",
                         wgmmaTypeName(op.getA().getType(), op.getAUnsigned()),
                         wgmmaTypeName(op.getB().getType(), op.getBUnsigned()));
  }

  void emit() {
    code.text = "{\n\t.reg .b32 low;\n\t.reg .b64 a, b;\n\twgmma.fence.sync.aligned;\n";
    for (auto [index, instruction] : llvm::enumerate(plan.instructions))
      write(instruction, index);
    code.text += "\twgmma.commit_group.sync.aligned;\n\t}";
    Elements inOrder = fragmentElements(b, b.ptx(code), op.getType(), order.size());
    Elements result(order.size());
    for (auto [reg, element] : llvm::zip(order, inOrder))
      result[reg] = element;
    b.define(op, std::move(result));
  }

private:
  std::string operand(Value value) {
    if (!llvm::is_contained(code.operands, value))
      code.operands.push_back(value);
    return "$" + std::to_string(code.results.size() +
                                (llvm::find(code.operands, value) - code.operands.begin()));
  }

  std::string descriptor(const char *name, Value view, const MatrixDescriptor &form,
                         int64_t start) {
    code.text += llvm::formatv("\tadd.s32 low, {0}, {1};\n\tmov.b64 {2}, {{low, {3}};\n",
                               operand(descriptorWord(b, view, form)), start >> 4, name,
                               form.encode() >> 32);
    return name;
  }

  std::string tileOperand(ArrayRef<unsigned> registers) {
    SmallVector<std::string> names;
    for (Value word :
         wordsOf(b, pickRegisters(b.elements(op.getA()), registers), op.getA().getType()))
      names.push_back(operand(word));
    return "{" + llvm::join(names, ", ") + "}";
  }

  std::string accumulates(bool isFirst) {
    Value flag = b.scalar(op.getAccumulate());
    if (isFirst && (!op.getAcc() || flag == b.boolean(false)))
      return "0";
    return isFirst && flag && flag != b.boolean(true) ? operand(flag) : "1";
  }

  void write(const WgmmaInstruction &instruction, size_t index) {
    size_t words = code.results.size() * instruction.accumulator.size() / order.size();
    SmallVector<std::string> sums;
    for (size_t word = 0; word < words; ++word)
      sums.push_back("$" + std::to_string((index * words + word) % code.results.size()));
    SmallVector<std::string> parts{"{" + llvm::join(sums, ", ") + "}"};
    parts.push_back(plan.a ? descriptor("a", op.getA(), *plan.a, instruction.aStart)
                           : tileOperand(instruction.a));
    parts.push_back(descriptor("b", op.getB(), plan.b, instruction.bStart));
    parts.push_back(accumulates(instruction.isFirst));
    if (!op.getType().getElementType().isInteger())
      parts.append({"1", "1"});
    if (plan.k == 16 && plan.a)
      parts.push_back(plan.a->transposed ? "1" : "0");
    if (plan.k == 16)
      parts.push_back(plan.b.transposed ? "1" : "0");
    code.text += "\t" + mnemonic() + " " + llvm::join(parts, ", ") + ";\n";
  }

  hopper::WgmmaOp op;
  const WgmmaPlan &plan;
  Lowering &b;
  /// The result's registers, in the order of the instructions that write them.
  SmallVector<unsigned> order;
  Ptx code;
};

} // namespace

static LogicalResult lowerWgmma(hopper::WgmmaOp op, Lowering &b) {
  if (failed(requireWgmma(op, b)))
    return failure();
  Expected<WgmmaPlan> plan = op.plan();
  if (!plan)
    return tile::report(plan.takeError(), [&] { return op.emitOpError(); });
  ProductWriter writer(op, *plan, b);
  writer.emit();
  b.remark(op, "wgmma",
           llvm::json::Object{{"instruction", writer.mnemonic()},
                              {"instructions", plan->instructions.size()}});
  return success();
}

/// The accumulators pass through the wait, or LLVM would move their uses above it. A tile whose
/// result is not used is only held until then.
static LogicalResult lowerWgmmaWait(hopper::WgmmaWaitOp op, Lowering &b) {
  if (failed(requireWgmma(op, b)))
    return failure();
  Ptx code{llvm::formatv("wgmma.wait_group.sync.aligned {0};", op.getPending())};
  SmallVector<size_t> counts;
  for (auto [value, result] : llvm::zip(op.getValues(), op.getResults())) {
    SmallVector<Value> words =
        result.use_empty() ? packForProducts(value, b) : SmallVector<Value>();
    if (words.empty())
      words = fragmentWords(b, b.elements(value), value.getType());
    llvm::append_range(result.use_empty() ? code.operands : code.initial, words);
    counts.push_back(words.size());
  }
  llvm::append_range(code.results, ValueRange(code.initial).getTypes());
  SmallVector<Value> words = b.ptx(code);
  ValueRange rest = words;
  for (auto [value, result, count] : llvm::zip(op.getValues(), op.getResults(), counts)) {
    if (result.use_empty())
      continue;
    b.define(result, fragmentElements(b, rest.take_front(count), value.getType(),
                                      b.elements(value).size()));
    rest = rest.drop_front(count);
  }
  return success();
}

void addWgmmaRules(Rules &rules) {
  rules.add(lowerWgmma);
  rules.add(lowerWgmmaWait);
}

} // namespace tilewright::lower
