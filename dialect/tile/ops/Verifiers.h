// Checks that the verifiers of several ops share.
#ifndef TILEWRIGHT_DIALECT_TILE_OPS_VERIFIERS_H
#define TILEWRIGHT_DIALECT_TILE_OPS_VERIFIERS_H

#include "dialect/tile/Ops.h"

namespace tilewright::tile {

/// The extents of a tile or buffer; none for a scalar.
ArrayRef<int64_t> extentsOf(mlir::Type type);

/// Checks that the tiles among `types`, which the message calls `what`, share a shape and layout.
mlir::LogicalResult verifyAlike(mlir::Operation *op, mlir::TypeRange types, llvm::StringRef what);

/// Checks that `type` has the dimension `axis`.
mlir::LogicalResult verifyAxis(mlir::Operation *op, int64_t axis, mlir::Type type);

/// Checks that `result` has the extents that the op gives.
mlir::LogicalResult verifyExtents(mlir::Operation *op, mlir::Type result,
                                  ArrayRef<int64_t> expected);

/// Check that an atomic of this kind, or a compare-and-swap, takes the elements of the op's result.
mlir::LogicalResult verifyAtomicKind(mlir::Operation *op, AtomicKind kind);
mlir::LogicalResult verifySwappable(mlir::Operation *op);

} // namespace tilewright::tile

#endif
