#ifndef TILEWRIGHT_TILE_BASE_TD
#define TILEWRIGHT_TILE_BASE_TD

include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::tilewright::tile";
  let summary = "Programs on whole tiles, each with an explicit layout";
  let description = [{
    A tile is a builtin tensor whose encoding says which register of which
    thread holds each element. Upstream `arith`, `math` and `scf` work on
    tiles, and reject operands whose layouts differ. `tile.convert_layout` is
    the one op that moves data between layouts. A tensor with no encoding has
    its layout chosen by inference.

    A scalar has the same value in every thread. Pointers are `!llvm.ptr` and
    address global memory. Shared memory is reached through `!tile.shared`
    buffers, which the compiler places and synchronises.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasConstantMaterializer = 1;
  let hasCanonicalizer = 1;
  let extraClassDeclaration = [{
    void registerAttributes();
    void registerTypes();
  }];
}

// The op's result may lie in the very registers of its operands.
def Tile_Renames : NativeOpTrait<"Renames"> { let cppNamespace = "::tilewright::tile"; }

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

#endif
