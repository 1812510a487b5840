// Barriers over a team of GPUs. Included by Ops.td.

def Hopper_TeamOpenOp : Hopper_Op<"team_open"> {
  let summary = "Begin to use one of a team's barriers, and read its epoch";
  let description = [{
    `signals` is this rank's part of the team's symmetric memory, which holds
    `barriers` independent barriers and the addresses of the peers' parts. On
    each rank, one group at a time may have a given `index` open.

    A status is 0 (passed), 1 (timed out), 2 (aborted) or 3 (no such index). A
    barrier that has failed stays so until the host resets the team: it signals
    nothing, and every wait gives the same status at once.

        %b, %status = hopper.team_open %signals[%i] of 128
            : !hopper.team_barrier<8, scope, unicast>
  }];
  let arguments = (ins Hopper_Pointer:$signals, I32:$index, I64Attr:$barriers);
  let results = (outs Hopper_TeamBarrier:$opened, I32:$status);
  let assemblyFormat = [{
    $signals `[` $index `]` `of` $barriers attr-dict `:` qualified(type($opened))
  }];
  let hasVerifier = 1;
}

def Hopper_TeamArriveOp : Hopper_Op<"team_arrive"> {
  let summary = "Tell every rank that this rank's group has arrived";
  let description = [{
    With `release` or `acq_rel`, the earlier accesses of the whole group are
    published at system scope. `producer` is the proxy that made them, beside the
    generic one: `async` also waits for the group's TMA stores to finish, and
    `alias` covers multicast addresses.

        hopper.team_arrive %b release producer async : !hopper.team_barrier<8, scope, unicast>
  }];
  let arguments = (ins Hopper_TeamBarrier:$barrier, Tile_MemoryOrder:$order,
                       DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$producer);
  let assemblyFormat = [{
    $barrier $order (`producer` $producer^)? attr-dict `:` qualified(type($barrier))
  }];
  let hasVerifier = 1;
}

class Hopper_TeamWaitingOp<string mnemonic, dag more, string format>
    : Hopper_Op<mnemonic, [AllTypesMatch<["barrier", "next"]>]> {
  let arguments = !con((ins Hopper_TeamBarrier:$barrier, Optional<I64>:$timeout,
                            Tile_MemoryOrder:$order,
                            DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$consumer), more);
  let results = (outs Hopper_TeamBarrier:$next, I32:$status);
  let assemblyFormat = "$barrier $order " # format # [{
    (`consumer` $consumer^)? (`timeout` $timeout^)? attr-dict `:` qualified(type($barrier))
  }];
  let hasVerifier = 1;
}

def Hopper_TeamWaitOp : Hopper_TeamWaitingOp<"team_wait", (ins), ""> {
  let summary = "Wait until the group of every rank has arrived";
  let description = [{
    Gives the barrier at its next epoch, and a status that all threads of the
    group agree on. The wait fails after `timeout` nanoseconds, by default the
    team's, or when the host sets the abort flag. It then tells the host.

    With `acquire` or `acq_rel`, the later accesses of the whole group see what
    the ranks released. `consumer` is the proxy that makes them, beside the
    generic one.

        %next, %status = hopper.team_wait %b acquire timeout %ns
            : !hopper.team_barrier<8, scope, unicast>
  }];
}

def Hopper_TeamSyncOp : Hopper_TeamWaitingOp<"team_sync",
    (ins DefaultValuedAttr<Hopper_Proxy, "Proxy::Generic">:$producer), "(`producer` $producer^)?"> {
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
