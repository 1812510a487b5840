#include "passes/analysis/Placement.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace tilewright {

static std::optional<int64_t> integerAttribute(Operation *op, StringRef name) {
  auto value = op->getAttrOfType<IntegerAttr>(name);
  return value ? std::optional<int64_t>(value.getValue().getLimitedValue(INT32_MAX)) : std::nullopt;
}

std::optional<int64_t> placementOf(Operation *op) { return integerAttribute(op, tile::kOffset); }

int64_t sharedBytesOf(tile::KernelOp kernel) {
  return integerAttribute(kernel, tile::kSharedBytes).value_or(0);
}

void place(Operation *op, int64_t offset, int64_t bytes) {
  Builder builder(op);
  auto kernel = op->getParentOfType<tile::KernelOp>();
  op->setAttr(tile::kOffset, builder.getI64IntegerAttr(offset));
  kernel->setAttr(tile::kSharedBytes,
                  builder.getI64IntegerAttr(std::max(sharedBytesOf(kernel), offset + bytes)));
}

void placeCopies(Operation *op, int64_t offset, int64_t stride) {
  place(op, offset, stride * hopper::copiesOf(op->getParentOfType<tile::WarpScope>()));
  op->setAttr(tile::kCopyStride, Builder(op).getI64IntegerAttr(stride));
}

int64_t copyStrideOf(Operation *op) { return integerAttribute(op, tile::kCopyStride).value_or(0); }

void nameParts(tile::SharedAllocOp op, ArrayRef<StringRef> names) {
  op->setAttr(tile::kParts, Builder(op).getStrArrayAttr(names));
}

SmallVector<StringRef> partsOf(tile::SharedAllocOp op) {
  auto parts = op->getAttrOfType<ArrayAttr>(tile::kParts);
  if (!parts || parts.empty())
    return {"buffer"};
  return llvm::to_vector_of<StringRef>(parts.getAsValueRange<StringAttr>());
}

SmallVector<std::pair<int64_t, int64_t>> freeRanges(ArrayRef<Reservation> taken,
                                                    const Lifetime &lifetime, int64_t alignment,
                                                    int64_t limit) {
  SmallVector<std::pair<int64_t, int64_t>> busy{{limit, limit}}, ranges;
  for (const Reservation &other : taken)
    if (other.lifetime.overlaps(lifetime))
      busy.emplace_back(other.offset, other.offset + other.bytes);
  llvm::sort(busy);
  int64_t start = 0;
  for (auto [begin, end] : busy) {
    if (start < std::min(begin, limit))
      ranges.emplace_back(start, std::min(begin, limit) - start);
    start = std::max(start, int64_t(llvm::alignTo(end, alignment)));
  }
  return ranges;
}

static unsigned lineOf(Operation *op) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return place ? place.getLine() : 0;
}

void noteAllocations(InFlightDiagnostic &error, ArrayRef<Allocation> allocations,
                     const Lifetime &lifetime) {
  for (const Allocation &allocation : allocations) {
    if (!allocation.lifetime.overlaps(lifetime))
      continue;
    Diagnostic &note = error.attachNote(allocation.op->getLoc())
                       << "this buffer takes " << allocation.bytes << " bytes, ";
    if (isa<tile::KernelOp>(allocation.lifetime.first)) {
      note << "for mbarriers, throughout the kernel";
      continue;
    }
    unsigned first = lineOf(allocation.lifetime.first), last = first;
    allocation.lifetime.last->walk([&](Operation *op) { last = std::max(last, lineOf(op)); });
    note << "from line " << first << " to line " << last;
  }
}

} // namespace tilewright
