#ifndef TILEWRIGHT_TILE_ATTRIBUTES_TD
#define TILEWRIGHT_TILE_ATTRIBUTES_TD

include "dialect/tile/Base.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/TensorEncoding.td"

def Tile_RegisterLayoutAttr : AttrInterface<"RegisterLayoutAttr"> {
  let cppNamespace = "::tilewright::tile";
  let description = "A name for a map from registers, lanes and warps to a tile's elements.";
  let methods = [
    InterfaceMethod<"The rank of the tiles that it lays out.", "unsigned", "getRank">,
    InterfaceMethod<"The warps that it spans.", "int64_t", "getNumWarps">,
    InterfaceMethod<"The map for a valid shape of that rank. Prefer `resolveRegisterLayout`.",
                    "::llvm::Expected<::tilewright::RegisterLayout>", "build",
                    (ins "const ::tilewright::Shape &":$shape)>];
}

def Tile_SharedLayoutAttr : AttrInterface<"SharedLayoutAttr"> {
  let cppNamespace = "::tilewright::tile";
  let description = "A name for a map from shared-memory offsets to a tile's elements.";
  let methods = [
    InterfaceMethod<"The map for a valid shape. Prefer `resolveSharedLayout`.",
                    "::llvm::Expected<::tilewright::SharedLayout>", "build",
                    (ins "const ::tilewright::Shape &":$shape)>];
}

def Tile_List : ArrayRefParameter<"int64_t", "a list of integers"> {
  let parser = "parseList($_parser)";
  let printer = "$_printer << listText($_self)";
}

def Tile_Bases : ArrayRefParameter<"::mlir::DenseI64ArrayAttr", "a list of coordinates"> {
  let parser = "parseBases($_parser)";
  let printer = "printBases($_printer, $_self)";
}

class Tile_Layout<string name, string layoutMnemonic, list<Trait> traits>
    : AttrDef<Tile_Dialect, name, traits> {
  let mnemonic = layoutMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class Tile_RegisterLayout<string name, string mnemonic> : Tile_Layout<name, mnemonic, [
    DeclareAttrInterfaceMethods<Tile_RegisterLayoutAttr>,
    DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::verifyEncoding(
        ::llvm::ArrayRef<int64_t> shape, ::mlir::Type,
        ::llvm::function_ref<::mlir::InFlightDiagnostic()> emitError) const {
      return report(resolveRegisterLayout(*this, shape).takeError(), emitError);
    }
  }];
}

class Tile_SharedLayout<string name, string mnemonic>
    : Tile_Layout<name, mnemonic, [DeclareAttrInterfaceMethods<Tile_SharedLayoutAttr>]>;

def Tile_BlockedAttr : Tile_RegisterLayout<"Blocked", "blocked"> {
  let summary = "A block of neighbouring elements for each thread";
  let description = [{
    Each list has one power of two for each dimension. `order` lists the
    dimensions, fastest first.

        #tile.blocked<sizePerThread = [1, 8], threadsPerWarp = [4, 8],
                      warpsPerCTA = [4, 1], order = [1, 0]>
  }];
  let parameters = (ins Tile_List:$sizePerThread, Tile_List:$threadsPerWarp,
                        Tile_List:$warpsPerCTA, Tile_List:$order);
}

def Tile_MmaAttr : Tile_RegisterLayout<"Mma", "mma"> {
  let summary = "The accumulator of a tensor-core instruction";
  let description = [{
    Version 2 is `mma.sync`, with `instrShape` `[16, 8]`, or `[1, 16, 8]` for a
    batch. Version 3 is `wgmma`, with `instrShape` `[16, N, K]`.

        #tile.mma<version = 3, warpsPerCTA = [4, 1], instrShape = [16, 128, 16]>
  }];
  let parameters = (ins "int64_t":$version, Tile_List:$warpsPerCTA, Tile_List:$instrShape);
}

def Tile_DotOperandAttr : Tile_RegisterLayout<"DotOperand", "dot_operand"> {
  let summary = "Operand A (0) or B (1) of a product whose result has the layout `parent`";
  let description = [{
    With an MMA parent, a thread holds `kWidth` neighbours along K. With a
    blocked parent it holds the whole of K, and `kWidth` is left out.

        #tile.dot_operand<opIdx = 0, parent = #mma, kWidth = 2>
  }];
  let parameters = (ins "int64_t":$opIdx, "::mlir::Attribute":$parent,
                        DefaultValuedParameter<"int64_t", "0">:$kWidth);
}

def Tile_SliceAttr : Tile_RegisterLayout<"Slice", "slice"> {
  let summary = "A layout with one dimension removed";
  let description = [{
    This is what a reduction along `dim` gives and what `tile.expand_dims`
    takes. The threads that `parent` spreads along `dim` hold copies.

        #tile.slice<dim = 1, parent = #mma>
  }];
  let parameters = (ins "int64_t":$dim, "::mlir::Attribute":$parent);
}

def Tile_LinearAttr : Tile_RegisterLayout<"Linear", "linear"> {
  let summary = "Any layout, by its bases";
  let description = [{
    Each list gives the coordinates that each bit of the register, lane or warp
    number adds, by XOR. There are five lane bases. The bases cover the binary
    digits only: odd digits always count further registers.

        #tile.linear<register = [[1]], lane = [[2], [4], [8], [16], [0]], warp = [[32]]>
  }];
  let parameters = (ins Tile_Bases:$registers, Tile_Bases:$lanes, Tile_Bases:$warps);
  let assemblyFormat = [{
    `<` `register` `=` $registers `,` `lane` `=` $lanes `,` `warp` `=` $warps `>`
  }];
}

def Tile_SwizzledAttr : Tile_SharedLayout<"Swizzled", "swizzled"> {
  let summary = "Rows in shared memory, with an XOR swizzle";
  let description = [{
    Within a row, group `g` of `vec` elements lies at position
    `g ^ ((row / perPhase) % maxPhase)`. With `maxPhase = 1` there is no swizzle.

        #tile.swizzled<vec = 8, perPhase = 1, maxPhase = 8, order = [1, 0]>
  }];
  let parameters = (ins "int64_t":$vec, "int64_t":$perPhase, "int64_t":$maxPhase,
                        Tile_List:$order);
}

def Tile_MmaSharedAttr : Tile_SharedLayout<"MmaShared", "mma_shared"> {
  let summary = "The shared layout that TMA writes and `wgmma` reads";
  let description = [{
    The tile is cut into boxes whose rows have `swizzlingByteWidth` bytes (32,
    64 or 128). The rows run along the last dimension, or along the first if
    `transposed`. Width 0 is row-major, in boxes of at most 256 a side.

        #tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>
  }];
  let parameters = (ins "int64_t":$swizzlingByteWidth, "int64_t":$elementBitWidth,
                        DefaultValuedParameter<"bool", "false">:$transposed);
}

def Tile_SharedLinearAttr : Tile_SharedLayout<"SharedLinear", "shared_linear"> {
  let summary = "Any shared layout, by its bases";
  let description = [{
    Lists the coordinates that each digit of the offset adds, fastest first. For
    an extent of odd x 2^k, the basis 2^k stands for the odd digit.

        #tile.shared_linear<offset = [[0, 1], [0, 2], [1, 1], [2, 0]]>  // 6x4
  }];
  let parameters = (ins Tile_Bases:$offset);
}

#endif
