// The arrays that a kernel accesses, as far as a launch can tell them from its arguments.
#ifndef TILEWRIGHT_PASSES_SCHEDULE_ARRAYS_H
#define TILEWRIGHT_PASSES_SCHEDULE_ARRAYS_H

#include "dialect/hopper/Ops.h"
#include "passes/analysis/Alignment.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tilewright::schedule {

/// The operands by which TMA names a tile.
struct Located {
  mlir::Value descriptor;
  SmallVector<mlir::Value> coordinates;
};

/// A load, a store or an atomic.
struct Access {
  /// All fields are null for any other op.
  explicit Access(mlir::Operation *op);

  mlir::Value pointers, mask;
  /// What it reads or writes.
  mlir::Type type;
  /// The promise that covers it, or null.
  tile::InArrayOp promise;
  /// The same, unless that is about a slice, and is made of a promise about its whole array.
  tile::InArrayOp outermost;

  bool writes = false;

  /// Whether it is promised to be a rectangle of a whole array, or of a slice of its rows.
  bool isRectangle() const { return promise && !tile::InArrayOp(promise).getAt().empty(); }

  /// Its array in terms of the kernel's arguments, or null if that is not possible.
  mlir::DictionaryAttr array() const;

  /// " from x", if it is known to access the argument of that name.
  std::string source() const;

  /// The dimension of its matrix along which the addresses are consecutive; else the last one.
  unsigned contiguousDim(const AlignmentAnalysis &alignment) const;

  /// Why TMA cannot move it to or from such a buffer, with the remedy; empty if it can.
  std::string whyNoTma(tile::SharedType buffer, const AlignmentAnalysis &alignment,
                       bool stores) const;

  /// The position of the rectangle, in 32 bits.
  SmallVector<mlir::Value> coordinates(mlir::ImplicitLocOpBuilder &b) const;
  /// How TMA moves such a buffer at such a position. The launch derives the descriptor.
  Located locate(mlir::ImplicitLocOpBuilder &b, tile::SharedType buffer,
                 ArrayRef<mlir::Value> at) const;

private:
  Located locateInWindow(mlir::ImplicitLocOpBuilder &b, tile::SharedType buffer,
                         ArrayRef<mlir::Value> at) const;
  mlir::Value descriptor(hopper::DescriptorType kind, mlir::DictionaryAttr how) const;
};

/// Appends an argument that the launch derives, as `how` says.
mlir::Value addDerivedArgument(tile::KernelOp kernel, mlir::Type type, mlir::DictionaryAttr how);

/// Pairs of arrays that a schedule takes not to overlap. The launch checks that they do not.
class Disjoint {
public:
  /// Returns false if the launch cannot check that these two accesses are apart.
  bool assume(mlir::Operation *first, mlir::Operation *second);
  void append(const Disjoint &other) { pairs.append(other.pairs); }
  void record(tile::KernelOp kernel) const;

private:
  SmallVector<mlir::Attribute> pairs;
};

/// Whether `op` may change global memory, or order accesses to it between blocks.
bool writesOrOrders(mlir::Operation *op);

/// Whether `op` does nothing but change the elements that it points to.
bool onlyWrites(mlir::Operation *op);

/// Whether `first` may run before `second` during one run of `within`.
bool mayPrecede(mlir::Operation *first, mlir::Operation *second, mlir::Operation *within);

} // namespace tilewright::schedule

#endif
