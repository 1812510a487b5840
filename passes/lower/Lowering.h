// The state that lowering rules share. Lowering walks a kernel once, in order, and each op's rule
// appends that op's share of one thread's program to a new `llvm.func`. Rules emit scalar arith and
// math, scf, llvm, nvgpu, nvvm and inline PTX.
#ifndef TILEWRIGHT_PASSES_LOWER_LOWERING_H
#define TILEWRIGHT_PASSES_LOWER_LOWERING_H

#include "dialect/tile/Ops.h"
#include "passes/lower/Elements.h"
#include "passes/target/Target.h"

#include "llvm/Support/JSON.h"

namespace tilewright {
class AlignmentAnalysis;
} // namespace tilewright

namespace tilewright::lower {
using mlir::LogicalResult;
using mlir::Operation;

class Lowering;

/// How each op and each further type is lowered.
class Rules {
public:
  template <typename Op>
  void add(LogicalResult (*rule)(Op, Lowering &)) {
    byOp[mlir::TypeID::get<Op>()] = [rule](Operation *op, Lowering &b) {
      return rule(mlir::cast<Op>(op), b);
    };
  }

  /// Values of the type `T`, which is neither a tile nor a scalar, lower to these plain values.
  template <typename T>
  void addType(SmallVector<Type> (*parts)(T)) {
    byType[mlir::TypeID::get<T>()] = [parts](Type type) { return parts(mlir::cast<T>(type)); };
  }

private:
  friend class Lowering;
  llvm::DenseMap<mlir::TypeID, std::function<LogicalResult(Operation *, Lowering &)>> byOp;
  llvm::DenseMap<mlir::TypeID, std::function<SmallVector<Type>(Type)>> byType;
};

/// A lowered `!tile.shared`.
struct Buffer {
  /// An i32: the bytes from the start of the kernel's shared memory.
  Value offset;
  /// An i32 that is XORed into each element's offset bits; see `AddressMap::swizzleXorBits`.
  Value swizzleXor;
};

class Lowering : public Emitter {
public:
  Lowering(tile::KernelOp kernel, mlir::Block *entry, const Rules &rules,
           const AlignmentAnalysis &alignment);

  const Target target;
  const AlignmentAnalysis &alignment;

  // Values of the kernel, lowered.

  const Elements &elements(Value value) const;
  /// The plain value of each element.
  SmallVector<Value> values(Value value);
  /// The plain value of a scalar; null for a null value.
  Value scalar(Value value);
  Buffer buffer(Value value) const;
  /// Gives `value` its lowering. Doing so again replaces it, so a region can be lowered many times.
  void define(Value value, Elements elements);
  void define(Value value, ValueRange plain) { define(value, plainElements(plain)); }
  void define(Value value, Buffer buffer) {
    define(value, ValueRange{buffer.offset, buffer.swizzleXor});
  }

  // Regions.

  /// Lowers all ops of `block` but its terminator, at the insertion point.
  LogicalResult lowerOps(mlir::Block &block);
  /// Runs `body` with the threads and the barrier of a nested `WarpScope`.
  LogicalResult inScope(tile::WarpScope scope, llvm::function_ref<LogicalResult()> body);
  /// Values cross the edge of an scf region as plain values, with narrow elements packed.
  SmallVector<Type> carriedTypes(TypeRange types);
  SmallVector<Value> carry(ValueRange values);
  void defineCarried(ValueRange values, ValueRange carried);

  // Threads.

  tile::WarpScope scope() const { return currentScope; }
  /// An i32: the thread's number in the scope.
  Value thread() const { return currentThread; }
  /// An i32: the warp's number in the scope. ptxas knows that all lanes agree on it.
  Value warp();
  /// An i32: which copy of its role the scope is.
  Value copy();
  /// The image of the thread's number under a linear map.
  Value threadImage(ArrayRef<Bits> columns) { return linearMap(columns, thread()); }
  /// An i1: whether the thread's number has none of `bits`. Null, for true, if there are none.
  Value threadLacks(Bits bits);
  /// An i1: whether the thread holds the first copy of the elements of a scalar or tile of `type`.
  /// Null if all threads do.
  Value holdsFirstCopy(Type type);
  /// The same for the operands of an op that may differ between warps or threads.
  Value actsIn(mlir::Operation *op, Type type);
  /// The i32 coordinate along `dim` of the element in each register.
  Elements coordinates(const RegisterLayout &layout, unsigned dim);
  void scopeBarrier();
  void warpBarrier();

  // Shared memory.

  /// An `!llvm.ptr<3>` to byte `offset + more` of the kernel's shared memory. Its start is aligned
  /// to 1024 bytes.
  Value sharedPointer(Value offset, int64_t more = 0);
  /// An i32: where this copy of the scope has the memory that `op` was given at `offset`.
  Value ownOffset(Operation *op, int64_t offset);
  /// The bridge to nvgpu: a value of `type` that starts at `pointer`. Its shape must be static.
  Value memrefAt(Value pointer, mlir::MemRefType type);

  // What the host learns.

  /// Adds a line to what `explain` shows.
  void remark(Operation *op, llvm::StringRef kind, llvm::json::Object details);
  llvm::json::Array takeRemarks() { return std::move(remarks); }

private:
  LogicalResult lowerOp(Operation *op);
  /// The warp's number from the scope's first, counting through all copies.
  Value warpFromFirst();

  const Rules &rules;
  std::unordered_map<const void *, Elements> lowered;
  tile::WarpScope currentScope;
  Value blockThread, blockWarp, currentThread, sharedStart;
  llvm::json::Array remarks;
};

/// The name of the kernel's dynamic shared memory.
constexpr llvm::StringLiteral kSharedSymbol = "tilewright_shared";

/// Lowers an elementwise op by calling `compute` with the plain operands of each register.
void mapElements(Operation *op, Lowering &b, llvm::function_ref<Value(ValueRange)> compute);

/// Lowers an op for which `matchRegisters` holds.
LogicalResult relabel(Operation *op, Lowering &b, ElementMap map);

/// The rule for the ops of arith and math.
LogicalResult lowerArithmetic(Operation *op, Lowering &b);

/// The words in which wgmma reads `tile` as its A; none if no product does. They are made where the
/// tile is, because a loop that packed them again would write the registers of a product in flight.
SmallVector<Value> packForProducts(Value tile, Lowering &b);

} // namespace tilewright::lower

#endif
