// Atomics on global and shared memory. LLVM 19 drops the order of its own, so these are inline PTX.
#include "passes/analysis/Alignment.h"
#include "passes/lower/Floats.h"
#include "passes/lower/tile/Combiner.h"
#include "passes/lower/tile/Global.h"
#include "passes/lower/tile/Indexed.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::lower {
namespace {

using tile::AtomicKind;
using tile::MemoryOrder;

template <typename Op>
constexpr bool kIsOnBuffer =
    llvm::is_one_of<Op, tile::SharedAtomicOp, tile::SharedAtomicCasOp>::value;

/// The instructions of one atomic op. Their data are integers that hold the elements' bits.
class Atomic {
public:
  template <typename Op>
  Atomic(Op op, Lowering &b)
      : b(b), type(op.getType()), bits(b.getIntegerType(8 * tile::elementBytes(type))) {
    Value mask = op.getMask();
    if constexpr (kIsOnBuffer<Op>) {
      auto registers = llvm::to_vector(llvm::seq<unsigned>(b.elements(op.getValue()).size()));
      destinations = destinationsIn(op.getBuffer(), op.getPositions(), mask, registers, b);
    } else {
      order = op.getOrder();
      scope = op.getScope() == tile::MemoryScope::Block ? "cta" : stringifyEnum(op.getScope());
      space = "global";
      for (auto [reg, pointer] : llvm::enumerate(b.values(op.getPointers())))
        destinations.push_back(
            {pointer, mask ? valueOf(b, b.elements(mask)[reg], mask.getType()) : Value()});
    }
  }

  /// Whether `red` has the op's order.
  bool canReduce() const { return order == MemoryOrder::Relaxed || order == MemoryOrder::Release; }

  Value condition(unsigned reg) {
    return b.both(b.holdsFirstCopy(type), destinations[reg].condition);
  }

  Value bitsOf(Value tile, unsigned reg) {
    return b.bitcast(valueOf(b, b.elements(tile)[reg], type), bits);
  }

  Element elementOf(Value old) { return {b.bitcast(old, registerType(type))}; }

  /// `atom`, which gives the old contents, or zero where `predicate` is false.
  Value exchange(StringRef operation, unsigned reg, ValueRange data, Value predicate) {
    Ptx code{llvm::formatv("atom.{0}.{1}.{2}.{3} $0, [$1], {4};", stringifyEnum(order), scope,
                           space, operation, data.size() == 1 ? "$2" : "$2, $3"),
             {bits},
             {pointer(reg)},
             {},
             predicate};
    llvm::append_range(code.operands, data);
    if (predicate)
      code.initial = {b.zero(bits)};
    return b.ptx(code).front();
  }

  Value compareAndSwap(unsigned reg, Value expected, Value desired, Value predicate) {
    return exchange("cas.b" + std::to_string(bits.getWidth()), reg, {expected, desired}, predicate);
  }

  /// `red`, which gives nothing back and so need not wait.
  void reduce(const Twine &operation, unsigned reg, ValueRange data) {
    Ptx code{llvm::formatv("red.{0}.{1}.{2}.{3} [$0], {4};", stringifyEnum(order), scope, space,
                           operation.str(), ptxOperands(1, data.size())),
             {},
             {pointer(reg)},
             {},
             condition(reg)};
    llvm::append_range(code.operands, data);
    b.ptx(code);
  }

  /// Replaces the contents by `update` of them, retrying while other threads get in between.
  Value retry(unsigned reg, function_ref<Value(Value)> update) {
    Value active = condition(reg);
    Ptx read{llvm::formatv("ld.relaxed.{0}.{1}.b{2} $0, [$1];", scope, space, bits.getWidth()),
             {bits},
             {pointer(reg)},
             {b.zero(bits)},
             active};
    auto loop = b.create<scf::WhileOp>(TypeRange(bits), b.ptx(read));
    {
      Emitter::Nested nested(b, &loop.getBefore().emplaceBlock());
      Value assumed = loop.getBefore().addArgument(bits, b.getLoc()), desired = update(assumed);
      // Most attempts on a running maximum change nothing, and only an order makes those matter.
      if (order == MemoryOrder::Relaxed)
        active = b.both(active, b.compare(arith::CmpIPredicate::ne, desired, assumed));
      Value seen = compareAndSwap(reg, assumed, desired, active);
      seen = active ? b.select(active, seen, assumed) : seen;
      b.create<scf::ConditionOp>(b.compare(arith::CmpIPredicate::ne, seen, assumed), seen);
    }
    Emitter::Nested nested(b, &loop.getAfter().emplaceBlock());
    b.create<scf::YieldOp>(loop.getAfter().addArgument(bits, b.getLoc()));
    return loop.getResult(0);
  }

private:
  Value pointer(unsigned reg) const { return destinations[reg].pointer; }

  Lowering &b;
  SmallVector<Destination> destinations;
  Type type;
  IntegerType bits;
  MemoryOrder order = MemoryOrder::Relaxed;
  StringRef scope = "cta", space = "shared";
};

} // namespace

template <typename Op>
static LogicalResult checkAtomic(Op op, Lowering &b) {
  bool hasCopies = !isa<TensorType>(op.getType()) || tile::layoutOf(op.getType()).copyBits();
  if (hasCopies && !llvm::all_of(op->getUsers(), llvm::IsaPred<tile::WindowStoreOp>))
    return refuseUnexpanded(op);
  if constexpr (!kIsOnBuffer<Op>)
    if (op.getScope() == tile::MemoryScope::Cluster)
      return b.target.require(op, 90, "the cluster scope");
  return success();
}

/// The operation and type of the instruction; empty if the target has none.
static std::string atomicOperation(AtomicKind kind, Type type, int capability) {
  std::string width = std::to_string(type.getIntOrFloatBitWidth());
  if (kind == AtomicKind::Exchange)
    return width == "16" ? "" : "exch.b" + width;
  if (isa<FloatType>(type)) {
    if (kind != AtomicKind::Add || (type.isBF16() && capability < 90))
      return "";
    return width == "16" ? "add.noftz." + ptxFloatName(type).str() : "add.f" + width;
  }
  constexpr std::array<StringLiteral, 8> kNames = {"add.u", "min.s", "max.s", "min.u",
                                                   "max.u", "and.b", "or.b",  "xor.b"};
  return kNames[unsigned(kind)].str() + width;
}

/// What an atomic without an instruction stores, from the bits of the old and the given value.
static Value updatedBits(AtomicKind kind, Type type, Value old, Value given, Lowering &b) {
  if (kind == AtomicKind::Exchange)
    return given;
  Type wide = type.isF64() ? type : b.getF32Type();
  Elements pair =
      castFloats(b, plainElements({b.bitcast(old, type), b.bitcast(given, type)}), type, wide);
  Value x = pair[0].value, y = pair[1].value;
  Value result = kind == AtomicKind::Add   ? b.binary<arith::AddFOp>(x, y)
                 : kind == AtomicKind::Min ? b.binary<arith::MinNumFOp>(x, y)
                                           : b.binary<arith::MaxNumFOp>(x, y);
  return b.bitcast(valueOf(b, castFloats(b, Element{result}, wide, type).front(), type),
                   old.getType());
}

static void remarkAtomic(Operation *op, StringRef instruction, size_t width, size_t count,
                         Lowering &b) {
  b.remark(op, "access",
           llvm::json::Object{{"op", isa<tile::SharedAtomicOp, tile::SharedAtomicCasOp>(op)
                                         ? "shared_atomic"
                                         : "atomic"},
                              {"bytes", width * tile::elementBytes(op->getResult(0).getType())},
                              {"instruction", instruction.str()},
                              {"instructions", count}});
}

/// An atomic whose old values nothing needs. In global memory, sums of neighbouring floats share an
/// instruction.
template <typename Op>
static void reduceInMemory(Op op, Atomic &atomic, const std::string &operation, Lowering &b) {
  Type type = getElementTypeOrSelf(op.getType());
  unsigned size = tile::elementBytes(type);
  Basis vector;
  if constexpr (!kIsOnBuffer<Op>)
    if (isa<FloatType>(type) && size < 8)
      vector = b.alignment.vectorRegisters(op.getPointers(), op.getMask(), size,
                                           b.target.capability >= 90 ? 16 : 4);
  auto runs = registerRuns(op.getType(), vector);
  remarkAtomic(op, "red", runs.front().size(), runs.size(), b);
  for (ArrayRef<unsigned> run : runs) {
    if (run.size() == 1) {
      atomic.reduce(operation, run[0], atomic.bitsOf(op.getValue(), run[0]));
      continue;
    }
    auto own =
        llvm::map_to_vector(run, [&](unsigned reg) { return b.elements(op.getValue())[reg]; });
    SmallVector<Value> words = wordsOf(b, own, type);
    auto [verb, element] = StringRef(operation).rsplit('.');
    std::string count = words.size() > 1 ? ".v" + std::to_string(words.size()) : "";
    atomic.reduce(verb + count + "." + element + (size == 2 ? "x2" : ""), run[0], words);
  }
}

template <typename Op>
static LogicalResult lowerAtomic(Op op, Lowering &b) {
  if (failed(checkAtomic(op, b)))
    return failure();
  Type type = getElementTypeOrSelf(op.getType());
  std::string operation = atomicOperation(op.getKind(), type, b.target.capability);
  Atomic atomic(op, b);
  if (op->use_empty() && !operation.empty() && op.getKind() != AtomicKind::Exchange &&
      atomic.canReduce()) {
    reduceInMemory(op, atomic, operation, b);
    return success();
  }
  Elements olds;
  for (unsigned reg = 0; reg < b.elements(op.getValue()).size(); ++reg) {
    Value given = atomic.bitsOf(op.getValue(), reg);
    auto update = [&](Value old) { return updatedBits(op.getKind(), type, old, given, b); };
    olds.push_back(atomic.elementOf(
        operation.empty() ? atomic.retry(reg, update)
                          : atomic.exchange(operation, reg, given, atomic.condition(reg))));
  }
  remarkAtomic(op, operation.empty() ? "a loop of atom.cas" : "atom", 1, olds.size(), b);
  b.define(op, std::move(olds));
  return success();
}

template <typename Op>
static LogicalResult lowerCompareAndSwap(Op op, Lowering &b) {
  if (failed(checkAtomic(op, b)))
    return failure();
  Atomic atomic(op, b);
  Elements olds;
  for (unsigned reg = 0; reg < b.elements(op.getValue()).size(); ++reg) {
    Value expected = atomic.bitsOf(op.getExpected(), reg),
          desired = atomic.bitsOf(op.getValue(), reg);
    olds.push_back(
        atomic.elementOf(atomic.compareAndSwap(reg, expected, desired, atomic.condition(reg))));
  }
  remarkAtomic(op, "atom.cas", 1, olds.size(), b);
  b.define(op, std::move(olds));
  return success();
}

void addAtomicRules(Rules &rules) {
  rules.add(lowerAtomic<tile::AtomicRmwOp>);
  rules.add(lowerAtomic<tile::SharedAtomicOp>);
  rules.add(lowerCompareAndSwap<tile::AtomicCasOp>);
  rules.add(lowerCompareAndSwap<tile::SharedAtomicCasOp>);
}

} // namespace tilewright::lower
