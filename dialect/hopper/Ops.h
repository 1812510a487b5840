// The ops and types of the hopper dialect.
#ifndef TILEWRIGHT_DIALECT_HOPPER_OPS_H
#define TILEWRIGHT_DIALECT_HOPPER_OPS_H

#include "dialect/layout/compute/Wgmma.h"
#include "dialect/tile/Ops.h"

namespace tilewright::hopper {

/// The state of barriers and of the queues of asynchronous ops.
struct Signals : mlir::SideEffects::Resource::Base<Signals> {
  llvm::StringRef getName() final { return "signals"; }
};

/// How the end of an asynchronous access is awaited. All but `Copies` use the async proxy.
enum class Queue {
  /// Groups of cp.async.
  Copies,
  /// Groups of TMA and bulk stores.
  Stores,
  /// Groups of wgmma.
  Products,
  /// The mbarrier that the op signals.
  Barrier,
};

/// What an op does to a queue, in this order. It may do several of these.
struct Asynchrony {
  Queue queue;
  /// Its accesses to shared memory begin here, and go on until they are awaited.
  bool starts = false;
  /// It closes a group of the accesses started so far.
  bool commits = false;
  /// It waits for all groups but this many of the newest.
  std::optional<int64_t> leaves = std::nullopt;

  static Asynchrony starting(Queue queue) { return {queue, true}; }
  static Asynchrony committing(Queue queue) { return {queue, false, true}; }
  static Asynchrony waiting(Queue queue, int64_t leaves) { return {queue, false, false, leaves}; }
};

/// The mbarrier that a copy signals. Both values are null if it signals none.
struct Signal {
  mlir::Value barriers, index;
};

// The traits of Base.td.
template <typename Op>
struct OncePerScope : mlir::OpTrait::TraitBase<Op, OncePerScope> {};
template <typename Op>
struct LeaderAccess : mlir::OpTrait::TraitBase<Op, LeaderAccess> {};
template <typename Op>
struct ElementAccess : mlir::OpTrait::TraitBase<Op, ElementAccess> {};

/// On a `tile.thread_id`: the name of the role that it stands in.
constexpr llvm::StringLiteral kRole = "hopper.role";

bool isBarriersType(mlir::Type type);

/// The most arrivals, and the most bytes, that one phase of an mbarrier can wait for.
constexpr int64_t kMaxBarrierCount = (1 << 20) - 1;

/// Checks that `index`, if it is a constant, picks an element of a one-dimensional buffer.
mlir::LogicalResult verifyIndex(mlir::Operation *op, mlir::Value buffer, mlir::Value index);

/// Checks that `buffer` is consecutive bytes, and that its first `bytes` (or all, for null) are
/// whole, aligned units of 16.
mlir::LogicalResult verifyConsecutive(mlir::Operation *op, tile::SharedType buffer,
                                      mlir::Value bytes);

/// The blocks in a cluster of the kernel around `op`.
int64_t clusterSizeAt(mlir::Operation *op);

/// The groups of warps that run the code of `scope`: 1, unless it is a role with copies.
int64_t copiesOf(mlir::Operation *scope);

/// The scopes in which `value` is used, in the order of their warps.
SmallVector<tile::WarpScope> scopesUsing(mlir::Value value);

} // namespace tilewright::hopper

#include "dialect/hopper/Dialect.h.inc"
#include "dialect/hopper/Enums.h.inc"
#include "dialect/hopper/Interfaces.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/hopper/Types.h.inc"
#define GET_OP_CLASSES
#include "dialect/hopper/Ops.h.inc"

namespace tilewright::hopper {

/// The op that sets these barriers up as a ring, or null; and the stages of such a ring.
RingInitOp ringOf(mlir::Value barriers);
int64_t stagesOf(mlir::Value barriers);

} // namespace tilewright::hopper

#endif
