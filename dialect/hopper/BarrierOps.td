// mbarriers, clusters and fences. Included by Ops.td.

// Only setting an mbarrier up conflicts with its other uses, so those count as reads.
class Hopper_UsedBarriers : Arg<Hopper_Barriers, "", [MemRead<Hopper_SharedMemory>]>;

def Hopper_BarrierInitOp : Hopper_Op<"mbarrier_init", [
    Hopper_OncePerScope, Hopper_LeaderAccess, Hopper_ElementAccess]> {
  let summary = "Make each element of a buffer an mbarrier";
  let description = [{
    A phase of an mbarrier ends when `count` arrivals have been made and all the
    expected bytes have landed. The buffer keeps its memory for the whole kernel.
    `then` gives the second half of the barriers another count.

    `cluster` says that other blocks use these barriers. The compiler then joins
    the cluster after setting them up, and again before the kernel ends.

        %bars = tile.shared_alloc : !tile.shared<4xi64, #line>
        hopper.mbarrier_init %bars count 1 : !tile.shared<4xi64, #line>
  }];
  let arguments = (ins Arg<Hopper_Barriers, "", [MemWrite<Hopper_SharedMemory>]>:$barriers,
                       I64Attr:$count, UnitAttr:$cluster, OptionalAttr<I64Attr>:$upper_count);
  let builders = [OpBuilder<(ins "::mlir::Value":$barriers, "uint64_t":$count,
                                 CArg<"bool", "false">:$cluster), [{
    build($_builder, $_state, barriers, count, cluster, nullptr);
  }]>];
  let assemblyFormat = [{
    $barriers `count` $count (`then` $upper_count^)? (`cluster` $cluster^)? attr-dict
    `:` qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

def Hopper_BarrierInvalOp : Hopper_Op<"mbarrier_inval", [
    Hopper_LeaderAccess, Hopper_ElementAccess]> {
  let summary = "End the use of mbarriers, so that they may be set up again";
  let description = [{ `hopper.mbarrier_inval %bars : !tile.shared<4xi64, #line>` }];
  let arguments = (ins Arg<Hopper_Barriers, "", [MemWrite<Hopper_SharedMemory>]>:$barriers);
  let assemblyFormat = "$barriers attr-dict `:` qualified(type($barriers))";
}

def Hopper_BarrierArriveOp : Hopper_Op<"mbarrier_arrive", [
    Hopper_Ordered, Hopper_ElementAccess, AttrSizedOperandSegments]> {
  let summary = "Arrive at an mbarrier";
  let description = [{
    The `scope`, each `warp` or each `thread` arrives `count` times, and thereby
    releases its earlier accesses. The `leader` arrives without waiting for the
    other threads. `expect` first adds to the bytes that the phase waits for.

    `block` arrives at the same barrier in the block of that rank in the cluster,
    and `everywhere` in all its blocks. Those release only this block's shared memory.

        hopper.mbarrier_arrive %bars[%i] by leader expect %bytes : !tile.shared<4xi64, #line>
  }];
  let arguments = (ins Hopper_UsedBarriers<>:$barriers, I32:$index, Hopper_Party:$by,
                       DefaultValuedOptionalAttr<I64Attr, "1">:$count, Optional<I32>:$expect,
                       Optional<I32>:$block, UnitAttr:$everywhere);
  let assemblyFormat = [{
    $barriers `[` $index `]` `by` $by (`count` $count^)? (`expect` $expect^)? (`block` $block^)?
    (`everywhere` $everywhere^)? attr-dict `:` qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

def Hopper_BarrierExpectOp : Hopper_Op<"mbarrier_expect", [
    Hopper_Ordered, Hopper_OncePerScope, Hopper_ElementAccess]> {
  let summary = "Add to the bytes that an mbarrier's phase waits for, without arriving";
  let description = [{ `hopper.mbarrier_expect %bars[%i], %bytes : !tile.shared<4xi64, #line>` }];
  let arguments = (ins Hopper_UsedBarriers<>:$barriers, I32:$index, I32:$bytes);
  let assemblyFormat = "$barriers `[` $index `]` `,` $bytes attr-dict `:` qualified(type($barriers))";
  let hasVerifier = 1;
}

def Hopper_BarrierWaitOp : Hopper_Op<"mbarrier_wait", [Hopper_Ordered, Hopper_ElementAccess]> {
  let summary = "Wait until an mbarrier's phase of this parity has ended";
  let description = [{
    The first phase has parity 0. On a new barrier, a wait for parity 1 passes.
    With `leader`, only the leader's warp waits.

    `guards` promises that all earlier accesses to those views have ended when
    the wait does, so the compiler adds no barrier on their account.

        hopper.mbarrier_wait %bars[%i] parity %p : !tile.shared<4xi64, #line>
  }];
  let arguments = (ins Hopper_UsedBarriers<>:$barriers, I32:$index, I32:$parity, UnitAttr:$leader,
                       Variadic<Tile_Shared>:$guards);
  let assemblyFormat = [{
    $barriers `[` $index `]` `parity` $parity (`leader` $leader^)? attr-dict
    `:` qualified(type($barriers)) (`guards` $guards^ `:` qualified(type($guards)))?
  }];
  let hasVerifier = 1;
}

def Hopper_FenceOp : Hopper_Op<"fence", [Hopper_Ordered]> {
  let summary = "Order a thread's ordinary accesses against those of TMA and wgmma";
  let description = [{
    The compiler inserts the `shared` and `mbarrier_init` fences. Write a `global`
    one between ordinary accesses and TMA on the same global memory.

        hopper.fence global
  }];
  let arguments = (ins Hopper_Fence:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Hopper_ClusterRankOp : Hopper_Op<"cluster_rank", [Pure]> {
  let summary = "This block's position in its cluster";
  let description = [{ `%rank = hopper.cluster_rank` }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Hopper_ClusterArriveOp : Hopper_Op<"cluster_arrive"> {
  let summary = "Arrive at the barrier of all the cluster's threads";
  let description = [{
    Releases earlier accesses unless it is `relaxed`. Each arrival needs one
    `hopper.cluster_wait` before the next.

        hopper.cluster_arrive relaxed
  }];
  let arguments = (ins UnitAttr:$relaxed);
  let assemblyFormat = "(`relaxed` $relaxed^)? attr-dict";
  let hasVerifier = 1;
}

def Hopper_ClusterWaitOp : Hopper_Op<"cluster_wait"> {
  let summary = "Wait until all the cluster's threads have arrived";
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}
