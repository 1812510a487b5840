// Builds one thread's program, without repeating a computation.
#ifndef TILEWRIGHT_PASSES_LOWER_EMITTER_H
#define TILEWRIGHT_PASSES_LOWER_EMITTER_H

#include "dialect/layout/Bits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/ADT/ScopedHashTable.h"

namespace tilewright::lower {
using mlir::Type;
using mlir::TypeRange;
using mlir::Value;
using mlir::ValueRange;

/// A piece of inline PTX. In `text`, `$0` and up name the results, then the operands. Constraints
/// follow from the types: i1, 16-bit, i32, i64, f32, f64, and pointers (32 bits if shared).
struct Ptx {
  std::string text;
  SmallVector<Type> results = {};
  SmallVector<Value> operands = {};
  /// Empty, or the value that each result's register holds before the PTX runs.
  SmallVector<Value> initial = {};
  /// If set, the text must be one instruction, and runs only where this i1 is true.
  Value predicate = {};
  /// Whether the results depend on the operands alone. If not, the PTX keeps its place among
  /// memory accesses and is never removed.
  bool pure = false;
};

/// An `OpBuilder` whose pure ops are folded and made once, however often they are asked for. A rule
/// can therefore compute what it needs for each register, and the code stays small.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  /// `entry` is the function's first block, where constants go.
  Emitter(mlir::Location loc, mlir::Block *entry);

  Value constant(mlir::TypedAttr value);
  Value integer(int64_t value, Type type);
  Value i32(int64_t value) { return integer(value, getI32Type()); }
  Value boolean(bool value) { return integer(value, getI1Type()); }
  Value zero(Type type);

  /// Any op with no effects, no regions and one result.
  Value pure(mlir::OperationName name, Type result, ValueRange operands,
             mlir::DictionaryAttr attributes = {});
  template <typename Op>
  Value pure(Type result, ValueRange operands, ArrayRef<mlir::NamedAttribute> attributes = {}) {
    return pure(mlir::OperationName(Op::getOperationName(), getContext()), result, operands,
                getDictionaryAttr(attributes));
  }

  /// `binary<arith::AddIOp>(a, b)`, `binary<arith::ShLIOp>(a, 4)`
  template <typename Op>
  Value binary(Value a, Value b) {
    return pure<Op>(a.getType(), {a, b});
  }
  template <typename Op>
  Value binary(Value a, int64_t b) {
    return binary<Op>(a, integer(b, a.getType()));
  }
  Value compare(mlir::arith::CmpIPredicate predicate, Value a, Value b);
  Value isZero(Value a) { return compare(mlir::arith::CmpIPredicate::eq, a, zero(a.getType())); }
  Value select(Value condition, Value ifTrue, Value ifFalse);
  Value bitcast(Value value, Type type);
  /// Extends or truncates an integer.
  Value resize(Value value, Type type, bool isSigned = false);
  /// The AND of two i1, where a null value stands for true.
  Value both(Value a, Value b);
  /// The image of the i32 `input` under a linear map over GF(2).
  Value linearMap(ArrayRef<Bits> columns, Value input);
  /// `pointer` advanced by a signed number of bytes.
  Value advance(Value pointer, Value bytes);
  Value advance(Value pointer, int64_t bytes);
  /// Element `index` of a vector, and a vector from its elements.
  Value extract(Value vector, unsigned index);
  Value vectorOf(ValueRange elements);

  SmallVector<Value> ptx(const Ptx &code);

  /// Emits `body` under an `scf.if`, or directly if `condition` is null.
  void when(Value condition, llvm::function_ref<void()> body);

  /// While one lives, the builder appends to `block`, a block nested at the insertion point. What
  /// is computed there is forgotten afterwards, since it dominates nothing outside.
  class Nested;

private:
  using Key = std::tuple<const void *, mlir::Attribute, Type, Value, Value, Value>;
  using Memo = llvm::ScopedHashTable<Key, Value>;

  mlir::Block *entry;
  llvm::DenseMap<mlir::Attribute, Value> constants;
  Memo memo;
  Memo::ScopeTy outermost{memo};
};

class Emitter::Nested {
public:
  Nested(Emitter &emitter, mlir::Block *block) : guard(emitter), scope(emitter.memo) {
    emitter.setInsertionPointToEnd(block);
  }

private:
  InsertionGuard guard;
  Memo::ScopeTy scope;
};

} // namespace tilewright::lower

#endif
