#include "dialect/tile/Discardable.h"

#include "dialect/tile/Ops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tilewright::tile {

static bool isAnything(Attribute) { return true; }

static bool isByteCount(Attribute value) {
  auto count = dyn_cast<IntegerAttr>(value);
  return count && !count.getValue().isNegative();
}

static bool isPositive(Attribute value) {
  auto count = dyn_cast<IntegerAttr>(value);
  return count && count.getType().isSignlessInteger(64) && count.getInt() > 0;
}

static bool isFlagOrPositive(Attribute value) { return isa<UnitAttr>(value) || isPositive(value); }

/// With "all", every two accesses to one array keep their order, and not only an update in place.
static bool isFlagOrAll(Attribute value) {
  auto text = dyn_cast<StringAttr>(value);
  return text ? text == "all" : isa<UnitAttr>(value);
}

template <typename Element>
static bool isListOf(Attribute value) {
  auto list = dyn_cast<ArrayAttr>(value);
  return list && llvm::all_of(list, llvm::IsaPred<Element>);
}

using Row = Discardable;

constexpr Row kDiscardables[] = {
    {kTarget, Row::on<ModuleOp>, Row::is<StringAttr>, "a string"},
    {kSharedBudget, Row::on<ModuleOp>, isByteCount, "a number of bytes"},
    {kInfo, Row::on<ModuleOp>, Row::is<StringAttr>, "a string"},
    {kPtx, Row::on<ModuleOp>, Row::is<StringAttr>, "a string"},
    // Python parses a layout's text as this attribute of an empty module, and checks it itself.
    {"tile.layout", Row::on<ModuleOp>, isAnything, ""},

    {kSharedBytes, Row::on<KernelOp>, isByteCount, "a number of bytes"},
    {kUnorderedUpdates, Row::on<KernelOp>, isFlagOrAll, "a flag, or \"all\""},
    {kUnscheduled, Row::on<KernelOp>, Row::is<UnitAttr>, "a flag with no value"},
    {kNumStages, Row::on<KernelOp>, isPositive, "a number from 1"},
    {kMostBlocks, Row::on<KernelOp>, isPositive, "a number from 1"},
    {kFp8Wgmma, Row::on<KernelOp>, isFlagOrPositive, "a flag, or the length of the longest sum"},
    {kRemarks, Row::on<KernelOp>, isListOf<DictionaryAttr>, "a list of dictionaries"},
    {kDisjoint, Row::on<KernelOp>, isListOf<ArrayAttr>, "a list of pairs"},

    {kDerived, Row::onArgument, Row::is<DictionaryAttr>, "a dictionary"},
    {KernelOp::kName, Row::onArgument, Row::is<StringAttr>, "a string"},
    // The kernel's verifier checks these two, with the argument's type at hand.
    {KernelOp::kElement, Row::onArgument, isAnything, ""},
    {KernelOp::kDivisibility, Row::onArgument, isAnything, ""},

    {kOffset, Row::on<SharedAllocOp, ConvertLayoutOp>, isByteCount, "a number of bytes"},
    {kCopyStride, Row::on<SharedAllocOp, ConvertLayoutOp>, isByteCount, "a number of bytes"},
    {kParts, Row::on<SharedAllocOp>, isListOf<StringAttr>, "a list of strings"},
    {kWarpStride, Row::on<ConvertLayoutOp>, isByteCount, "a number of bytes"},
    {kCause, Row::on<ConvertLayoutOp>, Row::is<StringAttr>, "a string"},
    {kRoute, Row::on<ConvertLayoutOp>, Row::is<StringAttr>, "a string"},
    {kLikely, Row::on<scf::IfOp>, Row::is<UnitAttr>, "a flag with no value"},
    {kBufferOperand, Row::on<SharedLoadOp>, Row::is<UnitAttr>, "a flag with no value"},
    {kOpenEnded, Row::on<InArrayOp>, Row::is<UnitAttr>, "a flag with no value"},
    {kInEachThread, Row::on<StoreOp, PrintOp>, Row::is<UnitAttr>, "a flag with no value"},
    {kInEachWarp, Row::on<StoreOp, PrintOp>, Row::is<UnitAttr>, "a flag with no value"},
};

LogicalResult verifyDiscardable(ArrayRef<Discardable> table, Operation *op,
                                NamedAttribute attribute, std::optional<unsigned> argument) {
  StringRef name = attribute.getName();
  auto emitError = [&] {
    InFlightDiagnostic error = op->emitOpError();
    if (argument)
      error << "argument " << *argument << " ";
    return error;
  };
  const Row *row = llvm::find_if(table, [&](const Row &each) { return each.name == name; });
  if (row == table.end())
    return emitError() << "has the unknown attribute " << name
                       << "; correct its name, or remove it";
  SmallVector<StringRef> holders = row->holders();
  if (argument ? !holders.empty() : !llvm::is_contained(holders, op->getName().getStringRef()))
    return emitError() << "has " << name << ", which belongs on "
                       << (holders.empty() ? "an argument" : llvm::join(holders, " or "))
                       << "; move it there, or remove it";
  if (!row->accepts(attribute.getValue()))
    return emitError() << "has " << name << " = " << attribute.getValue() << ", which must be "
                       << row->expected << "; correct it, or remove it";
  return success();
}

LogicalResult TileDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  return verifyDiscardable(kDiscardables, op, attribute);
}

LogicalResult TileDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned argument,
                                                    NamedAttribute attribute) {
  return verifyDiscardable(kDiscardables, op, attribute, argument);
}

} // namespace tilewright::tile
