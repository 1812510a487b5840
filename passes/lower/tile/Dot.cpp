// Matrix products, by `mma.sync` or by fused multiply-adds.
#include "dialect/layout/compute/DotLayouts.h"
#include "passes/lower/Floats.h"
#include "passes/lower/tile/Combiner.h"
#include "passes/lower/tile/Global.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

#include <map>

using namespace mlir;

namespace tilewright::lower {
namespace {

/// The registers of a tile, found by the coordinates that they have in thread 0. Since the three
/// tiles of a product agree on what the other threads add, that thread stands for all.
class Matrix {
public:
  Matrix(Value tile, Lowering &b) : elements(b.elements(tile)) {
    RegisterLayout layout = tile::layoutOf(tile.getType());
    for (unsigned reg = 0; reg < layout.numRegisters(); ++reg) {
      Coordinates at = layout.coordinatesOf(reg);
      if (at.size() == 2)
        at.insert(at.begin(), 0);
      registers[{at[0], at[1], at[2]}] = reg;
    }
  }

  Element &at(int64_t batch, int64_t row, int64_t column) {
    return elements[registers.at({batch, row, column})];
  }

  /// The batches (0), rows (1) or columns (2) that the thread has, in rising order.
  SmallVector<int64_t> along(unsigned dim) const {
    SmallVector<int64_t> all;
    for (const auto &entry : registers)
      all.push_back(entry.first[dim]);
    llvm::sort(all);
    all.erase(llvm::unique(all), all.end());
    return all;
  }

  Elements elements;
  std::map<std::array<int64_t, 3>, unsigned> registers;
};

} // namespace

static void multiplyAdd(tile::DotOp op, Lowering &b) {
  Matrix left(op.getA(), b), right(op.getB(), b), sums(op.getC(), b);
  for (int64_t k : left.along(2))
    for (auto [at, reg] : sums.registers) {
      Value &sum = sums.elements[reg].value;
      sum = b.create<LLVM::FMAOp>(left.at(at[0], at[1], k).value, right.at(at[0], k, at[2]).value,
                                  sum);
    }
  b.define(op, std::move(sums.elements));
}

/// The bridge to nvgpu: `values` as a vector of rows. It dissolves when nvgpu is lowered.
static Value asFragment(Lowering &b, ValueRange rows) {
  auto row = cast<VectorType>(rows.front().getType());
  Value array = b.pure<LLVM::UndefOp>(LLVM::LLVMArrayType::get(row, rows.size()), {});
  for (auto [position, value] : llvm::enumerate(rows))
    array = b.pure<LLVM::InsertValueOp>(
        array.getType(), {array, value},
        b.getNamedAttr("position", b.getDenseI64ArrayAttr(int64_t(position))));
  return b.pure<UnrealizedConversionCastOp>(
      VectorType::get({int64_t(rows.size()), row.getNumElements()}, row.getElementType()), array);
}

static SmallVector<Value> upstreamMma(tile::DotOp op, ValueRange left, ValueRange right,
                                      ValueRange sums, Lowering &b) {
  Type element = op.getA().getType().getElementType();
  int64_t width = 4 / tile::elementBytes(element);
  auto operand = [&](ValueRange words) {
    return asFragment(b, llvm::map_to_vector(words, [&](Value word) {
                        return width == 1 ? b.vectorOf(b.bitcast(word, element))
                                          : b.bitcast(word, VectorType::get(width, element));
                      }));
  };
  SmallVector<Value> pairs = {b.vectorOf(sums.take_front(2)), b.vectorOf(sums.drop_front(2))};
  Value fragments[] = {operand(left), operand(right), asFragment(b, pairs)};
  Value product = b.create<nvgpu::MmaSyncOp>(fragments[0], fragments[1], fragments[2],
                                             ArrayRef<int64_t>{16, 8, 8 * width}, op.getTf32());
  Value array =
      b.pure<UnrealizedConversionCastOp>(LLVM::LLVMArrayType::get(pairs[0].getType(), 2), product);
  SmallVector<Value> results;
  for (int64_t row : {0, 1}) {
    Value pair = b.create<LLVM::ExtractValueOp>(array, row);
    results.append({b.extract(pair, 0), b.extract(pair, 1)});
  }
  return results;
}

/// One instruction: 4 words of A, 2 of B and 4 sums. nvgpu has neither bf16, fp8 nor unsigned
/// bytes, and makes signed ones saturate.
static SmallVector<Value> mma(tile::DotOp op, ValueRange left, ValueRange right, ValueRange sums,
                              Lowering &b) {
  Type element = op.getA().getType().getElementType();
  if (element.isF16() || element.isF32())
    return upstreamMma(op, left, right, sums, b);
  auto name = [](Value operand, bool isUnsigned) -> StringRef {
    Type type = getElementTypeOrSelf(operand);
    return type.isInteger() ? isUnsigned ? "u8" : "s8" : ptxFloatName(type);
  };
  Ptx code{llvm::formatv("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1} {4}, {5}, {6}, {4};",
                         32 / tile::elementBytes(element), element.isInteger() ? "s32" : "f32",
                         name(op.getA(), op.getAUnsigned()), name(op.getB(), op.getBUnsigned()),
                         ptxOperands(0, 4), ptxOperands(4, 4), ptxOperands(8, 2)),
           SmallVector<Type>(sums.getTypes()), left, sums};
  llvm::append_range(code.operands, right);
  return b.ptx(code);
}

/// An instruction takes two rows, two columns and two words along K from each thread. Where a tile
/// has too few, a row or column is computed twice, and K is padded with zeros.
static void multiplyOnTensorCores(tile::DotOp op, Lowering &b) {
  Matrix left(op.getA(), b), right(op.getB(), b), sums(op.getC(), b);
  Type type = op.getA().getType();
  size_t width = 4 / tile::elementBytes(type);
  RegisterLayout layout = tile::layoutOf(type);
  Value isNoPadding = b.threadLacks(Bits(!layout.lanes[0]) | Bits(!layout.lanes[1]) << 1);
  SmallVector<int64_t> ks = left.along(2), rows = sums.along(1), columns = sums.along(2);
  auto word = [&](size_t first, function_ref<Element(int64_t)> at) {
    Elements elements;
    for (size_t k = first; k < first + width; ++k)
      elements.push_back(k < ks.size() ? at(ks[k]) : Element{b.zero(registerType(type))});
    Value packed = wordsOf(b, elements, type).front();
    return isNoPadding ? b.select(isNoPadding, packed, b.i32(0)) : packed;
  };

  // The two columns differ in the digit that B's lane bit 2 counts, if there is one.
  int64_t pair = tile::layoutOf(op.getB().getType()).coordinatesOf(0, bit(2)).back();
  llvm::erase_if(columns, [&](int64_t column) { return column & pair; });
  if (rows.size() % 2)
    rows.push_back(rows.back());
  SmallVector<int64_t> batches = sums.along(0);
  for (size_t k = 0; k < ks.size(); k += 2 * width)
    for (int64_t batch : batches)
      for (size_t top = 0; top < rows.size(); top += 2) {
        SmallVector<Value> rowWords;
        for (size_t i = 0; i < 4; ++i)
          rowWords.push_back(word(k + i / 2 * width, [&](int64_t at) {
            return left.at(batch, rows[top + i % 2], at);
          }));
        for (int64_t column : columns) {
          auto ofColumn = [&](int64_t at) { return right.at(batch, at, column); };
          SmallVector<Value> columnWords = {word(k, ofColumn), word(k + width, ofColumn)}, before;
          SmallVector<Element *> own;
          for (size_t i = 0; i < 4; ++i) {
            own.push_back(&sums.at(batch, rows[top + i / 2], column + int64_t(i % 2) * pair));
            before.push_back(valueOf(b, *own.back(), op.getType()));
          }
          for (auto [sum, after] : llvm::zip(own, mma(op, rowWords, columnWords, before, b)))
            *sum = {after};
        }
      }
  b.define(op, std::move(sums.elements));
}

static LogicalResult lowerDot(tile::DotOp op, Lowering &b) {
  Type type = op.getA().getType();
  if (isFp8(type) && failed(b.target.require(op, 89, "a product of fp8")))
    return failure();
  DotLayouts given{tile::layoutOf(type), tile::layoutOf(op.getB().getType()),
                   tile::layoutOf(op.getType())};
  DotLayouts needed = op.usesTensorCores() ? tensorCoreLayouts(given, tile::elementBytes(type))
                                           : multiplyAddLayouts(given);
  if (!sameThreads(given.a, needed.a) || !sameThreads(given.b, needed.b) ||
      !sameThreads(given.c, needed.c))
    return refuseUnexpanded(op);
  op.usesTensorCores() ? multiplyOnTensorCores(op, b) : multiplyAdd(op, b);
  return success();
}

void addDotRules(Rules &rules) { rules.add(lowerDot); }

} // namespace tilewright::lower
