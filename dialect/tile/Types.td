#ifndef TILEWRIGHT_TILE_TYPES_TD
#define TILEWRIGHT_TILE_TYPES_TD

include "dialect/tile/Base.td"
include "mlir/IR/AttrTypeBase.td"

def Tile_Shared : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "a buffer in shared memory";
  let description = [{
    With `slots = N` it is an array of N such buffers, each aligned as its
    swizzle needs; `tile.shared_index` picks one. With `within = SHAPE` it is a
    slice, and the layout describes the whole buffer, which has that shape.

        !tile.shared<128x64xf16, #layout>
        !tile.shared<128x64xf16, #layout, slots = 4>
        !tile.shared<64x64xf16, #layout, within = 128x64>
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType,
                        "::mlir::Attribute":$layout, "int64_t":$slots,
                        ArrayRefParameter<"int64_t">:$wholeShape);
  let builders = [TypeBuilderWithInferredContext<
      (ins "::llvm::ArrayRef<int64_t>":$shape, "::mlir::Type":$elementType,
           "::mlir::Attribute":$layout, CArg<"int64_t", "0">:$slots), [{
    return $_get(elementType.getContext(), shape, elementType, layout, slots, shape);
  }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isSlice() const { return getShape() != getWholeShape(); }
    /// The layout of the whole buffer.
    SharedLayout getWholeLayout() const;
    /// The address of each element of this view.
    AddressMap getAddresses() const;
    /// In bytes: what the swizzle needs, and at least 128.
    int64_t getAlignment() const;
    /// The bytes from one slot to the next.
    int64_t getSlotBytes() const;
    /// The bytes of the whole buffer, with all its slots.
    int64_t getBytes() const;
  }];
}

def Tile_OneBuffer : Type<
    And<[Tile_Shared.predicate,
         CPred<"::llvm::cast<::tilewright::tile::SharedType>($_self).getSlots() == 0">]>,
    "one shared buffer (pick a slot with tile.shared_index)", "::tilewright::tile::SharedType">;

def Tile_Scalar : Type<CPred<"::tilewright::tile::isElementType($_self)">,
                       "an integer, a float or a pointer">;

def Tile_Tile : Type<CPred<"::tilewright::tile::isTileType($_self)">, "a tile",
                     "::mlir::RankedTensorType">;

def Tile_Value : AnyTypeOf<[Tile_Scalar, Tile_Tile], "a scalar or a tile">;

class Tile_ValueOf<Pred element, string summary>
    : Type<And<[Tile_Value.predicate,
                SubstLeaves<"$_self", "::mlir::getElementTypeOrSelf($_self)", element>]>, summary>;

def Tile_Pointers : Tile_ValueOf<CPred<"::llvm::isa<::mlir::LLVM::LLVMPointerType>($_self)">,
                                 "a pointer or a tile of pointers">;
def Tile_Integers : Tile_ValueOf<AnySignlessInteger.predicate, "an integer or a tile of integers">;
def Tile_Floats : Tile_ValueOf<AnyFloat.predicate, "a float or a tile of floats">;
def Tile_Mask : Tile_ValueOf<I1.predicate, "an i1 or a tile of i1">;

// `to` has the shape and layout of `from`, with pointer elements.
class Tile_PointersLike<string from, string to>
    : TypesMatchWith<to # " are pointers with the shape and layout of " # from, from, to,
                     "::tilewright::tile::pointersLike($_self)">;

// The optional `to` has the shape and layout of `from`, with i1 elements.
class Tile_MaskLike<string from, string to>
    : OptionalTypesMatchWith<to # " has the shape and layout of " # from, from, to,
                             "::tilewright::tile::maskLike($_self)">;

#endif
