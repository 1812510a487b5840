// Random numbers from Philox4x32-10: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as
// easy as 1, 2, 3" (2011).
#include "passes/analysis/Runs.h"
#include "passes/lower/tile/Global.h"

using namespace mlir;

namespace tilewright::lower {

using Words = std::array<Value, RandomRun::kBlockWords>;

/// The low and the high word of an i64.
static std::pair<Value, Value> splitWords(Value wide, Lowering &b) {
  Type word = b.getI32Type();
  return {b.resize(wide, word), b.resize(b.binary<arith::ShRUIOp>(wide, 32), word)};
}

/// The block of an i64 key and an i64 counter. The emitter shares the keys of the rounds, and what
/// the first rounds compute from the high words, between all blocks that agree on them.
static Words philoxBlock(Value key, Value counter, Lowering &b) {
  constexpr int kRounds = 10;
  constexpr int64_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57};
  constexpr uint32_t kKeySteps[] = {0x9E3779B9, 0xBB67AE85};
  auto [lowKey, highKey] = splitWords(key, b);
  auto [low, high] = splitWords(counter, b);
  Words x{low, high, b.i32(0), b.i32(0)};
  for (uint32_t round = 0; round < kRounds; ++round) {
    auto product = [&](Value word, int half) {
      Value wide = b.resize(word, b.getI64Type());
      return splitWords(b.binary<arith::MulIOp>(wide, kMultipliers[half]), b);
    };
    auto mixed = [&](Value top, Value word, Value start, int half) {
      Value roundKey = b.binary<arith::AddIOp>(start, int32_t(round * kKeySteps[half]));
      return b.binary<arith::XOrIOp>(top, b.binary<arith::XOrIOp>(word, roundKey));
    };
    auto [low0, high0] = product(x[0], 0);
    auto [low1, high1] = product(x[2], 1);
    x = {mixed(high1, x[1], lowKey, 0), low1, mixed(high0, x[3], highKey, 1), low0};
  }
  return x;
}

/// Two normal numbers from two words. Each step names its rounding, so that ptxas fuses none with
/// what follows, which would make the result depend on the layout.
static SmallVector<Value> boxMuller(Value radiusWord, Value angleWord, Lowering &b) {
  Type f32 = b.getF32Type();
  auto step = [&](const char *text, ValueRange operands) {
    Ptx code{text, {f32}, operands};
    code.pure = true;
    return b.ptx(code).front();
  };
  auto number = [&](double value) { return b.constant(b.getFloatAttr(f32, value)); };
  auto times = [&](Value x, Value y) { return step("mul.rn.f32 $0, $1, $2;", {x, y}); };
  Value unit = step("fma.rn.f32 $0, $1, $2, $3;",
                    {step("cvt.rn.f32.u32 $0, $1;", radiusWord), number(0x1p-32), number(0x1p-33)});
  // Just below 1, the approximate logarithm may have either sign.
  Value log = step("abs.f32 $0, $1;", step("lg2.approx.ftz.f32 $0, $1;", unit));
  Value radius = step("sqrt.approx.ftz.f32 $0, $1;", times(log, number(2 * llvm::numbers::ln2)));
  Value angle =
      times(step("cvt.rn.f32.s32 $0, $1;", angleWord), number(llvm::numbers::pi * 0x1p-31));
  return {times(radius, step("cos.approx.ftz.f32 $0, $1;", angle)),
          times(radius, step("sin.approx.ftz.f32 $0, $1;", angle))};
}

template <typename Op>
static LogicalResult lowerRandom(Op op, Lowering &b) {
  Type type = op.getPositions().getType(), i64 = b.getI64Type();
  RandomRun shape(b.alignment, op.getSeeds(), op.getPositions(),
                  isa<TensorType>(type) ? registerDigits(tile::layoutOf(type)) : 0);
  SmallVector<Value> results(b.elements(op.getPositions()).size());
  for (ArrayRef<unsigned> run : registerRuns(type, runInRegisters(type, shape.bits))) {
    Value seed = valueOf(b, b.elements(op.getSeeds())[run[0]], i64);
    Element first = b.elements(op.getPositions())[run[0]];
    SmallVector<Value> stream;
    for (int64_t block = 0; block < shape.blocks(); ++block) {
      // The sum wraps in the positions' own type, as those of the run's elements do.
      Value position =
          b.binary<arith::AddIOp>(valueOf(b, first, type), block * RandomRun::kBlockWords);
      Value counter = b.binary<arith::ShRUIOp>(b.resize(position, i64, /*isSigned=*/true), 2);
      Words words = philoxBlock(seed, counter, b);
      if constexpr (std::is_same_v<Op, tile::RandomBitsOp>)
        llvm::append_range(stream, words);
      else
        for (unsigned pair : {0, 2})
          stream.append(boxMuller(words[pair], words[pair + 1], b));
    }
    // Drops the words before the first position, if that may lie inside its block.
    for (unsigned distance : {2, 1}) {
      if (!(shape.startBits & distance))
        continue;
      Value start = b.resize(valueOf(b, first, type), b.getI32Type());
      Value stays = b.isZero(b.binary<arith::AndIOp>(start, distance));
      for (size_t i = 0; i + distance < stream.size(); ++i)
        stream[i] = b.select(stays, stream[i], stream[i + distance]);
    }
    for (auto [reg, value] : llvm::zip(run, stream))
      results[reg] = value;
  }
  b.define(op, results);
  return success();
}

void addRandomRules(Rules &rules) {
  rules.add(lowerRandom<tile::RandomBitsOp>);
  rules.add(lowerRandom<tile::RandomNormalOp>);
}

} // namespace tilewright::lower
