// Triton's dialects, for reading only. Layouts parse straight into the tile dialect's attributes.
#ifndef TILEWRIGHT_DIALECT_TRITON_DIALECTS_H
#define TILEWRIGHT_DIALECT_TRITON_DIALECTS_H

#include "mlir/IR/Dialect.h"

namespace tilewright::triton {

/// What the four dialects share: one set of attributes and types, whichever prefix they are
/// written with, and the handling of ops that they do not define.
class ReadOnlyDialect : public mlir::Dialect {
public:
  mlir::Attribute parseAttribute(mlir::DialectAsmParser &parser, mlir::Type) const override;
  mlir::Type parseType(mlir::DialectAsmParser &parser) const override;
  void printType(mlir::Type type, mlir::DialectAsmPrinter &printer) const override;
  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef) const override;

protected:
  ReadOnlyDialect(llvm::StringRef name, mlir::MLIRContext *context, mlir::TypeID id);
};

struct CoreDialect : ReadOnlyDialect {
  explicit CoreDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "tt"; }
};

struct GpuDialect : ReadOnlyDialect {
  explicit GpuDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "ttg"; }
};

struct NvidiaDialect : ReadOnlyDialect {
  explicit NvidiaDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "ttng"; }
};

/// The former name of `ttg`. It defines no op: see `currentName`.
struct ClassicGpuDialect : ReadOnlyDialect {
  explicit ClassicGpuDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "triton_gpu"; }
};

/// The op that has replaced one of earlier releases of Triton, if there is one.
std::optional<mlir::RegisteredOperationName> currentName(mlir::OperationName name);

/// The rest of a sentence that starts with the name of an op which cannot be imported.
std::string unsupportedOpText(llvm::StringRef name);

/// A padded layout is read as a dictionary with this one field: a swizzle that spreads elements
/// over the banks in much the same way. Only a reinterpretation of the buffer can tell them apart.
constexpr llvm::StringLiteral kPadded = "padded";

/// Parses the fields of the layout `kind`, from its `<` on. Null after an error.
mlir::Attribute parseLayout(mlir::AsmParser &parser, llvm::StringRef kind, llvm::SMLoc place,
                            bool classic);

} // namespace tilewright::triton

MLIR_DECLARE_EXPLICIT_TYPE_ID(tilewright::triton::CoreDialect)
MLIR_DECLARE_EXPLICIT_TYPE_ID(tilewright::triton::GpuDialect)
MLIR_DECLARE_EXPLICIT_TYPE_ID(tilewright::triton::NvidiaDialect)
MLIR_DECLARE_EXPLICIT_TYPE_ID(tilewright::triton::ClassicGpuDialect)

#endif
