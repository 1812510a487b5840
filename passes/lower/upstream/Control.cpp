// Loops and branches.
#include "passes/analysis/Alignment.h"
#include "passes/lower/Lowering.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tilewright::lower {

/// Lowers `from` into the empty block `to`, whose terminator `end` makes.
static LogicalResult lowerRegion(Lowering &b, Block &from, Block *to, function_ref<void()> end) {
  Emitter::Nested nested(b, to);
  if (failed(b.lowerOps(from)))
    return failure();
  end();
  return success();
}

static Operation *lastWithEffects(Block &block) {
  auto ops = llvm::reverse(block);
  auto last = llvm::find_if(ops, [](Operation &op) { return !isMemoryEffectFree(&op); });
  return last == ops.end() ? nullptr : &*last;
}

/// Whether `from` ends in an op on tiles, which all threads reach, and `to` in a masked access.
static bool endsInMaskedAccess(Block &from, Block &to) {
  Operation *source = lastWithEffects(from);
  auto ptx = dyn_cast_if_present<LLVM::InlineAsmOp>(lastWithEffects(to));
  return source && !source->getNumRegions() &&
         llvm::any_of(source->getOperandTypes(), llvm::IsaPred<TensorType>) && ptx &&
         ptx.getAsmString().starts_with("@");
}

/// ptxas turns the mask of an access that comes just before a jump into a branch, and may then
/// never join the lanes again. A warp barrier in between costs a NOP.
static LogicalResult lowerBranch(Lowering &b, Block &from, Block *to, bool mayJump) {
  return lowerRegion(b, from, to, [&] {
    if (mayJump && endsInMaskedAccess(from, *to))
      b.warpBarrier();
    b.create<scf::YieldOp>(b.carry(from.getTerminator()->getOperands()));
  });
}

static Block *addBlock(Lowering &b, Region &region, TypeRange types) {
  Block *block = &region.emplaceBlock();
  for (Type type : types)
    block->addArgument(type, b.getLoc());
  return block;
}

/// Defines the arguments of `from` as those of `to`, by code at the start of `to`.
static void bindArguments(Lowering &b, Block &from, Block *to) {
  Emitter::Nested nested(b, to);
  b.defineCarried(from.getArguments(), to->getArguments());
}

static LogicalResult lowerIf(scf::IfOp op, Lowering &b) {
  bool hasElse = op.elseBlock() != nullptr;
  auto branch = b.create<scf::IfOp>(b.carriedTypes(op.getResultTypes()),
                                    b.scalar(op.getCondition()), /*addThenBlock=*/true, hasElse);
  if (failed(lowerBranch(b, *op.thenBlock(), branch.thenBlock(), hasElse)) ||
      (hasElse && failed(lowerBranch(b, *op.elseBlock(), branch.elseBlock(), hasElse))))
    return failure();
  b.defineCarried(op.getResults(), branch.getResults());
  return success();
}

/// Gives an iteration that ends in a leader's branch one place where all threads meet again. LLVM
/// would otherwise jump back from each side, and ptxas then takes all that the loop carries to
/// differ between threads, and keeps it out of the uniform registers that wgmma and TMA read.
static void joinThreads(Lowering &b, Block &body) {
  Operation *last = lastWithEffects(body);
  auto findElection = [](LLVM::InlineAsmOp ptx) {
    return ptx.getAsmString().contains("elect.sync") ? WalkResult::interrupt()
                                                     : WalkResult::advance();
  };
  if (isa_and_present<scf::IfOp>(last) && last->walk(findElection).wasInterrupted())
    b.ptx({"// The threads meet."});
}

static LogicalResult lowerWhile(scf::WhileOp op, Lowering &b) {
  SmallVector<Value> initial = b.carry(op.getInits());
  auto loop = b.create<scf::WhileOp>(b.carriedTypes(op.getResultTypes()), initial);
  Block *before = addBlock(b, loop.getBefore(), ValueRange(initial).getTypes());
  Block *after = addBlock(b, loop.getAfter(), loop.getResultTypes());
  bindArguments(b, *op.getBeforeBody(), before);
  bindArguments(b, *op.getAfterBody(), after);
  scf::ConditionOp condition = op.getConditionOp();
  auto decide = [&] {
    b.create<scf::ConditionOp>(b.scalar(condition.getCondition()), b.carry(condition.getArgs()));
  };
  auto repeat = [&] {
    joinThreads(b, *after);
    b.create<scf::YieldOp>(b.carry(op.getYieldOp().getResults()));
  };
  if (failed(lowerRegion(b, *op.getBeforeBody(), before, decide)) ||
      failed(lowerRegion(b, *op.getAfterBody(), after, repeat)))
    return failure();
  b.defineCarried(op.getResults(), loop.getResults());
  return success();
}

namespace {

/// One value that a `for` loop carries. A tile of pointers that all advance by the same amount
/// stays symbolic: only its distinct bases cross the back edge.
class Carried {
public:
  Carried(scf::ForOp loop, unsigned index, Lowering &b) : b(b) {
    Value argument = loop.getRegionIterArgs()[index], next = loop.getYieldedValues()[index];
    auto isUniform = [&](Value offset) {
      return llvm::all_of(b.alignment.of(offset).steps, [](Step step) { return step.isZero(); });
    };
    for (auto add = next.getDefiningOp<tile::AddPtrOp>(); add && isUniform(add.getOffset());
         add = next.getDefiningOp<tile::AddPtrOp>())
      next = add.getBase();
    if (next != argument || !isa<TensorType>(argument.getType()) ||
        !isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(argument)))
      return;
    pattern = b.elements(loop.getInitArgs()[index]);
    for (auto [reg, element] : llvm::enumerate(pattern))
      firstWithBase.insert({element.value, reg});
  }

  SmallVector<Value> pack(Value value) const {
    if (pattern.empty())
      return b.carry(value);
    return llvm::map_to_vector(firstWithBase, [&](const std::pair<Value, size_t> &first) {
      Element element = b.elements(value)[first.second];
      return b.advance(element.value, element.offset - pattern[first.second].offset);
    });
  }

  /// Defines `value` from the front of `carried`, and drops that part.
  void unpack(Value value, ValueRange &carried) const {
    if (pattern.empty()) {
      b.defineCarried(value, carried);
      carried = carried.drop_front(b.carriedTypes(value.getType()).size());
      return;
    }
    Elements elements = pattern;
    for (Element &element : elements)
      element.value = carried[firstWithBase.find(element.value) - firstWithBase.begin()];
    b.define(value, std::move(elements));
    carried = carried.drop_front(firstWithBase.size());
  }

private:
  Lowering &b;
  Elements pattern;
  llvm::MapVector<Value, size_t> firstWithBase;
};

} // namespace

static LogicalResult lowerFor(scf::ForOp op, Lowering &b) {
  if (std::optional<int64_t> step = b.alignment.of(op.getStep()).constant; step && *step <= 0)
    return op.emitOpError() << "has the step " << *step << ", so it would never end; count upwards";
  SmallVector<Carried, 0> carried;
  for (unsigned index = 0; index < op.getNumResults(); ++index)
    carried.emplace_back(op, index, b);
  auto pack = [&](ValueRange values) {
    SmallVector<Value> all;
    for (auto [each, value] : llvm::zip(carried, values))
      llvm::append_range(all, each.pack(value));
    return all;
  };
  auto unpack = [&](ValueRange values, ValueRange from) {
    for (auto [each, value] : llvm::zip(carried, values))
      each.unpack(value, from);
  };

  auto loop = b.create<scf::ForOp>(b.scalar(op.getLowerBound()), b.scalar(op.getUpperBound()),
                                   b.scalar(op.getStep()), pack(op.getInitArgs()),
                                   [](OpBuilder &, Location, Value, ValueRange) {});
  {
    Emitter::Nested nested(b, loop.getBody());
    b.define(op.getInductionVar(), ValueRange(loop.getInductionVar()));
    unpack(op.getRegionIterArgs(), loop.getRegionIterArgs());
    if (failed(b.lowerOps(*op.getBody())))
      return failure();
    joinThreads(b, *loop.getBody());
    b.create<scf::YieldOp>(pack(op.getYieldedValues()));
  }
  unpack(op.getResults(), loop.getResults());
  return success();
}

void addControlRules(Rules &rules) {
  rules.add(lowerIf);
  rules.add(lowerWhile);
  rules.add(lowerFor);
}

} // namespace tilewright::lower
