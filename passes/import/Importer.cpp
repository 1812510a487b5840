// Types, control flow, calls, hints and upstream ops.
#include "passes/import/Importer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::triton {

/// Inlining and structuring copy code. These bounds keep that from exhausting memory or stack.
constexpr int64_t kMaxImportedOps = 1 << 20;
constexpr size_t kMaxNesting = 256;

Importer::Importer(ModuleOp module, const Settings &settings)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()), settings(settings),
      module(module) {
  module.walk([&](Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](MemDescIndexOp index) { arrays.insert(index.getSource().getType()); })
        .Case<DotOp, DotScaledOp>([&](auto) { hasProducts = true; })
        .Case([&](DescriptorAtOp at) {
          TensormapCreateOp writer = writerOf(at);
          madeWithNan.try_emplace(at.getType(), true).first->second &=
              writer && writer.getFillMode();
        })
        .Case<TmaLoadOp, TmaStoreOp, TmaReduceOp>([&](auto copy) {
          descriptorBuffers.try_emplace(copy.getDescriptor().getType(), copy.getBuffer().getType());
        });
  });
}

static std::optional<size_t> rankOf(Attribute layout) {
  if (auto swizzled = dyn_cast<tile::SwizzledAttr>(layout))
    return swizzled.getOrder().size();
  if (auto linear = dyn_cast<tile::SharedLinearAttr>(layout); linear && !linear.getOffset().empty())
    return linear.getOffset().front().size();
  return std::nullopt;
}

Type Importer::importBuffer(MemDescType type, Location loc) {
  Type element = importType(type.getElementType(), loc);
  if (!element)
    return {};
  Attribute layout = type.getLayout();
  if (auto marked = dyn_cast<DictionaryAttr>(layout); marked && marked.contains(kPadded))
    layout = marked.get(kPadded);
  Coordinates shape(type.getShape());
  int64_t slots = 0;
  if (!shape.empty() && (arrays.contains(type) || rankOf(layout) == shape.size() - 1)) {
    slots = shape.front();
    if (!slots)
      return mlir::emitError(loc) << type << " holds no buffer; give it at least 1", Type();
    if (shape.size() == 1) // A slot of a plain list holds one element.
      shape.front() = 1;
    else
      shape.erase(shape.begin());
  }
  ArrayRef<int64_t> whole = slots ? ArrayRef(shape) : type.getAllocShape().take_back(shape.size());
  auto emitProblem = [&] { return mlir::emitError(loc); };
  // Triton swizzles elements as if they had the layout's width, whatever their own.
  if (auto mma = dyn_cast<tile::MmaSharedAttr>(layout);
      mma && mma.getElementBitWidth() != 8 * int64_t(tile::elementBytes(element))) {
    Expected<SharedLayout> places = tile::resolveSharedLayout(mma, whole);
    if (!places)
      return (void)tile::report(places.takeError(), emitProblem), Type();
    layout = tile::toAttribute(getContext(), *places);
  }
  return tile::SharedType::getChecked(tile::ErrorEmitter(emitProblem), getContext(),
                                      ArrayRef(shape), element, layout, slots, whole);
}

Type Importer::importType(Type type, Location loc) {
  if (Type known = types.lookup(type))
    return known;
  auto checked = [&](Type result, Error error) {
    return failed(tile::report(std::move(error), [&] { return mlir::emitError(loc); })) ? Type()
                                                                                        : result;
  };
  Type result;
  if (auto pointer = dyn_cast<PointerType>(type)) {
    if (importType(pointer.getPointee(), loc))
      result = LLVM::LLVMPointerType::get(getContext());
  } else if (auto buffer = dyn_cast<MemDescType>(type)) {
    result = importBuffer(buffer, loc);
  } else if (auto tensor = dyn_cast<RankedTensorType>(type)) {
    if (isa_and_present<tile::SharedLayoutAttr>(tensor.getEncoding())) // A buffer of 2022.
      result = importBuffer(MemDescType::get(getContext(), tensor.getShape(),
                                             tensor.getElementType(), tensor.getEncoding(),
                                             /*isMutable=*/false, tensor.getShape()),
                            loc);
    else if (Type element = importType(tensor.getElementType(), loc))
      result = checked(tile::withElement(type, element),
                       tile::checkTileType(tile::withElement(type, element)));
  } else if (auto descriptor = dyn_cast<TensorDescType>(type)) {
    result = importDescriptor(descriptor, loc);
  } else if (isa<TokenType>(type)) {
    result = getI32Type(); // A wait counts groups, so tokens carry nothing.
  } else if (type.isIndex()) {
    result = type;
  } else {
    result = checked(type, tile::checkElementType(type));
  }
  return types[type] = result;
}

SmallVector<Type> Importer::typesOf(ValueRange range) {
  return llvm::map_to_vector(range, [&](Value value) { return typeOf(value); });
}

SmallVector<Value> Importer::get(ValueRange range) const {
  return llvm::map_to_vector(range, [&](Value value) { return get(value); });
}

LogicalResult Importer::replace(Operation *op, ValueRange results) {
  for (auto [from, to] : llvm::zip_equal(op->getResults(), results)) {
    if (to.getType() != typeOf(from))
      return op->emitOpError() << "gives " << to.getType() << ", not " << typeOf(from)
                               << "; correct the type of its result";
    values.map(from, to);
  }
  return success();
}

Value Importer::inLayout(Value tile, Attribute layout) {
  if (!layout || !tile::hasLayout(tile.getType()))
    return tile;
  RankedTensorType type = tile::withLayout(tile.getType(), layout);
  if (type == tile.getType() || !tile::isTileType(type))
    return tile;
  return create<tile::ConvertLayoutOp>(type, tile);
}

Value Importer::constant(int64_t value, unsigned bits) {
  return create<arith::ConstantIntOp>(value, bits);
}

Value Importer::filled(Type type, int64_t value) {
  Type element = getElementTypeOrSelf(type);
  TypedAttr number = isa<FloatType>(element) ? TypedAttr(getFloatAttr(element, double(value)))
                                             : getIntegerAttr(element, value);
  if (auto shaped = dyn_cast<ShapedType>(type))
    number = DenseElementsAttr::get(shaped, Attribute(number));
  return create<arith::ConstantOp>(number);
}

Value Importer::reshaped(Value tile, ArrayRef<int64_t> shape) {
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(tile));
  // The scheduler must see that a load with extents of 1, reshaped, is the matrix that it loads.
  for (Value source = tile; source;) {
    if (source.getType() == type)
      return source;
    Operation *op = source.getDefiningOp();
    source = isa_and_present<tile::ReshapeOp, tile::ExpandDimsOp>(op) ? op->getOperand(0) : Value();
  }
  return create<tile::ReshapeOp>(type, tile);
}

Value Importer::positionsAlong(RankedTensorType like, unsigned dim) {
  Coordinates shape(like.getRank(), 1);
  shape[dim] = like.getDimSize(dim);
  // From the result down to the range, each step drops one of the other dimensions.
  SmallVector<std::pair<RankedTensorType, int64_t>> steps;
  Attribute layout = like.getEncoding();
  for (int64_t axis = like.getRank(); axis--;) {
    if (axis == dim)
      continue;
    steps.emplace_back(RankedTensorType::get(shape, getI32Type(), layout), axis);
    shape.erase(shape.begin() + axis);
    layout = layout ? tile::SliceAttr::get(getContext(), axis, layout) : layout;
  }
  Value positions = create<tile::RangeOp>(RankedTensorType::get(shape, getI32Type(), layout), 0);
  for (auto [type, axis] : llvm::reverse(steps))
    positions = create<tile::ExpandDimsOp>(type, positions, axis);
  return positions;
}

Value Importer::spread(Value tile, RankedTensorType like) {
  return createOrFold<tile::BroadcastOp>(tile::withElement(like, getElementTypeOrSelf(tile)), tile);
}

LogicalResult Importer::importRegion(Region &from, Region &to) {
  if (from.empty())
    return success();
  if (!from.hasOneBlock())
    return from.getParentOp()->emitOpError()
           << "has branches between blocks inside it; write them as scf.if";
  InsertionGuard guard(*this);
  Block *block = createBlock(&to);
  for (BlockArgument argument : from.getArguments()) {
    Type type = typeOf(argument);
    if (!type)
      return failure();
    values.map(argument, block->addArgument(type, argument.getLoc()));
  }
  Location loc = getLoc();
  for (Operation &op : from.front())
    if (failed(importOp(&op)))
      return failure();
  setLoc(loc);
  return success();
}

FailureOr<SmallVector<Value>> Importer::inlineFunction(Operation *function, ValueRange arguments) {
  auto type = cast<FunctionType>(function->getAttrOfType<TypeAttr>("function_type").getValue());
  return inlineRegion(function->getRegion(0), arguments, type.getResults());
}

/// Imports the code from `block` up to `end`, and gives the arguments of `end`. If that is null,
/// goes on until the function returns.
FailureOr<SmallVector<Value>> Importer::importPath(Block *block, ValueRange arguments, Block *end,
                                                   TypeRange returned) {
  size_t depth = active.size();
  auto leave = llvm::make_scope_exit([&] { active.resize(depth); });
  SmallVector<Value> passed(arguments);
  while (block != end) {
    if (llvm::is_contained(active, block))
      return emitError() << "this leads back to itself; write loops as scf.for or scf.while, and "
                            "use no recursion";
    if (active.size() >= kMaxNesting)
      return emitError() << "calls and branches nest more than " << kMaxNesting
                         << " deep here; simplify the kernel";
    active.push_back(block);
    values.map(block->getArguments(), passed);
    if (block->empty())
      return emitError() << "the function has an empty block; end it with tt.return";
    for (Operation &op : llvm::drop_end(*block))
      if (failed(importOp(&op)))
        return failure();

    Operation *last = &block->back();
    setLoc(last->getLoc());
    if (isa<ReturnOp, MapReturnOp, WarpYieldOp, WarpReturnOp>(last) ||
        last->getName().getStringRef() == "func.return") {
      if (last->getOperandTypes() != returned)
        return last->emitOpError() << "returns other types than its function's; make them agree";
      return get(last->getOperands());
    }
    if (auto jump = dyn_cast<cf::BranchOp>(last)) {
      passed = get(jump.getDestOperands());
      block = jump.getDest();
      continue;
    }
    auto branch = dyn_cast<cf::CondBranchOp>(last);
    if (!branch)
      return last->emitOpError() << "cannot end a block; end it with tt.return";
    auto *node = postDominance.getNode(block);
    Block *join = node && node->getIDom() ? node->getIDom()->getBlock() : nullptr;
    SmallVector<Type> results;
    for (Type type : join ? TypeRange(join->getArgumentTypes()) : returned)
      if (!results.emplace_back(importType(type, getLoc())))
        return failure();
    auto choice = create<scf::IfOp>(results, get(branch.getCondition()), /*addThenBlock=*/true,
                                    /*addElseBlock=*/true);
    for (unsigned side : {0, 1}) {
      InsertionGuard guard(*this);
      setInsertionPointToStart(&choice->getRegion(side).front());
      FailureOr<SmallVector<Value>> yielded = importPath(
          branch->getSuccessor(side),
          get(side ? branch.getFalseDestOperands() : branch.getTrueDestOperands()), join, returned);
      if (failed(yielded))
        return failure();
      create<scf::YieldOp>(*yielded);
    }
    passed = choice.getResults();
    block = join;
    if (!join)
      break;
  }
  return passed;
}

LogicalResult Importer::importCall(Operation *op, FlatSymbolRefAttr callee) {
  Operation *function = module.lookupSymbol(callee);
  auto type = function ? function->getAttrOfType<TypeAttr>("function_type") : nullptr;
  if (!type || function->getNumRegions() != 1 || function->getRegion(0).empty() ||
      type.getValue() != getFunctionType(op->getOperandTypes(), op->getResultTypes()))
    return op->emitOpError() << "calls " << callee
                             << ", but the module defines no such function of these types; add it";
  FailureOr<SmallVector<Value>> results = inlineFunction(function, get(op->getOperands()));
  return failed(results) ? failure() : replace(op, *results);
}

LogicalResult Importer::importUpstream(Operation *op) {
  Operation *copy = insert(op->cloneWithoutRegions(values));
  copy->setDiscardableAttrs(getDictionaryAttr({}));
  for (auto [from, to] : llvm::zip_equal(op->getResults(), copy->getResults()))
    to.setType(typeOf(from));
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), copy->getRegions()))
    if (failed(importRegion(from, to)))
      return failure();
  return success();
}

/// An op of an earlier release, in the generic form.
LogicalResult Importer::importRenamed(Operation *op) {
  std::optional<RegisteredOperationName> name = currentName(op->getName());
  if (!name || op->getNumRegions() || op->getNumSuccessors())
    return op->emitOpError() << unsupportedOpText(op->getName().getStringRef());
  NamedAttrList attributes(op->getAttrDictionary());
  if (auto properties = dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()))
    for (NamedAttribute property : properties)
      attributes.set(property.getName(), property.getValue());
  OperationState state(op->getLoc(), *name, op->getOperands(), op->getResultTypes(), attributes);
  OwningOpRef<Operation *> current = OpBuilder(op).create(state);
  if (failed(verify(*current)) || failed(importOp(*current)))
    return failure();
  return replace(op, get((*current)->getResults()));
}

/// Whether an attribute only steers Triton's own passes, or records what they did.
static bool isAdvice(StringRef name) {
  return name.starts_with("loop.") || name.starts_with("allocation.") ||
         name.starts_with("tt.divisibility") || name.starts_with("tt.contiguity") ||
         name.starts_with("tt.constancy") || name.starts_with("ttg.partition") ||
         llvm::is_contained({"tt.num_stages", "tt.loop_unroll_factor", "tt.flatten", "tt.latency",
                             "tt.self_latency", "tt.scheduled_max_stage", "tt.warp_specialize",
                             "tt.disallow_acc_multi_buffer", "tt.disable_licm", "ttg.must-execute",
                             "llvm.loop_annotation", "boundaryCheck", "async_task_id", "axis",
                             "cachePolicy", "ignore_cta", "force_warp_shuffle",
                             "tt.desired_encoding", "ttg.ws_generated_barrier"},
                            name);
}

/// Turns Triton's promises about the result of `op` into a `tile.assume`.
LogicalResult Importer::importHints(Operation *op) {
  SmallVector<DenseI64ArrayAttr, 3> lists;
  for (StringRef name : {"tt.divisibility", "tt.contiguity", "tt.constancy"}) {
    Attribute hint = op->getDiscardableAttr(name);
    SmallVector<APInt> numbers;
    if (auto list = dyn_cast_if_present<DenseIntElementsAttr>(hint);
        list && list.size() <= Shape::kMaxRank)
      llvm::append_range(numbers, list);
    else if (auto number = dyn_cast_if_present<IntegerAttr>(hint))
      numbers.push_back(number.getValue());
    else if (hint)
      return op->emitOpError() << "has " << name << " = " << hint
                               << "; give an integer for each dimension";
    // Only the factors of two in a promise make an access wider.
    Coordinates powers = llvm::map_to_vector<5>(numbers, [](const APInt &number) {
      return int64_t(bit(std::min(number.countr_zero(), 30u)));
    });
    lists.push_back(hint ? getDenseI64ArrayAttr(powers) : nullptr);
  }
  if (llvm::count(lists, nullptr) == 3 || op->getNumResults() != 1)
    return success();
  Value result = op->getResult(0);
  Type element = getElementTypeOrSelf(result);
  auto pointer = dyn_cast<PointerType>(element);
  if (!pointer && !isa<IntegerType>(element))
    return success();
  setLoc(op->getLoc());
  TypeAttr pointee = pointer ? TypeAttr::get(importType(pointer.getPointee(), getLoc())) : nullptr;
  return replaceWith<tile::AssumeOp>(op, get(result), lists[0], lists[1], lists[2], pointee);
}

LogicalResult Importer::importOp(Operation *op) {
  setLoc(op->getLoc());
  if (++importedOps > kMaxImportedOps)
    return emitError() << "the kernel has more than " << kMaxImportedOps
                       << " ops once its calls are inlined; use loops";
  if (!op->isRegistered())
    return importRenamed(op);
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!isAdvice(attribute.getName()))
      return op->emitOpError() << "has the attribute " << attribute.getName()
                               << ", whose meaning Tilewright does not know; remove it";
  if (!llvm::all_of(op->getResults(), [&](Value result) { return typeOf(result); }))
    return failure();
  if (!llvm::all_of(op->getOperands(), [&](Value value) { return values.contains(value); }))
    return op->emitOpError() << "uses a value before its definition; move the definition up";

  Outcome outcome;
  if (isa<CallOp>(op) || op->getName().getStringRef() == "func.call")
    outcome = importCall(op, op->getAttrOfType<FlatSymbolRefAttr>("callee"));
  for (auto *rule :
       {importTileOp, importComputeOp, importCombiningOp, importSharedOp, importAsyncOp,
        importWarpgroupOp, importDotOp, importAtomicOp, importViewOp, importPartitionOp})
    if (!outcome)
      outcome = rule(*this, op);
  if (!outcome && llvm::is_contained({"arith", "math", "scf"}, op->getName().getDialectNamespace()))
    outcome = importUpstream(op);
  if (!outcome)
    return op->emitOpError() << unsupportedOpText(op->getName().getStringRef());
  return failed(*outcome) ? failure() : importHints(op);
}

} // namespace tilewright::triton
