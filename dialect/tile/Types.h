// Tiles, their elements, and shared buffers.
#ifndef TILEWRIGHT_DIALECT_TILE_TYPES_H
#define TILEWRIGHT_DIALECT_TILE_TYPES_H

#include "dialect/tile/Attributes.h"

#include "mlir/IR/BuiltinTypes.h"

#define GET_TYPEDEF_CLASSES
#include "dialect/tile/Types.h.inc"

namespace tilewright::tile {

/// i1, i8 to i64, both fp8 types, f16, bf16, f32, f64 and `!llvm.ptr`.
bool isElementType(mlir::Type type);
Error checkElementType(mlir::Type type);

/// The bytes that an element takes in memory. An i1 takes one.
unsigned elementBytes(mlir::Type type);

/// A tensor of such elements with a valid shape, and a valid layout or none.
bool isTileType(mlir::Type type);
Error checkTileType(mlir::Type type);

/// Whether `type` is a tile whose layout has been chosen.
bool hasLayout(mlir::Type type);

/// The layout of a tile that has one, without repeated registers. Lowered tiles hold their
/// elements in the order of this layout's registers.
RegisterLayout layoutOf(mlir::Type type);

/// A scalar or tile like `type`, with other elements.
mlir::Type withElement(mlir::Type type, mlir::Type element);
mlir::Type pointersLike(mlir::Type type);
mlir::Type maskLike(mlir::Type type);

/// A tile like `type`, with another layout.
mlir::RankedTensorType withLayout(mlir::Type type, mlir::Attribute layout);

} // namespace tilewright::tile

#endif
