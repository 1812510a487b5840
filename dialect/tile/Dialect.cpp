#include "dialect/tile/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

#include "dialect/tile/Dialect.cpp.inc"
#include "dialect/tile/Enums.cpp.inc"
#include "dialect/tile/Scope.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/tile/Ops.cpp.inc"

namespace tilewright::tile {
namespace {

/// Prints each layout once, at the top of the file.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &name) const override {
    if (isa<BlockedAttr>(attribute))
      name << "blocked";
    else if (isa<MmaAttr>(attribute))
      name << "mma";
    else if (isa<LinearAttr>(attribute))
      name << "linear";
    else if (isa<SharedLayoutAttr>(attribute))
      name << "shared";
    else
      return AliasResult::NoAlias;
    return AliasResult::FinalAlias;
  }
};

} // namespace

void TileDialect::initialize() {
  registerAttributes();
  registerTypes();
  addOperations<
#define GET_OP_LIST
#include "dialect/tile/Ops.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

} // namespace tilewright::tile
