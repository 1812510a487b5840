// The rules for the descriptors of TTIR. An access through one becomes pointers and a mask, with a
// promise from which the scheduler can make a descriptor of its own.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

TupleType viewType(TensorDescType type) {
  Builder b(type.getContext());
  SmallVector<Type> parts{LLVM::LLVMPointerType::get(b.getContext()), b.getI1Type()};
  parts.append(type.getBlock().getRank(), b.getI32Type());
  parts.append(type.getBlock().getRank(), b.getI64Type());
  return b.getTupleType(parts);
}

Value packView(ImplicitLocOpBuilder &b, ValueRange parts) {
  return b.create<UnrealizedConversionCastOp>(b.getTupleType(parts.getTypes()), parts).getResult(0);
}

namespace {

/// The parts of a view; any other value is its own one part.
SmallVector<Value> partsOf(ImplicitLocOpBuilder &b, Value value) {
  auto view = dyn_cast<TupleType>(value.getType());
  if (!view)
    return {value};
  return b.create<UnrealizedConversionCastOp>(view.getTypes(), value).getResults();
}

/// Replaces an op that carries views by one that carries their parts.
void carryParts(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  SmallVector<Value> results;
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    SmallVector<Value> first = partsOf(b, select.getTrueValue());
    for (auto [one, other] : llvm::zip(first, partsOf(b, select.getFalseValue())))
      results.push_back(b.create<arith::SelectOp>(select.getCondition(), one, other));
  } else {
    OperationState state(op->getLoc(), op->getName());
    for (Value operand : op->getOperands())
      state.addOperands(partsOf(b, operand));
    b.getTupleType(op->getResultTypes()).getFlattenedTypes(state.types);
    for (Region &region : op->getRegions())
      state.addRegion()->takeBody(region);
    results = b.create(state)->getResults();
  }
  ArrayRef<Value> rest = results;
  for (Value result : op->getResults()) {
    auto view = dyn_cast<TupleType>(result.getType());
    result.replaceAllUsesWith(view ? packView(b, rest.take_front(view.size())) : rest.front());
    rest = rest.drop_front(view ? view.size() : 1);
  }
  op->erase();
}

/// One access through a view.
class ViewAccess {
public:
  /// `rows`, if it is not null, is a tile that takes the place of the first coordinate.
  ViewAccess(Importer &b, TypedValue<TensorDescType> descriptor, ValueRange coordinates,
             Value rows = {})
      : b(b), at(b.get(coordinates)), rows(rows) {
    if (rows)
      at.insert(at.begin(), b.constant(0));
    RankedTensorType block = descriptor.getType().getBlock();
    element = block.getElementType();
    if (element.isInteger())
      element = b.getIntegerType(element.getIntOrFloatBitWidth());
    unit = kUnitBytes / tile::elementBytes(element);
    size_t rank = block.getRank();
    SmallVector<Value> parts = partsOf(b, b.get(descriptor));
    base = multipleOf(parts[0], kUnitBytes);
    hasNan = parts[1];
    shape.assign(parts.begin() + 2, parts.begin() + 2 + rank);
    for (Value stride : ArrayRef(parts).take_back(rank).drop_back())
      strides.push_back(multipleOf(stride, unit));
    strides.push_back(b.constant(1, 64));
    at.back() = multipleOf(at.back(), unit);

    // The tile lacks the block's extents of 1, as long as it stays a matrix.
    Coordinates extents(block.getShape());
    if (rows)
      extents.front() = cast<ShapedType>(rows.getType()).getNumElements();
    for (size_t dim = 0; dim < rank; ++dim)
      (extents[dim] == 1 && dim + 1 < rank && dropped.size() + 2 < rank ? dropped : kept)
          .push_back(int64_t(dim));
    type = RankedTensorType::get(
        llvm::map_to_vector(kept, [&](int64_t dim) { return extents[dim]; }), element);
  }

  RankedTensorType type;

  Value padding() {
    if (!isa<FloatType>(element))
      return {};
    APFloat nan = APFloat::getQNaN(cast<FloatType>(element).getFloatSemantics());
    Value fill = b.create<arith::SelectOp>(
        hasNan, b.create<arith::ConstantOp>(b.getFloatAttr(element, nan)), b.filled(element, 0));
    return b.create<tile::SplatOp>(type, fill);
  }

  /// Calls `access` with the pointers and the mask, and gives its results.
  ValueRange emit(TypeRange results, bool writes,
                  function_ref<Operation *(Value pointers, Value mask)> access) {
    if (b.hasProducts && kept.size() == 2 && !rows) {
      Value mask = inside(shape.back());
      return access(promised(mask, writes), mask)->getResults();
    }
    // A mask allows wide accesses only if it cannot end within one.
    Value rest = b.create<arith::AndIOp>(shape.back(), b.constant(unit - 1));
    auto branch = b.create<scf::IfOp>(
        results, b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, rest, b.constant(0)),
        /*addThenBlock=*/true, /*addElseBlock=*/true);
    OpBuilder::InsertionGuard guard(b);
    for (bool isWide : {true, false}) {
      b.setInsertionPointToStart(isWide ? branch.thenBlock() : branch.elseBlock());
      Value mask = inside(isWide ? multipleOf(shape.back(), unit) : shape.back());
      Operation *made = access(pointers(), mask);
      b.create<scf::YieldOp>(made->getResults().take_front(results.size()));
    }
    return branch.getResults();
  }

private:
  /// A descriptor's address and strides, and the start of a block in its row, are multiples of
  /// this.
  static constexpr int64_t kUnitBytes = 16;

  Value multipleOf(Value scalar, int64_t divisor) {
    return b.create<tile::AssumeOp>(scalar, b.getDenseI64ArrayAttr(divisor), nullptr, nullptr,
                                    nullptr);
  }

  Value splatLike(Value like, Value scalar) {
    return isa<TensorType>(like.getType())
               ? b.create<tile::SplatOp>(tile::withElement(like.getType(), scalar.getType()),
                                         scalar)
               : scalar;
  }

  Value widened(Value integers, unsigned bits) {
    Type wide = tile::withElement(integers.getType(), b.getIntegerType(bits));
    return wide == integers.getType() ? integers : b.create<arith::ExtSIOp>(wide, integers);
  }

  /// The offsets from `at` along the tile's dimension `index`.
  Value stepsAlong(unsigned index) {
    if (rows && index == 0)
      return b.create<tile::ExpandDimsOp>(
          RankedTensorType::get({type.getDimSize(0), 1}, b.getI32Type()), widened(rows, 32), 1);
    return b.positionsAlong(type, index);
  }

  Value pointers() {
    auto scaled = [&](Value steps, Value stride) -> Value {
      return b.createOrFold<arith::MulIOp>(widened(steps, 64), splatLike(steps, stride));
    };
    Value corner = base;
    for (auto [position, stride] : llvm::zip(at, strides))
      corner =
          b.create<tile::AddPtrOp>(corner.getType(), corner, scaled(position, stride), element);
    Value all;
    for (auto [index, dim] : llvm::enumerate(kept)) {
      Value steps = stepsAlong(index);
      if (index + 1 < kept.size())
        steps = scaled(steps, strides[dim]);
      if (all) {
        all = b.spread(all, type);
        steps = b.spread(steps, type);
      } else {
        all = splatLike(steps, corner);
      }
      all = b.create<tile::AddPtrOp>(all.getType(), all, steps, element);
    }
    return all;
  }

  Value inside(Value lastExtent) {
    auto within = [&](Value positions, Value extent) -> Value {
      Value isAfterStart = b.create<arith::CmpIOp>(arith::CmpIPredicate::sge, positions,
                                                   b.filled(positions.getType(), 0));
      return b.create<arith::AndIOp>(isAfterStart,
                                     b.create<arith::CmpIOp>(arith::CmpIPredicate::slt, positions,
                                                             splatLike(positions, extent)));
    };
    Value all = b.constant(1, 1);
    for (int64_t dim : dropped)
      all = b.createOrFold<arith::AndIOp>(within(at[dim], shape[dim]), all);
    all = b.createOrFold<tile::SplatOp>(tile::maskLike(type), all);
    for (auto [index, dim] : llvm::enumerate(kept)) {
      Value steps = stepsAlong(index);
      Value own = within(b.create<arith::AddIOp>(steps, splatLike(steps, at[dim])),
                         index + 1 < kept.size() ? shape[dim] : lastExtent);
      all = b.createOrFold<arith::AndIOp>(b.spread(own, type), all);
    }
    return all;
  }

  /// TMA stores only whole units. A launch checks that the rows end at one, before it lets TMA try.
  Value promised(Value mask, bool writes) {
    auto inOrder = [&](ArrayRef<Value> values) {
      return llvm::map_to_vector(llvm::concat<int64_t>(dropped, kept),
                                 [&](int64_t dim) { return values[dim]; });
    };
    SmallVector<Value> extents = inOrder(shape);
    if (writes)
      extents.back() = multipleOf(extents.back(), unit);
    Value all = pointers();
    return b.create<tile::InArrayOp>(all.getType(), all, mask, base, extents, inOrder(strides),
                                     inOrder(at));
  }

  Importer &b;
  Type element;
  /// The elements in a unit.
  int64_t unit;
  Value base, hasNan;
  SmallVector<Value> at, shape, strides;
  Value rows;
  /// The dimensions that the tile lacks, and those that it has.
  Coordinates dropped, kept;
};

/// Checks an access to `blocks` blocks, which make up `tile`.
LogicalResult checkViewAccess(Importer &b, Operation *op, size_t coordinates, Value tile,
                              int64_t blocks = 1) {
  Value descriptor = op->getOperand(0);
  RankedTensorType block = cast<TensorDescType>(descriptor.getType()).getBlock();
  auto moved = cast<RankedTensorType>(tile.getType());
  if (!isa<TupleType>(b.get(descriptor).getType()) || tile::hasLayout(moved))
    return op->emitOpError() << "is imported only with no layouts; give Tilewright the kernel's "
                                "TTIR, or its finished TTGIR";
  if (coordinates != size_t(block.getRank()) || (blocks > 1 && block.getDimSize(0) != 1) ||
      moved.getNumElements() != blocks * block.getNumElements())
    return op->emitOpError() << "moves " << moved << " at " << coordinates
                             << " coordinates, but its descriptor has blocks of " << block
                             << "; make them agree";
  return success();
}

LogicalResult loadThrough(Importer &b, Operation *op, ViewAccess access) {
  Value other = access.padding();
  ValueRange loaded = access.emit(access.type, /*writes=*/false, [&](Value pointers, Value mask) {
    return b.create<tile::LoadOp>(access.type, pointers, mask, other, importCache(op),
                                  importEviction(op), nullptr);
  });
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  return b.replace(op, b.reshaped(loaded.front(), type.getShape()));
}

LogicalResult storeThrough(Importer &b, Value tile, ViewAccess access) {
  Value value = b.reshaped(b.get(tile), access.type.getShape());
  access.emit({}, /*writes=*/true, [&](Value pointers, Value mask) {
    return b.create<tile::StoreOp>(pointers, value, mask, nullptr, nullptr);
  });
  return success();
}

LogicalResult translate(Importer &b, MakeDescriptorOp op) {
  if (!isa<TupleType>(b.typeOf(op)))
    return op.emitOpError() << "is imported only with no layout; give Tilewright the kernel's "
                               "TTIR, or its finished TTGIR";
  SmallVector<Value> parts = b.get(op->getOperands());
  parts.insert(parts.begin() + 1, b.constant(op.getPadding() == Padding::Nan, 1));
  return b.replace(op, packView(b, parts));
}

LogicalResult translate(Importer &b, DescriptorLoadOp op) {
  if (failed(checkViewAccess(b, op, op.getCoordinates().size(), op)))
    return failure();
  return loadThrough(b, op, {b, op.getDescriptor(), op.getCoordinates()});
}

LogicalResult translate(Importer &b, DescriptorStoreOp op) {
  if (failed(checkViewAccess(b, op, op.getCoordinates().size(), op.getValue())))
    return failure();
  return storeThrough(b, op.getValue(), {b, op.getDescriptor(), op.getCoordinates()});
}

LogicalResult translate(Importer &b, DescriptorReduceOp op) {
  using Kind = tile::AtomicKind;
  if (failed(checkViewAccess(b, op, op.getCoordinates().size(), op.getValue())))
    return failure();
  bool isUnsigned = op.getDescriptor().getType().getBlock().getElementType().isUnsignedInteger();
  std::optional<Kind> kind = tile::symbolizeAtomicKind(stringifyReduction(op.getKind()));
  if (!kind)
    return op.emitOpError() << "counts up or down, which only TMA can; give Tilewright the "
                               "kernel's TTGIR";
  if (isUnsigned && (kind == Kind::Min || kind == Kind::Max))
    kind = kind == Kind::Min ? Kind::UMin : Kind::UMax;
  ViewAccess access(b, op.getDescriptor(), op.getCoordinates());
  Value value = b.reshaped(b.get(op.getValue()), access.type.getShape());
  access.emit({}, /*writes=*/false, [&](Value pointers, Value mask) {
    return b.create<tile::AtomicRmwOp>(value.getType(), *kind, pointers, value, mask,
                                       tile::MemoryOrder::Relaxed, tile::MemoryScope::Gpu);
  });
  return success();
}

template <typename Op>
std::optional<ViewAccess> accessToRows(Importer &b, Op op, Value tile) {
  if (failed(checkViewAccess(b, op, 2, tile, op.getRows().getType().getNumElements())))
    return std::nullopt;
  return ViewAccess(b, op.getDescriptor(), op.getColumn(), b.get(op.getRows()));
}

LogicalResult translate(Importer &b, DescriptorGatherOp op) {
  std::optional<ViewAccess> access = accessToRows(b, op, op.getResult());
  return access ? loadThrough(b, op, *access) : failure();
}

LogicalResult translate(Importer &b, DescriptorScatterOp op) {
  std::optional<ViewAccess> access = accessToRows(b, op, op.getValue());
  return access ? storeThrough(b, op.getValue(), *access) : failure();
}

} // namespace

void flattenViews(tile::KernelOp kernel) {
  kernel.walk([](Block *block) {
    for (unsigned index = block->getNumArguments(); index--;) {
      BlockArgument whole = block->getArgument(index);
      auto view = dyn_cast<TupleType>(whole.getType());
      if (!view)
        continue;
      SmallVector<Value> parts;
      for (Type type : view.getTypes())
        parts.push_back(block->insertArgument(index + 1 + parts.size(), type, whole.getLoc()));
      auto b = ImplicitLocOpBuilder::atBlockBegin(whole.getLoc(), block);
      whole.replaceAllUsesWith(packView(b, parts));
      block->eraseArgument(index);
    }
  });
  kernel.walk([](Operation *op) {
    auto isView = llvm::IsaPred<TupleType>;
    if ((isa_and_present<scf::SCFDialect>(op->getDialect()) || isa<arith::SelectOp>(op)) &&
        (llvm::any_of(op->getOperandTypes(), isView) || llvm::any_of(op->getResultTypes(), isView)))
      carryParts(op);
  });
  SmallVector<UnrealizedConversionCastOp> packs;
  kernel.walk([&](UnrealizedConversionCastOp cast) {
    if (isa<TupleType>(cast.getResult(0).getType())) {
      packs.push_back(cast);
    } else if (auto pack = cast.getOperand(0).getDefiningOp<UnrealizedConversionCastOp>()) {
      cast.replaceAllUsesWith(pack.getInputs());
      cast.erase();
    }
  });
  for (UnrealizedConversionCastOp pack : packs)
    if (pack.use_empty())
      pack.erase();
}

Outcome importViewOp(Importer &importer, Operation *op) {
  return llvm::TypeSwitch<Operation *, Outcome>(op)
      .Case<MakeDescriptorOp, DescriptorLoadOp, DescriptorStoreOp, DescriptorReduceOp,
            DescriptorGatherOp, DescriptorScatterOp>(
          [&](auto typed) { return translate(importer, typed); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace tilewright::triton
