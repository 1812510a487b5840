// Reshaping, cutting and joining in registers, and access to single elements of shared buffers.
#include "dialect/layout/compute/Pieces.h"
#include "dialect/tile/ops/Verifiers.h"
#include "passes/lower/tile/Combiner.h"
#include "passes/lower/tile/Global.h"
#include "passes/lower/tile/Indexed.h"

using namespace mlir;

namespace tilewright::lower {

/// Defines the result of `op` by the registers of its operands, numbered through all of them.
static LogicalResult pickRegisters(Operation *op, const Suppliers &suppliers, Lowering &b) {
  if (!suppliers)
    return refuseUnexpanded(op);
  Elements all;
  for (Value operand : op->getOperands())
    all.append(b.elements(operand));
  b.define(op->getResult(0),
           llvm::map_to_vector<1>(*suppliers, [&](unsigned reg) { return all[reg]; }));
  return success();
}

static LogicalResult lowerReshape(tile::ReshapeOp op, Lowering &b) {
  RegisterLayout source = tile::layoutOf(op.getSource().getType());
  return pickRegisters(op, reshapeRegisters(source, tile::layoutOf(op.getType())), b);
}

static LogicalResult lowerExtract(tile::ExtractOp op, Lowering &b) {
  RegisterLayout source = tile::layoutOf(op.getSource().getType());
  return pickRegisters(op, pieceRegisters(source, tile::layoutOf(op.getType()), op.getOffsets()),
                       b);
}

static LogicalResult lowerConcat(tile::ConcatOp op, Lowering &b) {
  auto pieces = llvm::map_to_vector(op.getSources().getTypes(), tile::layoutOf);
  return pickRegisters(op, concatRegisters(pieces, tile::layoutOf(op.getType()), op.getAxis()), b);
}

/// For each register of a scalar or tile of `type`, its i32 coordinates plus `offsets`.
static SmallVector<Elements> placesOf(Type type, ArrayRef<int64_t> offsets, Lowering &b) {
  SmallVector<Elements> places;
  for (auto [dim, offset] : llvm::enumerate(offsets)) {
    Elements along =
        isa<TensorType>(type) ? b.coordinates(tile::layoutOf(type), dim) : Elements{{b.i32(0)}};
    places.resize(along.size());
    for (auto [place, coordinate] : llvm::zip(places, along))
      place.push_back({coordinate.value, -1, coordinate.offset + offset});
  }
  return places;
}

static void loadElements(Value result, Value buffer, ArrayRef<Elements> places, Lowering &b) {
  Type type = result.getType();
  Elements elements;
  for (Value pointer : elementPointers(buffer, places, b))
    elements.append(elementsOfWords(b, loadWords(b, pointer, tile::elementBytes(type)), type, 1));
  b.define(result, std::move(elements));
}

static LogicalResult lowerWindowLoad(tile::WindowLoadOp op, Lowering &b) {
  loadElements(op, op.getBuffer(), placesOf(op.getType(), op.getOffsets(), b), b);
  return success();
}

static LogicalResult lowerWindowStore(tile::WindowStoreOp op, Lowering &b) {
  Type type = op.getValue().getType();
  SmallVector<Value> pointers =
      elementPointers(op.getBuffer(), placesOf(type, op.getOffsets(), b), b);
  b.when(b.holdsFirstCopy(type), [&] {
    for (auto [pointer, element] : llvm::zip(pointers, b.elements(op.getValue())))
      storeWords(b, pointer, wordsOf(b, element, type), tile::elementBytes(type));
  });
  return success();
}

static LogicalResult lowerGather(tile::GatherOp op, Lowering &b) {
  if (!isa<tile::SharedType>(op.getSource().getType()))
    return refuseUnexpanded(op);
  ArrayRef<int64_t> extents = tile::extentsOf(op.getSource().getType());
  SmallVector<Elements> places = placesOf(op.getType(), Coordinates(extents.size(), 0), b);
  for (auto [place, given] : llvm::zip(places, b.values(op.getIndices()))) {
    Value index = given.getType().isInteger(64) ? given : b.resize(given, b.getI32Type(), true);
    index = b.binary<arith::MinSIOp>(b.binary<arith::MaxSIOp>(index, int64_t(0)),
                                     extents[op.getAxis()] - 1);
    place[op.getAxis()] = {b.resize(index, b.getI32Type())};
  }
  loadElements(op, op.getSource(), places, b);
  return success();
}

void addPieceRules(Rules &rules) {
  rules.add(lowerReshape);
  rules.add(lowerExtract);
  rules.add(lowerConcat);
  rules.add(lowerGather);
  rules.add(lowerWindowLoad);
  rules.add(lowerWindowStore);
}

} // namespace tilewright::lower
