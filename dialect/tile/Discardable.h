// The attributes with a dialect's prefix that ops and arguments may carry. Each dialect has a table
// of them, and refuses any other.
#ifndef TILEWRIGHT_DIALECT_TILE_DISCARDABLE_H
#define TILEWRIGHT_DIALECT_TILE_DISCARDABLE_H

#include "mlir/IR/Operation.h"

namespace tilewright::tile {

/// On a module: the options of `tile-set-target`, and the compiler's results.
constexpr llvm::StringLiteral kTarget = "tile.target", kSharedBudget = "tile.shared_budget",
                              kInfo = "tile.info", kPtx = "tile.ptx";

/// On a kernel whose layouts were inferred, until `tile-order-updates` has run.
constexpr llvm::StringLiteral kUnorderedUpdates = "tile.unordered_updates";

/// Why a conversion exists, and the route of its plan.
constexpr llvm::StringLiteral kCause = "tile.cause", kRoute = "tile.route";

/// The places of buffers and scratch in shared memory, and the bytes that a kernel needs for all.
constexpr llvm::StringLiteral kOffset = "tile.offset", kCopyStride = "tile.copy_stride",
                              kWarpStride = "tile.warp_stride", kSharedBytes = "tile.shared_bytes";

/// The names of an allocation's equal parts, for messages.
constexpr llvm::StringLiteral kParts = "tile.parts";

/// These mark a store or a print of scalars that each thread, or each warp, does for itself.
constexpr llvm::StringLiteral kInEachThread = "tile.in_each_thread",
                              kInEachWarp = "tile.in_each_warp";

/// Marks an `scf.if` whose else region runs so rarely that its speed does not matter.
constexpr llvm::StringLiteral kLikely = "tile.likely";

/// Marks a `tile.shared_load` that stands for its buffer as the operand of a `tile.dot`.
constexpr llvm::StringLiteral kBufferOperand = "tile.buffer_operand";

/// Marks a `tile.in_array` whose array may reach anywhere in its argument's allocation.
constexpr llvm::StringLiteral kOpenEnded = "tile.open_ended";

/// The scheduler's options, on a kernel.
constexpr llvm::StringLiteral kUnscheduled = "tile.unscheduled", kNumStages = "tile.num_stages",
                              kFp8Wgmma = "tile.fp8_wgmma";

/// On a kernel: the most blocks that should share a multiprocessor.
constexpr llvm::StringLiteral kMostBlocks = "tile.most_blocks";

/// What the scheduler leaves for the host: on a kernel, its decisions and the pairs of arrays that
/// must not overlap; on an argument, how the launch derives it from the others.
constexpr llvm::StringLiteral kRemarks = "tile.remarks", kDisjoint = "tile.disjoint",
                              kDerived = "tile.derived";

/// One row of a dialect's table.
struct Discardable {
  llvm::StringLiteral name;
  /// The names of the ops that may carry it; none if it belongs on an argument.
  llvm::SmallVector<llvm::StringRef> (*holders)();
  bool (*accepts)(mlir::Attribute);
  /// Completes "must be ...".
  llvm::StringLiteral expected;

  template <typename... Ops>
  static llvm::SmallVector<llvm::StringRef> on() {
    return {Ops::getOperationName()...};
  }
  static llvm::SmallVector<llvm::StringRef> onArgument() { return {}; }

  template <typename Attr>
  static bool is(mlir::Attribute value) {
    return llvm::isa<Attr>(value);
  }
};

/// Checks an attribute of `op`, or of its argument of that number, against a dialect's table.
mlir::LogicalResult verifyDiscardable(llvm::ArrayRef<Discardable> table, mlir::Operation *op,
                                      mlir::NamedAttribute attribute,
                                      std::optional<unsigned> argument = std::nullopt);

} // namespace tilewright::tile

#endif
