// Builds the body of a tile kernel from that of a Triton function, op by op. The function stays
// as it is, so every rule sees Triton's types, which say what each pointer points to.
#ifndef TILEWRIGHT_PASSES_IMPORT_IMPORTER_H
#define TILEWRIGHT_PASSES_IMPORT_IMPORTER_H

#include "dialect/tile/Ops.h"
#include "dialect/triton/Ops.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tilewright::triton {

/// What a rule gives for an op that is not its own is `std::nullopt`.
using Outcome = std::optional<mlir::LogicalResult>;

class Importer : public mlir::ImplicitLocOpBuilder {
public:
  explicit Importer(mlir::ModuleOp module);

  /// Imports the body of `function` at the insertion point, and gives what it returns.
  mlir::FailureOr<SmallVector<mlir::Value>> inlineFunction(mlir::Operation *function,
                                                           mlir::ValueRange arguments);

  /// Imports the one block of `from` into the empty region `to`.
  mlir::LogicalResult importRegion(mlir::Region &from, mlir::Region &to);

  /// Our type for one of Triton's. Null after an error.
  mlir::Type importType(mlir::Type type, mlir::Location loc);

  /// The same for a value of the op being imported, whose types have been checked.
  mlir::Type typeOf(mlir::Value value) { return importType(value.getType(), value.getLoc()); }
  SmallVector<mlir::Type> typesOf(mlir::ValueRange range);

  /// What a value of Triton's has become. Null stays null.
  mlir::Value get(mlir::Value value) const { return value ? values.lookup(value) : value; }
  SmallVector<mlir::Value> get(mlir::ValueRange range) const;

  /// Records what the results of `op` have become.
  mlir::LogicalResult replace(mlir::Operation *op, mlir::ValueRange results);

  /// Replaces `op` by one of ours.
  template <typename Op, typename... Arguments>
  mlir::LogicalResult replaceWith(mlir::Operation *op, Arguments &&...arguments) {
    return replace(op, create<Op>(std::forward<Arguments>(arguments)...)->getResults());
  }

  /// `tile` in `layout`, converted if it must be. A layout that does not fit the tile changes
  /// nothing, and is left for the verifier of the op that asked for it.
  mlir::Value inLayout(mlir::Value tile, mlir::Attribute layout);

  mlir::Value constant(int64_t value, unsigned bits = 32);

private:
  mlir::LogicalResult importOp(mlir::Operation *op);
  mlir::LogicalResult importUpstream(mlir::Operation *op);
  mlir::LogicalResult importRenamed(mlir::Operation *op);
  mlir::LogicalResult importCall(mlir::Operation *op, mlir::FlatSymbolRefAttr callee);
  mlir::LogicalResult importHints(mlir::Operation *op);
  mlir::FailureOr<SmallVector<mlir::Value>> importPath(mlir::Block *block,
                                                       mlir::ValueRange arguments, mlir::Block *end,
                                                       mlir::TypeRange returned);
  mlir::Type importDescriptor(TensorDescType type, mlir::Location loc);
  mlir::Type importBuffer(MemDescType type, mlir::Location loc);

  mlir::ModuleOp module;
  mlir::IRMapping values;
  mlir::DenseMap<mlir::Type, mlir::Type> types;
  /// The buffer types whose first dimension counts slots.
  mlir::DenseSet<mlir::Type> arrays;
  /// For each type of descriptor, that of a buffer which TMA uses it with.
  mlir::DenseMap<mlir::Type, MemDescType> descriptorBuffers;
  mlir::PostDominanceInfo postDominance;
  /// The blocks being imported. Meeting one again means a loop of branches, or recursion.
  SmallVector<mlir::Block *> active;
  int64_t importedOps = 0;
};

/// The rules, by family of ops.
Outcome importTileOp(Importer &importer, mlir::Operation *op);
Outcome importComputeOp(Importer &importer, mlir::Operation *op);
Outcome importCombiningOp(Importer &importer, mlir::Operation *op);
Outcome importAsyncOp(Importer &importer, mlir::Operation *op);
Outcome importWarpgroupOp(Importer &importer, mlir::Operation *op);
Outcome importSharedOp(Importer &importer, mlir::Operation *op);

/// Triton's cache hints as ours. Null for the default.
tile::CacheModeAttr importCache(mlir::MLIRContext *context, std::optional<Cache> cache);
tile::EvictionAttr importEviction(mlir::MLIRContext *context, std::optional<Evict> evict);

} // namespace tilewright::triton

#endif
