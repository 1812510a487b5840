// Barriers over a team of GPUs. Included by Ops.td.

def Hopper_TeamOpenOp : Hopper_Op<"team_open"> {
  let summary = "Begin to use one of a team's barriers, and read its epoch";
  let description = [{
    `signals` is this rank's part of the team's symmetric memory, which holds
    `barriers` independent barriers and the addresses of the peers' parts. On
    each rank, one group at a time may have a given `index` open.

    A status is 0 (passed), 1 (timed out), 2 (aborted), 3 (no such index), 4 (a
    fabric operation failed) or 5 (pending: see `hopper.team_wait`). A barrier that
    has failed stays so until the host resets the team: it signals nothing, and
    every wait gives the same status at once.

    The fabric transports need `scratch`, with four elements for each group in the
    scope. Nothing else may use it, and it keeps its memory for the whole kernel.

        %b, %status = hopper.team_open %signals[%i] of 128
            : !hopper.team_barrier<8, scope, unicast>
  }];
  let arguments = (ins Hopper_Pointer:$signals, I32:$index, I64Attr:$barriers,
                       Optional<Hopper_Barriers>:$scratch);
  let results = (outs Hopper_TeamBarrier:$opened, I32:$status);
  let assemblyFormat = [{
    $signals `[` $index `]` `of` $barriers attr-dict `:` qualified(type($opened))
    (`scratch` $scratch^ `:` qualified(type($scratch)))?
  }];
  let hasVerifier = 1;
}

def Hopper_TeamPutOp : Hopper_Op<"team_put", [
    Hopper_OncePerScope, MemoryEffects<[MemWrite<Hopper_Signals>, MemWrite<Hopper_GlobalMemory>]>]> {
  let summary = "Send the first bytes of a row-major buffer to a logical endpoint";
  let description = [{
    The barrier has a fabric transport, and its group is the scope. The op ends
    once the buffer has been read. The barrier's next arrival, or its closing,
    waits for the write. With `multimem` the endpoint is a multicast one.

    `bytes` is a multiple of 16; for 0, nothing happens. The barrier fails if the
    fabric reports an error, or if `offset` is negative or no multiple of 16. A
    barrier that has failed sends nothing.

        hopper.team_put %b, %buffer to %endpoint[%offset] bytes %n
            : !hopper.team_barrier<8, scope, fabric>, !tile.shared<1024xf32, #line>
  }];
  let arguments = (ins Hopper_TeamBarrier:$barrier, Hopper_Drained<>:$buffer, I32:$endpoint,
                       I64:$offset, I32:$bytes, UnitAttr:$multimem);
  let assemblyFormat = [{
    $barrier `,` $buffer `to` $endpoint `[` $offset `]` `bytes` $bytes (`multimem` $multimem^)?
    attr-dict `:` qualified(type($barrier)) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Hopper_TeamArriveOp : Hopper_Op<"team_arrive"> {
  let summary = "Tell every rank that this rank's group has arrived";
  let description = [{
    With `release` or `acq_rel`, the earlier accesses of the whole group are
    published at system scope. `producer` is the proxy that made them, beside the
    generic one: `async` also waits for the group's TMA stores to finish, `alias`
    covers multicast addresses, and `fabric` covers puts. `consumer` is the proxy
    of the accesses after the wait. If either is `fabric`, the arrival and the wait
    each hold half of the fence, so both must name the pair.

        hopper.team_arrive %b release producer async : !hopper.team_barrier<8, scope, unicast>
  }];
  let arguments = (ins Hopper_TeamBarrier:$barrier, Tile_MemoryOrder:$order,
                       DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$producer,
                       DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$consumer);
  let assemblyFormat = [{
    $barrier $order (`producer` $producer^)? (`consumer` $consumer^)? attr-dict
    `:` qualified(type($barrier))
  }];
  let hasVerifier = 1;
}

class Hopper_TeamWaitingOp<string mnemonic, dag more, string format>
    : Hopper_Op<mnemonic, [AllTypesMatch<["barrier", "next"]>]> {
  let arguments = !con((ins Hopper_TeamBarrier:$barrier, Optional<I64>:$timeout,
                            Tile_MemoryOrder:$order,
                            DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$consumer,
                            DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$producer,
                            UnitAttr:$cycles, UnitAttr:$may_retry), more);
  let results = (outs Hopper_TeamBarrier:$next, I32:$status);
  let assemblyFormat = "$barrier $order " # format # [{
    (`producer` $producer^)? (`consumer` $consumer^)? (`timeout` $timeout^)? (`cycles` $cycles^)?
    (`may_retry` $may_retry^)? attr-dict `:` qualified(type($barrier))
  }];
  let hasVerifier = 1;
}

def Hopper_TeamWaitOp : Hopper_TeamWaitingOp<"team_wait", (ins UnitAttr:$again),
                                             "(`again` $again^)?"> {
  let summary = "Wait until the group of every rank has arrived";
  let description = [{
    Gives the barrier at its next epoch, and a status that all threads of the
    group agree on. The wait fails after `timeout` nanoseconds, by default the
    team's, or when the host sets the abort flag. It then tells the host. With
    `cycles`, the timeout counts clock cycles. The largest i64 means never.

    With `may_retry`, running out of time leaves the barrier pending, which is no
    failure yet. A wait with `again` takes it up, and passes at once if nothing is
    pending. Any other wait, or closing, makes it a timeout.

    With `acquire` or `acq_rel`, the later accesses of the whole group see what
    the ranks released. `consumer` is the proxy that makes them, beside the
    generic one, and `producer` is as at the arrival.

        %next, %status = hopper.team_wait %b acquire timeout %ns
            : !hopper.team_barrier<8, scope, unicast>
  }];
}

def Hopper_TeamSyncOp : Hopper_TeamWaitingOp<"team_sync", (ins), ""> {
  let summary = "`team_arrive` and then `team_wait`, each with its half of the order";
  let description = [{
        %next, %status = hopper.team_sync %b acq_rel producer alias
            : !hopper.team_barrier<8, warp, multimem>
  }];
}

def Hopper_TeamCloseOp : Hopper_Op<"team_close"> {
  let summary = "Write a barrier's epoch back, for whoever opens it next";
  let description = [{ `hopper.team_close %next : !hopper.team_barrier<8, scope, unicast>` }];
  let arguments = (ins Hopper_TeamBarrier:$barrier);
  let assemblyFormat = "$barrier attr-dict `:` qualified(type($barrier))";
  let hasVerifier = 1;
}
