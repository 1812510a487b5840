#include "passes/lower/tile/Transfer.h"

#include "passes/lower/tile/Global.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

using namespace mlir;

namespace tilewright::lower {

using Form = SharedAccess::Form;

Value spreadBits(Emitter &b, Value bits, Bits possible, ArrayRef<int64_t> strides) {
  auto strideOf = [&](unsigned i) { return i < strides.size() ? strides[i] : int64_t(bit(i)); };
  Value sum = b.i32(0);
  for (Bits rest = possible; rest;) {
    // Bits whose strides double from one to the next share a multiplication.
    unsigned first = llvm::countr_zero(rest);
    Bits run = 0;
    for (unsigned i = first; i < 32; ++i)
      if (rest & bit(i) && strideOf(i) == strideOf(first) << (i - first))
        run |= bit(i);
    rest &= ~run;
    Value part = run == possible ? bits : b.binary<arith::AndIOp>(bits, run);
    if (strideOf(first) != bit(first))
      part = b.binary<arith::MulIOp>(b.binary<arith::ShRUIOp>(part, first), strideOf(first));
    sum = b.binary<arith::AddIOp>(sum, part);
  }
  return sum;
}

SharedAddresses::SharedAddresses(Lowering &b, Buffer buffer, const AddressMap &map,
                                 unsigned elementBytes, ArrayRef<Bits> threadAddress)
    : b(b), start(buffer.offset), threadBits(b.threadImage(threadAddress)),
      possible(reach(threadAddress)), strides(map.strides) {
  if (!map.swizzleXorBits || buffer.swizzleXor == b.i32(0))
    return;
  threadBits =
      b.binary<arith::XOrIOp>(threadBits, b.binary<arith::MulIOp>(buffer.swizzleXor, elementBytes));
  possible |= map.swizzleXorBits;
}

Value SharedAddresses::pointer(Bits own, int64_t more) const {
  Value mixed =
      spreadBits(b, b.binary<arith::XOrIOp>(threadBits, own & possible), possible, strides);
  for (Bits rest = own & ~possible; rest; rest &= rest - 1)
    more += strides.empty() ? rest & -rest : strides[llvm::countr_zero(rest)];
  return b.sharedPointer(b.binary<arith::AddIOp>(mixed, start), more);
}

static SmallVector<Value> wordsOfStep(Emitter &b, const SharedAccess &access, Bits step,
                                      ArrayRef<Byte> bytes) {
  SmallVector<Value> words;
  SmallVector<Byte, 4> word;
  for (Bits i = 0; i < access.bytesPerThread(); ++i) {
    word.push_back(bytes[image(access.steps, step) ^ image(access.bytes, i)]);
    if (word.size() == std::min(4u, access.bytesPerThread()))
      words.push_back(gatherBytes(b, std::exchange(word, {})));
  }
  return words;
}

void storeStep(Lowering &b, const SharedAccess &access, Bits step, Value pointer,
               ArrayRef<Byte> bytes, Value predicate) {
  SmallVector<Value> words = wordsOfStep(b, access, step, bytes);
  if (access.form != Form::Vector) {
    b.create<NVVM::StMatrixOp>(
        pointer, words, access.form == Form::Matrix ? NVVM::MMALayout::row : NVVM::MMALayout::col);
  } else if (predicate) {
    std::string text = "st.shared" + ptxAccessType(access.bytesPerThread()) + " [$0], " +
                       ptxOperands(1, words.size()) + ";";
    words.insert(words.begin(), pointer);
    b.ptx({text, {}, words, {}, predicate});
  } else {
    storeWords(b, pointer, words, access.bytesPerThread());
  }
}

static SmallVector<Value> loadMatrices(Lowering &b, Value pointer, unsigned count,
                                       bool transposed) {
  Type half = b.getF16Type();
  auto row = MemRefType::get({8}, half, AffineMap(), b.getI64IntegerAttr(3));
  Value matrices =
      b.create<nvgpu::LdMatrixOp>(VectorType::get({count, 2}, half), b.memrefAt(pointer, row),
                                  b.constant(b.getIndexAttr(0)), transposed, count);
  Value array = b.pure<UnrealizedConversionCastOp>(
      LLVM::LLVMArrayType::get(VectorType::get(2, half), count), matrices);
  return llvm::map_to_vector(llvm::seq<int64_t>(count), [&](int64_t i) {
    return b.bitcast(b.create<LLVM::ExtractValueOp>(array, i), b.getI32Type());
  });
}

void loadStep(Lowering &b, const SharedAccess &access, Bits step, Value pointer,
              MutableArrayRef<Byte> bytes, Value predicate) {
  unsigned size = access.bytesPerThread(), count = llvm::divideCeil(size, 4);
  SmallVector<Value> words;
  if (access.form != Form::Vector)
    words = loadMatrices(b, pointer, count, access.form == Form::TransposedMatrix);
  else if (predicate)
    words = b.ptx({llvm::formatv("ld.shared{0} {1}, [${2}];", ptxAccessType(size),
                                 ptxOperands(0, count), count),
                   SmallVector<Type>(count, b.getI32Type()),
                   {pointer},
                   wordsOfStep(b, access, step, bytes),
                   predicate});
  else
    words = loadWords(b, pointer, size);
  for (Bits i = 0; i < size; ++i)
    bytes[image(access.steps, step) ^ image(access.bytes, i)] = {words[i / 4], i % 4};
}

} // namespace tilewright::lower
