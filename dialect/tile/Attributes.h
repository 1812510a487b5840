// The layout attributes, and the way from them to the layout algebra.
#ifndef TILEWRIGHT_DIALECT_TILE_ATTRIBUTES_H
#define TILEWRIGHT_DIALECT_TILE_ATTRIBUTES_H

#include "dialect/layout/RegisterLayout.h"
#include "dialect/layout/SharedLayout.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/TensorEncoding.h"

#include "dialect/tile/AttrInterfaces.h.inc"
#include "dialect/tile/Dialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/tile/Attributes.h.inc"

namespace tilewright::tile {

using ErrorEmitter = llvm::function_ref<mlir::InFlightDiagnostic()>;

/// Turns a problem from the layout algebra into a diagnostic.
mlir::LogicalResult report(Error error, ErrorEmitter emitError);

/// The map that `layout` gives a tile of this shape. Any attribute and any shape are safe to pass.
Expected<RegisterLayout> resolveRegisterLayout(mlir::Attribute layout, ArrayRef<int64_t> shape);
Expected<SharedLayout> resolveSharedLayout(mlir::Attribute layout, ArrayRef<int64_t> shape);

/// The attribute that spells a map out by its bases.
LinearAttr toAttribute(mlir::MLIRContext *context, const RegisterLayout &layout);
SharedLinearAttr toAttribute(mlir::MLIRContext *context, const SharedLayout &layout);

/// The layout of the transpose of a tile or buffer of `shape`. It keeps its name where it can.
mlir::Attribute transposeLayout(mlir::Attribute layout, ArrayRef<int64_t> shape,
                                ArrayRef<int64_t> order);

} // namespace tilewright::tile

#endif
