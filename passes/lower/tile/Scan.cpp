// Scans within a warp. The digits of the axis fall into runs that count registers or lanes. Each
// run scans its groups, the runs above scan the groups' totals, and what those find to lie before
// a group is then combined into its members.
#include "dialect/layout/compute/AxisLayouts.h"
#include "passes/lower/tile/Combiner.h"

using namespace mlir;

namespace tilewright::lower {
namespace {

/// The combination of some elements, which may be none.
struct Prefix {
  /// Empty if there are no elements in any thread.
  Tuple value;
  /// An i1: whether there are elements in this thread. Null if there always are.
  Value exists = {};
};

/// Neighbouring digits of the axis: `registers` values in a thread, or else these lane bits.
struct Run {
  unsigned registers = 1;
  Basis lanes;
};

class Scanner {
public:
  /// Scans the lowest `digits` of the axis, and its odd digit if that is all of them.
  Scanner(Operation *op, const RegisterLayout &layout, unsigned axis, unsigned digits, bool reverse,
          Lowering &b)
      : combiner(op, b), b(b), layout(layout), axis(axis), reverse(reverse) {
    for (unsigned position = 0; position < digits; ++position) {
      const Bits *lane = llvm::find(layout.lanes, layout.shape.digit(axis, position));
      if (lane == layout.lanes.end())
        addRegisters(2, bit(position));
      else
        addLane(bit(lane - layout.lanes.begin()));
    }
    if (digits == layout.shape.bits(axis) && layout.shape.odd(axis) > 1)
      addRegisters(layout.shape.odd(axis), bit(digits));
    if (reverse)
      std::reverse(steps.begin(), steps.end());
    length = digits == layout.shape.bits(axis) ? layout.shape.extents()[axis] : bit(digits);
  }

  /// For each register: all elements of its chunk up to it, or before it. `totals` gets the whole
  /// of each chunk, at the register of the chunk's lowest element.
  SmallVector<Prefix> scan(ArrayRef<Tuple> tuples, bool inclusive) {
    SmallVector<Prefix> results(tuples.size());
    totals.resize(tuples.size());
    for (unsigned start = 0; start < tuples.size(); ++start) {
      Coordinates at = layout.coordinatesOf(start);
      int64_t first = at[axis];
      if (first % length)
        continue;
      SmallVector<unsigned> line;
      for (int64_t step : steps) {
        at[axis] = first + step;
        line.push_back(layout.registerOf(at).value_or(0));
      }
      auto items = llvm::map_to_vector(line, [&](unsigned reg) { return tuples[reg]; });
      for (auto [reg, prefix] : llvm::zip(line, scanRuns(items, runs, inclusive, totals[start])))
        results[reg] = prefix;
    }
    return results;
  }

  Prefix join(const Prefix &first, const Prefix &second) {
    if (first.value.empty() || second.value.empty())
      return first.value.empty() ? second : first;
    Tuple both =
        combiner.select(first.exists, combiner.combine(first.value, second.value), second.value);
    return {combiner.select(second.exists, both, first.value),
            first.exists && second.exists ? b.binary<arith::OrIOp>(first.exists, second.exists)
                                          : Value()};
  }

  /// An i1: whether the thread's `bits` put it after the first of the threads that they count.
  Value comesLater(Bits bits) {
    return b.compare(arith::CmpIPredicate::ne, b.binary<arith::AndIOp>(b.thread(), bits),
                     b.i32(reverse ? bits : 0));
  }

  Combiner combiner;
  SmallVector<Tuple> totals;

private:
  void addRegisters(unsigned count, int64_t stride) {
    if (runs.empty() || !runs.back().lanes.empty())
      runs.emplace_back();
    runs.back().registers *= count;
    for (size_t known = steps.size(), i = known; i < known * count; ++i)
      steps.push_back(steps[i - known] + stride);
  }

  void addLane(Bits lane) {
    if (runs.empty() || runs.back().lanes.empty())
      runs.emplace_back();
    runs.back().lanes.push_back(lane);
  }

  /// A butterfly, which takes the lane bits in any order and gives every lane the total as well.
  SmallVector<Prefix> scanLanes(SmallVector<Tuple> &items, ArrayRef<Bits> lanes) {
    Tuple identity = combiner.identity();
    SmallVector<Prefix> before(items.size(), {identity});
    for (Bits lane : lanes) {
      Value isLater = comesLater(lane);
      SmallVector<Tuple> others = combiner.exchange(items, b.i32(lane));
      for (auto [own, other, prefix] : llvm::zip(items, others, before)) {
        prefix = join({other, isLater}, prefix);
        own = combiner.combineInOrder(other, own, isLater);
      }
    }
    return before;
  }

  SmallVector<Prefix> scanRuns(ArrayRef<Tuple> items, ArrayRef<Run> left, bool inclusive,
                               Tuple &total) {
    if (left.empty()) {
      total = items.front();
      return {{inclusive ? total : Tuple()}};
    }
    const Run &run = left.front();
    SmallVector<Tuple> groups;
    SmallVector<Prefix> results;
    if (run.lanes.empty()) {
      for (size_t first = 0; first < items.size(); first += run.registers) {
        Prefix running;
        for (const Tuple &item : items.slice(first, run.registers)) {
          Prefix next = join(running, {item});
          results.push_back(inclusive ? next : running);
          running = next;
        }
        groups.push_back(running.value);
      }
    } else {
      groups.assign(items.begin(), items.end());
      results = scanLanes(groups, run.lanes);
      if (inclusive)
        for (auto [prefix, item] : llvm::zip(results, items))
          prefix = join(prefix, {item});
    }
    SmallVector<Prefix> before = scanRuns(groups, left.drop_front(), /*inclusive=*/false, total);
    for (auto [position, prefix] : llvm::enumerate(results))
      prefix = join(before[position / run.registers], prefix);
    return results;
  }

  Lowering &b;
  const RegisterLayout &layout;
  unsigned axis;
  bool reverse;
  SmallVector<Run> runs;
  /// The length of a chunk, and the places in it of a thread's registers, in the order of the scan.
  int64_t length;
  SmallVector<int64_t> steps = {0};
};

} // namespace

static SmallVector<Tuple> valuesOf(ArrayRef<Prefix> prefixes) {
  return llvm::map_to_vector(prefixes, [](const Prefix &prefix) { return prefix.value; });
}

static LogicalResult lowerScan(tile::ScanOp op, Lowering &b) {
  RegisterLayout layout = tile::layoutOf(op.getResultTypes().front());
  unsigned axis = op.getAxis(), digits = layout.shape.bits(axis);
  if (!isScannable(layout, axis) || digitsInWarp(layout, axis) < digits)
    return refuseUnexpanded(op);
  Scanner scanner(op, layout, axis, digits, op.getReverse(), b);
  Combiner &combiner = scanner.combiner;
  combiner.define(op.getResults(), valuesOf(scanner.scan(combiner.read(op.getSources()), true)));
  return combiner.status();
}

static bool scansAcrossWarps(const RegisterLayout &layout, unsigned axis) {
  return isScannable(layout, axis) && digitsInWarp(layout, axis) < layout.shape.bits(axis);
}

static LogicalResult lowerPartialScan(tile::PartialScanOp op, Lowering &b) {
  RegisterLayout layout = tile::layoutOf(op.getResultTypes().front());
  RegisterLayout chunks = tile::layoutOf(op.getResults().back().getType());
  unsigned axis = op.getAxis(), digits = digitsInWarp(layout, axis);
  if (!scansAcrossWarps(layout, axis) || !(chunks == chunkTotals(layout, axis)))
    return refuseUnexpanded(op);
  Scanner scanner(op, layout, axis, digits, op.getReverse(), b);
  Combiner &combiner = scanner.combiner;
  size_t count = op.getSources().size();
  combiner.define(op.getResults().take_front(count),
                  valuesOf(scanner.scan(combiner.read(op.getSources()), true)));

  SmallVector<Tuple> totals;
  for (unsigned reg = 0; reg < chunks.numRegisters(); ++reg) {
    Coordinates at = chunks.coordinatesOf(reg);
    at[axis] <<= digits;
    totals.push_back(scanner.totals[layout.registerOf(at).value_or(0)]);
  }
  combiner.define(op.getResults().drop_front(count), totals);
  return combiner.status();
}

/// The tuple in register `reg ^ image(shifts, thread)`.
static Tuple pickByThread(Combiner &combiner, ArrayRef<Tuple> tuples, unsigned reg,
                          ArrayRef<Bits> shifts, Lowering &b) {
  while (!shifts.empty() && !shifts.back())
    shifts = shifts.drop_back();
  if (shifts.empty())
    return tuples[reg];
  Tuple unset = pickByThread(combiner, tuples, reg, shifts.drop_back(), b);
  Tuple set = pickByThread(combiner, tuples, reg ^ shifts.back(), shifts.drop_back(), b);
  return combiner.select(b.threadLacks(bit(shifts.size() - 1)), unset, set);
}

/// Hands each thread its own share, in the layout `chunks`, of what its warp holds in `gathered`.
static SmallVector<Tuple> scatterBack(Combiner &combiner, ArrayRef<Tuple> tuples,
                                      const RegisterLayout &gathered, const RegisterLayout &chunks,
                                      Lowering &b) {
  Span places(join(gathered.registers, gathered.lanes));
  unsigned registerBits = gathered.registers.size();
  Basis registerShifts, laneShifts;
  for (auto [wanted, held] : llvm::zip(chunks.threads(), gathered.threads())) {
    Bits place = places.project(wanted ^ held);
    registerShifts.push_back(place & lowBits(registerBits));
    laneShifts.push_back(place >> registerBits);
  }
  SmallVector<Tuple> results;
  for (unsigned reg = 0; reg < chunks.numRegisters(); ++reg) {
    Bits place = places.project(chunks.shape.indexOf(chunks.coordinatesOf(reg)));
    unsigned from =
        (reg >> chunks.registers.size()) << registerBits | (place & lowBits(registerBits));
    Tuple tuple = pickByThread(combiner, tuples, from, registerShifts, b);
    Value lanes = b.binary<arith::XOrIOp>(b.threadImage(laneShifts), place >> registerBits);
    results.push_back(lanes == b.i32(0) ? tuple : combiner.exchange(tuple, lanes).front());
  }
  return results;
}

static LogicalResult lowerFinishScan(tile::FinishScanOp op, Lowering &b) {
  RegisterLayout layout = tile::layoutOf(op.getResultTypes().front());
  RegisterLayout gathered = tile::layoutOf(op.getSources().back().getType());
  unsigned axis = op.getAxis();
  if (!scansAcrossWarps(layout, axis) || !(gathered == gatheredTotals(layout, axis)))
    return refuseUnexpanded(op);
  RegisterLayout chunks = chunkTotals(layout, axis);
  Scanner scanner(op, gathered, axis, gathered.shape.bits(axis), op.getReverse(), b);
  Combiner &combiner = scanner.combiner;
  Tuple identity = combiner.identity();

  // Nothing precedes the first chunk. Without an identity, its total fills the gap and is ignored.
  SmallVector<Tuple> totals = combiner.read(op.getSources().drop_front(op.getNumResults()));
  for (auto [total, prefix] : llvm::zip(totals, scanner.scan(totals, /*inclusive=*/false)))
    total = !prefix.value.empty() ? prefix.value : identity.empty() ? total : identity;
  SmallVector<Tuple> before = scatterBack(combiner, totals, gathered, chunks, b);

  Bits threadBits = 0;
  for (auto [position, basis] : llvm::enumerate(chunks.threads()))
    threadBits |= basis & chunks.shape.mask(axis) ? bit(position) : 0;
  int64_t firstChunk = 0;
  if (op.getReverse())
    firstChunk = chunks.shape.extents()[axis] - 1 - chunks.coordinatesOf(0, threadBits)[axis];
  SmallVector<Tuple> tuples = combiner.read(op.getSources().take_front(op.getNumResults()));
  for (auto [reg, tuple] : llvm::enumerate(tuples)) {
    Coordinates at = layout.coordinatesOf(reg);
    at[axis] >>= digitsInWarp(layout, axis);
    bool mayBeFirst = at[axis] == firstChunk && identity.empty();
    Prefix prefix{before[chunks.registerOf(at).value_or(0)],
                  mayBeFirst ? scanner.comesLater(threadBits) : Value()};
    tuple = scanner.join(prefix, {tuple}).value;
  }
  combiner.define(op.getResults(), tuples);
  return combiner.status();
}

void addScanRules(Rules &rules) {
  rules.add(lowerScan);
  rules.add(lowerPartialScan);
  rules.add(lowerFinishScan);
}

} // namespace tilewright::lower
