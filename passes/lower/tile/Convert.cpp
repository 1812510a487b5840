// Emits the plan of a layout conversion.
#include "passes/analysis/Scratch.h"
#include "passes/lower/tile/Transfer.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace tilewright::lower {

/// Replaces register `r` by register `r ^ map(thread)`, with one layer of selects for each
/// dimension of the map's image.
static void selectByThread(Lowering &b, MutableArrayRef<Byte> bytes, ArrayRef<Bits> map) {
  Span span;
  Basis layers = extend(span, map);
  Span inLayers(layers);
  for (auto [layer, distance] : llvm::enumerate(layers)) {
    Basis parity;
    for (Bits column : map)
      parity.push_back(inLayers.project(column) >> layer & 1);
    Value stays = b.isZero(b.threadImage(parity));
    SmallVector<Byte> old(bytes.begin(), bytes.end());
    size_t size = std::min<size_t>(4, bytes.size());
    for (size_t first = 0; first < bytes.size(); first += size) {
      SmallVector<Byte, 4> other;
      for (size_t i = first; i < first + size; ++i)
        other.push_back(old[i ^ distance]);
      Value word =
          b.select(stays, gatherBytes(b, ArrayRef(old).slice(first, size)), gatherBytes(b, other));
      for (unsigned i = 0; i < size; ++i)
        bytes[first + i] = {word, i};
    }
  }
}

static Value moveWord(Lowering &b, const Exchange &plan, Bits step, Value word) {
  Type type = b.getI32Type();
  if (plan.mover == Exchange::Mover::Transpose)
    return b.ptx({"movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", {type}, {word}}).front();
  Bits laneStep = image(plan.laneSteps, step);
  Basis ownLane = unitVectors(kLaneBits);
  ownLane.resize(plan.sourceLane.size());
  bool isButterfly = plan.sourceLane == ownLane;
  if (isButterfly && !laneStep)
    return word;
  Value lane = isButterfly ? b.i32(laneStep)
                           : b.binary<arith::XOrIOp>(b.threadImage(plan.sourceLane), laneStep);
  return b.create<NVVM::ShflOp>(type, b.i32(-1), word, lane, b.i32(kWarpSize - 1),
                                isButterfly ? NVVM::ShflKind::bfly : NVVM::ShflKind::idx,
                                UnitAttr());
}

static void emitExchange(Lowering &b, const Exchange &plan, MutableArrayRef<Byte> source,
                         MutableArrayRef<Byte> result) {
  selectByThread(b, source, plan.before);
  for (Bits step = 0; step < bit(plan.resultSteps.size()); ++step) {
    SmallVector<Byte, 4> moved;
    for (Bits i = 0; i < bit(plan.sourceBytes.size()); ++i)
      moved.push_back(source[image(plan.sourceSteps, step) ^ image(plan.sourceBytes, i)]);
    Value word = plan.mover == Exchange::Mover::None
                     ? Value()
                     : moveWord(b, plan, step, gatherBytes(b, moved));
    for (Bits i = 0; i < moved.size(); ++i)
      result[image(plan.resultSteps, step) ^ image(plan.resultBytes, i)] =
          word ? Byte{word, i} : moved[i];
  }
  selectByThread(b, result, plan.after);
}

static void emitStage(Lowering &b, const SharedRoute &route, SharedRoute::Stage stage, Value start,
                      MutableArrayRef<Byte> bytes) {
  bool isStore = stage.kind == SharedRoute::Stage::Write;
  const SharedAccess &access = isStore ? route.store : route.load;
  Basis withinPiece, ofPiece;
  for (Bits address : access.threadAddress) {
    withinPiece.push_back(address & lowBits(route.pieceBits));
    ofPiece.push_back(address >> route.pieceBits);
  }
  SharedAddresses addresses(b, {start, {}}, AddressMap(), 1, withinPiece);
  unsigned cutBits = route.addressBits - route.pieceBits;
  size_t perRepeat = bit(access.bytes.size() + access.steps.size());
  Span byThread(ofPiece);

  b.when(b.threadLacks(access.idleThreads), [&] {
    for (int64_t piece = stage.firstPiece; piece < stage.endPiece; ++piece)
      for (Bits step = 0; step < bit(access.steps.size()); ++step) {
        Bits address = image(access.stepAddress, step);
        Bits missing = address >> route.pieceBits ^ (piece & lowBits(cutBits));
        if (!byThread.contains(missing))
          continue;
        Value predicate;
        if (byThread.rank())
          predicate = b.compare(arith::CmpIPredicate::eq, b.threadImage(ofPiece), b.i32(missing));
        Value pointer =
            addresses.pointer(address & lowBits(route.pieceBits), route.offsetOf(piece));
        MutableArrayRef<Byte> own = bytes.slice((piece >> cutBits) * perRepeat, perRepeat);
        isStore ? storeStep(b, access, step, pointer, own, predicate)
                : loadStep(b, access, step, pointer, own, predicate);
      }
  });
}

static void emitSharedRoute(Lowering &b, const SharedRoute &route, const Scratch &scratch,
                            Value offset, MutableArrayRef<Byte> source,
                            MutableArrayRef<Byte> result) {
  Value warp = b.binary<arith::ShRUIOp>(b.thread(), kLaneBits);
  Value start = b.binary<arith::AddIOp>(b.binary<arith::MulIOp>(warp, scratch.warpStride), offset);
  for (SharedRoute::Stage stage : route.schedule()) {
    if (stage.kind != SharedRoute::Stage::Barrier)
      emitStage(b, route, stage, start, stage.kind == SharedRoute::Stage::Write ? source : result);
    else
      route.withinWarps ? b.warpBarrier() : b.scopeBarrier();
  }
}

static void describe(tile::ConvertLayoutOp op, Lowering &b, const ConversionPlan &plan,
                     const std::optional<Scratch> &scratch) {
  llvm::json::Object details{{"route", nameOf(plan.route)},
                             {"cost", plan.cycles},
                             {"instructions", plan.cost.transfers + plan.cost.arithmetic},
                             {"from", llvm::formatv("{0}", op.getSource().getType()).str()},
                             {"to", llvm::formatv("{0}", op.getType()).str()}};
  if (const SharedRoute *route = plan.sharedRoute(); route && scratch) {
    auto isBarrier = [](SharedRoute::Stage stage) {
      return stage.kind == SharedRoute::Stage::Barrier;
    };
    details["store"] = route->store.name(/*isStore=*/true);
    details["load"] = route->load.name(/*isStore=*/false);
    details["rounds"] = route->rounds();
    details["barriers"] = route->withinWarps ? 0 : llvm::count_if(route->schedule(), isBarrier);
    details["conflicts"] = route->store.conflicts + route->load.conflicts;
    b.remark(op, "buffer",
             llvm::json::Object{
                 {"offset", scratch->offset}, {"bytes", scratch->bytes}, {"owner", "conversion"}});
  }
  b.remark(op, "conversion", std::move(details));
}

static LogicalResult lowerConvert(tile::ConvertLayoutOp op, Lowering &b) {
  Type type = op.getType();
  ConversionPlan plan = planOf(op);
  std::optional<Scratch> scratch = scratchOf(op, plan);
  if (plan.sharedRoute() && !scratch)
    return op.emitOpError() << "has no scratch memory; run -tile-plan-conversions first";
  describe(op, b, plan, scratch);

  const auto *exchange = std::get_if<Exchange>(&plan.steps);
  if (!plan.leavesThreads() && !reach(exchange->before))
    return relabel(op, b, [](Coordinates at) { return at; });

  RegisterLayout layout = tile::layoutOf(type);
  SmallVector<Byte> source = bytesOf(b, b.elements(op.getSource()), type);
  SmallVector<Byte> result(layout.numRegisters() * tile::elementBytes(type));
  if (scratch)
    emitSharedRoute(b, *plan.sharedRoute(), *scratch, b.ownOffset(op, scratch->offset), source,
                    result);
  for (size_t repeat = 0, repeats = layout.shape.repeats(); exchange && repeat < repeats;
       ++repeat) {
    auto part = [&](MutableArrayRef<Byte> all) {
      return all.slice(repeat * all.size() / repeats, all.size() / repeats);
    };
    emitExchange(b, *exchange, part(source), part(result));
  }
  b.define(op, elementsOf(b, result, type));
  return success();
}

void addConversionRules(Rules &rules) { rules.add(lowerConvert); }

} // namespace tilewright::lower
