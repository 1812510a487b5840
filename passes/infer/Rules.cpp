// The rule of each op. Costs are rough: they need only rank layouts against conversions.
#include "dialect/layout/compute/Parts.h"
#include "dialect/layout/conversion/SharedAccess.h"
#include "passes/analysis/Runs.h"
#include "passes/infer/Rule.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::infer {

Port &Rule::tie(Value result) {
  if (!key)
    key = cast<RankedTensorType>(result.getType());
  Port &port = ports.emplace_back();
  port.value = result;
  return port;
}

Port &Rule::tie(OpOperand &operand) {
  Port &port = tie(operand.get());
  port.use = &operand;
  return port;
}

void Rule::tieAll(Type like) {
  auto matches = [&](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    return type && type.getShape() == cast<RankedTensorType>(like).getShape();
  };
  for (Value result : op->getResults())
    if (matches(result))
      tie(result);
  for (OpOperand &operand : op->getOpOperands())
    if (matches(operand.get()))
      tie(operand);
}

Port &Rule::derive(Value result, LayoutMap fromKey, LayoutMap toKey) {
  return ports.emplace_back(
      Port{result, nullptr, std::move(fromKey), std::move(toKey), /*carriesPins=*/false});
}

Port &Rule::derive(OpOperand &operand, LayoutMap fromKey, LayoutMap toKey) {
  Port &port = derive(operand.get(), std::move(fromKey), std::move(toKey));
  port.use = &operand;
  return port;
}

void Rule::suggest(Anchor kind, Attribute layout) {
  anchor = kind;
  if (!llvm::is_contained(suggestions, layout))
    suggestions.push_back(layout);
}

Attribute parentOfOperand(Attribute layout) {
  auto operand = dyn_cast<tile::DotOperandAttr>(layout);
  return operand ? operand.getParent() : layout;
}

namespace {

/// A conversion through shared memory, apart from its transfers.
constexpr int64_t kSharedRouteCycles = 2 * Cost::kTransferLatency + 4 * Cost::kBarrierLatency;

Attribute sameLayout(Attribute layout) { return layout; }

LayoutMap sliceAlong(int64_t axis) {
  return [=](Attribute parent) { return tile::SliceAttr::get(parent.getContext(), axis, parent); };
}

LayoutMap parentAlong(int64_t axis) {
  return [=](Attribute layout) {
    auto slice = dyn_cast<tile::SliceAttr>(layout);
    return slice && slice.getDim() == axis ? slice.getParent() : Attribute();
  };
}

/// The rank of `bases` within the index bits `digits`.
unsigned digitsAmong(ArrayRef<Bits> bases, Bits digits) {
  Span span;
  for (Bits basis : bases)
    span.insert(basis & digits);
  return span.rank();
}

// Pins and conversions

void describe(tile::PinOp op, Rule &rule) {
  rule.tieAll(op.getType());
  rule.suggest(Anchor::Pin, op.getLayout());
}

void describe(tile::ConvertLayoutOp op, Rule &rule) {
  rule.tie(op.getResult());
  rule.cycles = [](Attribute) { return 0; };
  // What the author wrote stays, so its two sides choose apart. A free one draws them together.
  if (op.getFree())
    rule.tie(op.getSourceMutable()).carriesPins = false;
}

// Shapes

void describe(tile::ExpandDimsOp op, Rule &rule) {
  rule.tie(op.getResult());
  auto axis = int64_t(op.getAxis());
  Port &source = rule.derive(op.getSourceMutable(), sliceAlong(axis), parentAlong(axis));
  source.carriesPins = source.takesAnyName = true;
}

void describe(tile::BroadcastOp op, Rule &rule) {
  rule.tie(op.getResult());
  rule.tie(op.getSourceMutable());
  // What suits the source may leave most threads of the result idle.
  rule.suggest(Anchor::None, defaultLayout(rule.key, rule.warps));
}

void describe(tile::TransposeOp op, Rule &rule) {
  auto transposing = [](RankedTensorType type, const Coordinates &order) {
    return [=](Attribute layout) { return tile::transposeLayout(layout, type.getShape(), order); };
  };
  rule.tie(op.getResult());
  rule.derive(op.getSourceMutable(), transposing(op.getType(), invertOrder(op.getOrder())),
              transposing(op.getSource().getType(), Coordinates(op.getOrder())))
      .takesAnyName = true;
}

void describe(tile::ReshapeOp op, Rule &rule) {
  auto reshaping = [](RankedTensorType from, RankedTensorType to) {
    return [=](Attribute name) {
      RegisterLayout layout = tile::layoutOf(tile::withLayout(from, name));
      layout.shape = Shape(to.getShape());
      return tile::toAttribute(name.getContext(), layout);
    };
  };
  RankedTensorType source = op.getSource().getType(), result = op.getType();
  rule.tie(op.getResult());
  // Any other reshape goes through shared memory, whatever the layouts.
  if (reshapeKeepsDigits(Shape(source.getShape()), Shape(result.getShape())))
    rule.derive(op.getSourceMutable(), reshaping(result, source), reshaping(source, result))
        .takesAnyName = true;
}

/// Cutting the key at the edges of these index bits is free if they only count registers.
void priceCut(Rule &rule, Bits cutDigits) {
  rule.cycles = [=, key = rule.key](Attribute name) -> int64_t {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    if (!(reach(layout.threads()) & cutDigits))
      return 0;
    return kSharedRouteCycles + layout.numRegisters() * layout.numWarps();
  };
}

/// The digits of `dim` from the highest power of two that divides `edges`.
Bits digitsFrom(const Shape &shape, unsigned dim, int64_t edges) {
  return shape.mask(dim) & ~(lowBits(trailingZeros(edges)) << shape.shift(dim));
}

void describe(tile::ExtractOp op, Rule &rule) {
  rule.tie(op.getSourceMutable());
  rule.derive(op.getResult(), sameLayout, sameLayout);
  Shape shape(rule.key.getShape());
  Bits cut = 0;
  for (unsigned dim = 0; dim < shape.rank(); ++dim)
    cut |= digitsFrom(shape, dim, op.getType().getDimSize(dim) | op.getOffsets()[dim]);
  priceCut(rule, cut);
}

void describe(tile::ConcatOp op, Rule &rule) {
  rule.tie(op.getResult());
  Bits cut = 0;
  for (OpOperand &source : op->getOpOperands()) {
    rule.derive(source, sameLayout, sameLayout).takesAnyName = true;
    cut |= digitsFrom(Shape(rule.key.getShape()), op.getAxis(),
                      cast<ShapedType>(source.get().getType()).getDimSize(op.getAxis()));
  }
  priceCut(rule, cut);
}

void describe(tile::GatherOp op, Rule &rule) {
  rule.tie(op.getResult());
  rule.tie(op.getIndicesMutable());
}

// Changes of width

/// The key is the narrow tile. It must have all parts of a wide element in one thread.
void describeParts(Operation *op, Rule &rule) {
  auto source = cast<RankedTensorType>(op->getOperand(0).getType());
  auto result = cast<RankedTensorType>(op->getResult(0).getType());
  bool splits = source.getNumElements() < result.getNumElements();
  RankedTensorType wholes = splits ? source : result, parts = splits ? result : source;
  int64_t count = parts.getNumElements() / wholes.getNumElements();
  auto mapIn = [](Type type, Attribute name) {
    return tile::layoutOf(tile::withLayout(type, name));
  };
  LayoutMap toWholes = [=](Attribute name) {
    return tile::toAttribute(name.getContext(), wholesLayout(mapIn(parts, name), count));
  };
  LayoutMap toParts = [=](Attribute name) {
    return tile::toAttribute(name.getContext(), partsLayout(mapIn(wholes, name), count));
  };
  if (splits) {
    rule.tie(op->getResult(0));
    rule.derive(op->getOpOperand(0), toWholes, toParts).takesAnyName = true;
  } else {
    rule.tie(op->getOpOperand(0)).takesAnyName = true;
    rule.derive(op->getResult(0), toWholes, toParts);
  }
  rule.accepts = [=](Attribute name) { return holdsWholes(mapIn(parts, name), count); };
  rule.suggest(Anchor::None, toParts(defaultLayout(wholes, rule.warps)));
}

// Reductions and scans

/// Each register that is left once a thread has combined its own takes a shuffle for each lane bit
/// along the axis. A scan can only combine those that are neighbours.
void priceCombining(Rule &rule, unsigned axis, bool scans) {
  int64_t sources = rule.op->getNumOperands(), issue = rule.issueCycles(1);
  rule.cycles = [=, key = rule.key](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    Bits along = layout.shape.mask(axis), inThreads = reach(layout.threads()) & along;
    int64_t left = layout.numRegisters();
    if (scans && inThreads)
      left >>= trailingZeros(inThreads) - layout.shape.shift(axis);
    else
      left = (left >> digitsAmong(layout.registers, along)) / layout.shape.odd(axis);
    int64_t steps = digitsAmong(layout.lanes, along), transfers = left * layout.numWarps();
    int64_t cycles =
        layout.numRegisters() * issue + steps * (2 * transfers + Cost::kTransferLatency);
    if (reach(layout.warps) & along)
      cycles += kSharedRouteCycles + 4 * transfers;
    return sources * cycles;
  };
}

void describe(tile::ReduceOp op, Rule &rule) {
  auto axis = int64_t(op.getAxis());
  for (OpOperand &source : op->getOpOperands())
    rule.tie(source);
  for (Value result : op.getResults())
    if (isa<RankedTensorType>(result.getType()))
      rule.derive(result, sliceAlong(axis), parentAlong(axis));
  priceCombining(rule, axis, /*scans=*/false);
}

void describe(tile::ScanOp op, Rule &rule) {
  rule.tieAll(op.getSources().front().getType());
  priceCombining(rule, op.getAxis(), /*scans=*/true);
}

/// The network has layouts of its own, so the source and the results choose apart. Both would
/// rather not cross warps on the way.
void describe(tile::SortOp op, Rule &rule) {
  rule.parts = 2;
  if (rule.part) {
    rule.tie(op.getValues());
    rule.tie(op.getIndices());
  } else {
    rule.tie(op.getSourceMutable());
  }
  rule.cycles = [key = rule.key, axis = op.getAxis()](Attribute name) -> int64_t {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    return layout.numRegisters() * layout.numWarps() +
           (reach(layout.warps) & layout.shape.mask(axis) ? kSharedRouteCycles : 0);
  };
}

// Memory

void describe(tile::LoadOp op, Rule &rule) {
  rule.tieAll(op.getType());
  describeGlobalAccess(rule, {op.getPointers(), op.getMask(), tile::elementBytes(op.getType())});
}

void describe(tile::StoreOp op, Rule &rule) {
  Type type = op.getValue().getType();
  rule.tieAll(type);
  describeGlobalAccess(rule,
                       {op.getPointers(), op.getMask(), tile::elementBytes(type), /*writes=*/true});
}

template <typename Op>
void describeAtomic(Op op, Rule &rule) {
  rule.tieAll(op.getType());
  unsigned bytes = tile::elementBytes(op.getType());
  describeGlobalAccess(
      rule, {op.getPointers(), op.getMask(), bytes, /*writes=*/true, std::max(bytes, 4U)});
}

void describe(tile::AtomicRmwOp op, Rule &rule) { describeAtomic(op, rule); }
void describe(tile::AtomicCasOp op, Rule &rule) { describeAtomic(op, rule); }

void describeSharedAccess(Rule &rule, Type tile, tile::SharedType buffer, bool writes) {
  rule.tieAll(tile);
  unsigned bytes = tile::elementBytes(tile);
  Shape shape(buffer.getShape());
  Coordinates order = rowMajorOrder(shape.rank()), block(shape.rank(), 1);
  if (SmallVector<Coordinates> bases = buffer.getWholeLayout().bases(); !bases.empty())
    std::stable_partition(order.begin(), order.end(), [&](int64_t dim) { return bases[0][dim]; });
  block[order.front()] = 16 / bytes;
  rule.suggest(Anchor::SharedAccess, busyLayout(rule.key, rule.warps, block, order));
  // A conversion would be two more such accesses, so this only decides between equals.
  constexpr int64_t kDiscount = 4;
  rule.cycles = [=, map = inBytes(buffer.getAddresses(), bytes)](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(tile, name));
    Cost cost = planAccess(layout, map, bytes, writes, /*matrices=*/true).cost;
    return (cost * shape.repeats()).cycles(layout.numWarps()) / kDiscount;
  };
}

void describe(tile::SharedLoadOp op, Rule &rule) {
  describeSharedAccess(rule, op.getType(), op.getBuffer().getType(), /*writes=*/false);
}

void describe(tile::SharedStoreOp op, Rule &rule) {
  describeSharedAccess(rule, op.getValue().getType(), op.getBuffer().getType(), /*writes=*/true);
}

/// Suggests the layout in which each thread holds the run, as far as that keeps all threads busy.
void suggestRun(Rule &rule, Anchor anchor, ArrayRef<Bits> run) {
  Shape shape(rule.key.getShape());
  Coordinates order = rowMajorOrder(shape.rank()), block;
  for (unsigned dim = 0; dim < shape.rank(); ++dim)
    block.push_back(bit(llvm::countr_one((reach(run) & shape.mask(dim)) >> shape.shift(dim))));
  std::stable_partition(order.begin(), order.end(), [&](int64_t dim) { return block[dim] > 1; });
  rule.suggest(anchor, busyLayout(rule.key, rule.warps, block, order));
}

template <typename Op>
void describeIndexed(Op op, Type data, Rule &rule) {
  rule.tieAll(data);
  auto runWithin = [op, alignment = rule.alignment](Bits allowed) mutable {
    return bufferRun(*alignment, op.getBuffer().getType(), op.getPositions(), op.getMask(),
                     allowed);
  };
  if (Basis widest = runWithin(~Bits(0)); !widest.empty())
    suggestRun(rule, Anchor::SharedAccess, widest);
  // Banks cannot be known, so each instruction is taken to make two passes.
  rule.cycles = [=](Attribute name) mutable {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(data, name));
    return 2 * (layout.numRegisters() >> runWithin(registerDigits(layout)).size()) *
           layout.numWarps();
  };
}

void describe(tile::SharedGatherOp op, Rule &rule) { describeIndexed(op, op.getType(), rule); }

void describe(tile::SharedScatterOp op, Rule &rule) {
  describeIndexed(op, op.getValue().getType(), rule);
}

/// The counts come from a buffer, so their layout has nothing to do with that of the values.
void describe(tile::HistogramOp op, Rule &rule) {
  rule.parts = 2;
  if (rule.part == 0)
    for (OpOperand &operand : op->getOpOperands())
      rule.tie(operand);
  else
    rule.tie(op.getResult());
}

// Random numbers

template <typename Op>
void describeRandom(Op op, Rule &rule) {
  constexpr int64_t kBlockInstructions = 48;
  rule.tieAll(op.getType());
  auto runWithin = [seeds = op.getSeeds(), positions = op.getPositions(),
                    alignment = rule.alignment](Bits allowed) {
    return RandomRun(*alignment, seeds, positions, allowed);
  };
  suggestRun(rule, Anchor::None, ArrayRef(runWithin(~Bits(0)).bits).take_front(2));
  rule.cycles = [=, key = rule.key, issue = rule.issueCycles(kBlockInstructions)](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    RandomRun run = runWithin(registerDigits(layout));
    return (layout.numRegisters() >> run.bits.size()) * run.blocks() * issue;
  };
}

void describe(tile::RandomBitsOp op, Rule &rule) { describeRandom(op, rule); }
void describe(tile::RandomNormalOp op, Rule &rule) { describeRandom(op, rule); }

// Products

/// An `mma.sync` accumulator. `splitsRows` chooses, given the rows and columns of a warp so far,
/// along which the next bit of the warp's number counts, where both are possible.
Attribute accumulatorLayout(const Rule &rule, function_ref<bool(int64_t, int64_t)> splitsRows) {
  Shape shape(rule.key.getShape());
  unsigned m = shape.rank() - 2, n = shape.rank() - 1;
  Coordinates warps(shape.rank(), 1), instruction(shape.rank(), 1);
  instruction[m] = 16;
  instruction[n] = 8;
  auto splits = [&](unsigned dim) { return bit(shape.bits(dim)) / warps[dim] > instruction[dim]; };
  for (unsigned count = 1; count < rule.warps; count *= 2) {
    bool rows = splitsRows(shape.extents()[m] / warps[m], shape.extents()[n] / warps[n]);
    unsigned dim = splits(n) && !(rows && splits(m)) ? n : m;
    warps[m && splits(0) ? 0 : dim] *= 2;
  }
  return tile::MmaAttr::get(rule.op->getContext(), 2, warps, instruction);
}

/// How many rows plus columns of the key a thread has elements of.
int64_t rowsAndColumns(const RegisterLayout &layout) {
  int64_t count = 0;
  for (unsigned dim : {layout.shape.rank() - 2, layout.shape.rank() - 1})
    count += layout.shape.odd(dim) << digitsAmong(layout.registers, layout.shape.mask(dim));
  return count;
}

/// `tile-expand` brings the operands through shared memory, from any layouts.
void describeMultiplyAdds(tile::DotOp op, Rule &rule) {
  Shape shape(rule.key.getShape());
  Coordinates block(shape.rank(), 1);
  block[shape.rank() - 2] = block[shape.rank() - 1] = 4;
  rule.suggest(Anchor::Product,
               busyLayout(rule.key, rule.warps, block, rowMajorOrder(shape.rank())));
  int64_t k = op.getA().getType().getShape().back(), issue = rule.issueCycles(1);
  rule.cycles = [=, key = rule.key](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    return k * (layout.numRegisters() * issue + rowsAndColumns(layout) * layout.numWarps() / 2);
  };
}

void describe(tile::DotOp op, Rule &rule) {
  rule.tie(op.getResult());
  rule.tie(op.getCMutable());
  if (!op.usesTensorCores())
    return describeMultiplyAdds(op, rule);

  // Square shares need the fewest operands. Whole rows suit a softmax and a second product.
  rule.suggest(Anchor::Product, accumulatorLayout(rule, std::greater_equal<>()));
  rule.suggest(Anchor::Product, accumulatorLayout(rule, [](int64_t, int64_t) { return true; }));
  rule.accepts = [](Attribute layout) {
    auto mma = dyn_cast<tile::MmaAttr>(layout);
    return mma && mma.getVersion() == 2;
  };
  int64_t bytes = tile::elementBytes(op.getA().getType());
  for (int64_t index : {0, 1}) {
    auto fromKey = [=](Attribute mma) {
      return tile::DotOperandAttr::get(mma.getContext(), index, mma, 4 / bytes);
    };
    rule.derive(op->getOpOperand(index), fromKey, parentOfOperand).takesAnyName = true;
  }
  // An instruction covers 4 registers of the result and 32 bytes of K, in about 4 cycles of the SM.
  int64_t steps = llvm::divideCeil(op.getA().getType().getShape().back() * bytes, 32);
  rule.cycles = [=, key = rule.key](Attribute name) {
    RegisterLayout layout = tile::layoutOf(tile::withLayout(key, name));
    return steps * (layout.numRegisters() + rowsAndColumns(layout) / 2) * layout.numWarps();
  };
}

void describeAnyOp(Operation *op, Rule &rule) {
  SmallVector<Type> types(op->getResultTypes());
  llvm::append_range(types, op->getOperandTypes());
  for (Type type : types)
    if (isa<RankedTensorType>(type))
      return rule.tieAll(type);
}

} // namespace

void describeOp(Rule &rule) {
  if (describeHopperOp(rule))
    return;
  llvm::TypeSwitch<Operation *>(rule.op)
      .Case<tile::PinOp, tile::ConvertLayoutOp, tile::ExpandDimsOp, tile::BroadcastOp,
            tile::TransposeOp, tile::ReshapeOp, tile::ExtractOp, tile::ConcatOp, tile::GatherOp,
            tile::ReduceOp, tile::ScanOp, tile::SortOp, tile::LoadOp, tile::StoreOp,
            tile::AtomicRmwOp, tile::AtomicCasOp, tile::SharedLoadOp, tile::SharedStoreOp,
            tile::SharedGatherOp, tile::SharedScatterOp, tile::HistogramOp, tile::RandomBitsOp,
            tile::RandomNormalOp, tile::DotOp>([&](auto op) { describe(op, rule); })
      .Case<tile::BitcastOp, tile::UnpackOp>([&](Operation *op) { describeParts(op, rule); })
      .Default([&](Operation *op) { describeAnyOp(op, rule); });
}

} // namespace tilewright::infer
