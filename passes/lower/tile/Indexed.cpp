#include "passes/lower/tile/Indexed.h"

#include "passes/analysis/Runs.h"
#include "passes/lower/PossibleBits.h"
#include "passes/lower/tile/Global.h"
#include "passes/lower/tile/Transfer.h"

using namespace mlir;

namespace tilewright::lower {

SmallVector<Value> elementPointers(Value buffer, ArrayRef<Elements> places, Lowering &b) {
  auto type = cast<tile::SharedType>(buffer.getType());
  AddressMap map = type.getAddresses();
  const Shape &shape = map.shape;
  bool isRowMajor = !type.isSlice() &&
                    type.getWholeLayout() == plainSharedLayout(shape, rowMajorOrder(shape.rank()));
  int64_t size = tile::elementBytes(type.getElementType());
  auto addTimes = [&](Value sum, Value count, int64_t stride) {
    return b.binary<arith::AddIOp>(sum, b.binary<arith::MulIOp>(count, stride * size));
  };

  return llvm::map_to_vector(places, [&](const Elements &place) {
    Value address = b.buffer(buffer).offset;
    if (isRowMajor) { // The constant part of each coordinate goes into the instruction.
      int64_t more = 0, stride = shape.elements();
      for (auto [coordinate, extent] : llvm::zip(place, shape.extents())) {
        stride /= extent;
        address = addTimes(address, coordinate.value, stride);
        more += coordinate.offset * stride * size;
      }
      return b.sharedPointer(address, more);
    }
    Value bits = b.buffer(buffer).swizzleXor;
    for (unsigned dim = 0; dim < shape.rank(); ++dim) {
      Value at = valueOf(b, place[dim], b.getI32Type());
      ArrayRef<Bits> columns = ArrayRef(map.columns).slice(shape.shift(dim), shape.bits(dim));
      bits = b.binary<arith::XOrIOp>(bits, b.linearMap(columns, at));
      if (shape.odd(dim) > 1)
        address =
            addTimes(address, b.binary<arith::ShRUIOp>(at, shape.bits(dim)), map.oddStrides[dim]);
    }
    Value spread = spreadBits(b, bits, reach(map.columns) | map.swizzleXorBits, map.strides);
    return b.sharedPointer(addTimes(address, spread, 1));
  });
}

SmallVector<Destination> destinationsIn(Value buffer, ValueRange positions, Value mask,
                                        ArrayRef<unsigned> registers, Lowering &b) {
  ArrayRef<int64_t> extents = cast<tile::SharedType>(buffer.getType()).getShape();
  SmallVector<Elements> places;
  SmallVector<Destination> all;
  for (unsigned reg : registers) {
    Value condition = mask ? valueOf(b, b.elements(mask)[reg], mask.getType()) : Value();
    Elements &place = places.emplace_back();
    for (auto [position, extent] : llvm::zip(positions, extents)) {
      Element at = b.elements(position)[reg];
      Value plain = valueOf(b, at, b.getI32Type());
      // ptxas cannot see that a range lies inside, and would branch around each atomic.
      if (at.offset < 0 || possibleBits(at.value) + at.offset >= extent)
        condition = b.both(condition, b.compare(arith::CmpIPredicate::ult, plain, b.i32(extent)));
      // The constant may go into the instruction, where a huge one would not wrap as the sum does.
      place.push_back(std::abs(at.offset) < extent ? at : Element{plain});
    }
    all.push_back({{}, condition});
  }
  for (auto [destination, pointer] : llvm::zip(all, elementPointers(buffer, places, b)))
    destination.pointer = pointer;
  return all;
}

namespace {

/// The instructions of a gather or a scatter: a run of registers and a destination for each.
struct IndexedAccess {
  template <typename Op>
  IndexedAccess(Op op, Type type, Lowering &b) {
    Bits allowed = isa<TensorType>(type) ? registerDigits(tile::layoutOf(type)) : 0;
    Basis run =
        bufferRun(b.alignment, op.getBuffer().getType(), op.getPositions(), op.getMask(), allowed);
    bytes = tile::elementBytes(type) << run.size();
    runs = registerRuns(type, runInRegisters(type, run));
    auto firsts = llvm::map_to_vector(runs, [](ArrayRef<unsigned> each) { return each.front(); });
    destinations = destinationsIn(op.getBuffer(), op.getPositions(), op.getMask(), firsts, b);
    b.remark(op, "access",
             llvm::json::Object{{"op", op->getName().stripDialect().str()},
                                {"bytes", bytes},
                                {"instructions", runs.size()}});
  }

  SmallVector<SmallVector<unsigned>> runs;
  SmallVector<Destination> destinations;
  unsigned bytes;
};

} // namespace

static LogicalResult lowerSharedGather(tile::SharedGatherOp op, Lowering &b) {
  Type type = op.getType();
  IndexedAccess access(op, type, b);
  unsigned count = llvm::divideCeil(access.bytes, 4);
  Elements results(access.runs.size() * access.runs.front().size());
  for (auto [run, from] : llvm::zip(access.runs, access.destinations)) {
    SmallVector<Value> words = b.ptx(
        {llvm::formatv("ld.shared{0} {1}, [${2}];", ptxAccessType(access.bytes),
                       ptxOperands(0, count), count),
         SmallVector<Type>(count, b.getI32Type()),
         {from.pointer},
         op.getOther() ? wordsOfRun(op.getOther(), run, b) : SmallVector<Value>(count, b.i32(0)),
         from.condition});
    for (auto [reg, element] : llvm::zip(run, elementsOfWords(b, words, type, run.size())))
      results[reg] = element;
  }
  b.define(op, std::move(results));
  return success();
}

static LogicalResult lowerSharedScatter(tile::SharedScatterOp op, Lowering &b) {
  Type type = op.getValue().getType();
  IndexedAccess access(op, type, b);
  for (auto [run, to] : llvm::zip(access.runs, access.destinations)) {
    SmallVector<Value> words = wordsOfRun(op.getValue(), run, b);
    std::string text =
        "st.shared" + ptxAccessType(access.bytes) + " [$0], " + ptxOperands(1, words.size()) + ";";
    words.insert(words.begin(), to.pointer);
    b.ptx({text, {}, words, {}, b.both(b.holdsFirstCopy(type), to.condition)});
  }
  return success();
}

void addIndexedRules(Rules &rules) {
  rules.add(lowerSharedGather);
  rules.add(lowerSharedScatter);
}

} // namespace tilewright::lower
