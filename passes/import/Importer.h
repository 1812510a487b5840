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

/// What the module's attributes and the pass's options ask for.
struct Settings {
  int64_t warps = 0, maxRegisters = 0;
  bool dependentLaunch = false, cooperative = false, keepsSubnormals = false;
  /// Whether a wait for TMA stores covers their writes unless it is `read_only`.
  bool awaitsWrites = false;
  /// Which of a kernel's descriptors, counted in order, have NaN outside their tensor.
  ArrayRef<int64_t> nanPadded;
};

class Importer : public mlir::ImplicitLocOpBuilder {
public:
  Importer(mlir::ModuleOp module, const Settings &settings);

  const Settings &settings;
  /// The kernel that is being built.
  tile::KernelOp kernel;
  /// Whether the module multiplies matrices, so that the scheduler may move its accesses.
  bool hasProducts = false;
  /// The number of fp8 products that the tensor cores may sum alone, if the kernel has any.
  std::optional<int64_t> longestFp8Sum;
  /// Code for the end of the kernel, which tells the partitions that wait for more work to end.
  mlir::Block farewell;

  /// Imports the body of `function` at the insertion point, and gives what it returns.
  mlir::FailureOr<SmallVector<mlir::Value>> inlineFunction(mlir::Operation *function,
                                                           mlir::ValueRange arguments);

  /// The same for a region whose terminators give values of the types `returned`.
  mlir::FailureOr<SmallVector<mlir::Value>>
  inlineRegion(mlir::Region &region, mlir::ValueRange arguments, mlir::TypeRange returned) {
    return importPath(&region.front(), arguments, nullptr, returned);
  }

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

  /// The same for one value, whose type may differ from what `typeOf` gives.
  void map(mlir::Value from, mlir::Value to) { values.map(from, to); }

  /// Replaces `op` by one of ours.
  template <typename Op, typename... Arguments>
  mlir::LogicalResult replaceWith(mlir::Operation *op, Arguments &&...arguments) {
    return replace(op, create<Op>(std::forward<Arguments>(arguments)...)->getResults());
  }

  /// `tile` in `layout`, converted if it must be. A layout that does not fit the tile changes
  /// nothing, and is left for the verifier of the op that asked for it.
  mlir::Value inLayout(mlir::Value tile, mlir::Attribute layout);

  mlir::Value constant(int64_t value, unsigned bits = 32);

  /// A scalar or a tile of `type` whose elements all equal `value`.
  mlir::Value filled(mlir::Type type, int64_t value);

  /// `tile` under another shape, and with no layout.
  mlir::Value reshaped(mlir::Value tile, ArrayRef<int64_t> shape);

  /// Each element's position along `dim`, as i32 in the layout of `like`. Other extents are 1.
  mlir::Value positionsAlong(mlir::RankedTensorType like, unsigned dim);

  /// `tile`, repeated along its extents of 1 to fill the shape of `like`.
  mlir::Value spread(mlir::Value tile, mlir::RankedTensorType like);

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
  /// The types of descriptor that the kernel makes, and whether all of those are padded with NaN.
  mlir::DenseMap<mlir::Type, bool> madeWithNan;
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

Outcome importDotOp(Importer &importer, mlir::Operation *op);
Outcome importAtomicOp(Importer &importer, mlir::Operation *op);
Outcome importViewOp(Importer &importer, mlir::Operation *op);
Outcome importPartitionOp(Importer &importer, mlir::Operation *op);

/// The cache hints of an access, in any release's spelling, as ours. Null for the default.
tile::CacheModeAttr importCache(mlir::Operation *op);
tile::EvictionAttr importEviction(mlir::Operation *op);

tile::AtomicKind importUpdate(Update update);

/// The op that has written the descriptor which `op` reads, or null.
TensormapCreateOp writerOf(DescriptorAtOp op);

/// The fp4 numbers in the bytes of `source`, which lie in pairs along `axis`.
mlir::Value unpackFp4(Importer &b, mlir::Value source, mlir::RankedTensorType result, int64_t axis);

/// A descriptor of TTIR becomes a *view*: a tuple of its address, whether it is padded with NaN,
/// its extents and its strides. Control flow carries it as one value until `flattenViews` runs.
mlir::TupleType viewType(TensorDescType type);
mlir::Value packView(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange parts);
void flattenViews(tile::KernelOp kernel);

/// If the kernel has partitions, gives all its other code a role too, and each role its registers.
void finishRoles(Importer &b);

} // namespace tilewright::triton

#endif
