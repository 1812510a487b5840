// Warp roles, and the named barriers between them. Included by Ops.td.

// Control flow is that of one thread: it enters `roles`, and runs or skips each role in turn. Even an
// empty role takes its warps and meets the others, so both ops have an effect of their own.
class Hopper_WarpSplitOp<string mnemonic, list<Trait> traits>
    : Hopper_Op<mnemonic, traits # [NoTerminator, SingleBlock, Hopper_Ordered, RecursiveMemoryEffects,
                                    DeclareOpInterfaceMethods<RegionBranchOpInterface>]>;

def Hopper_RolesOp : Hopper_WarpSplitOp<"roles", [NoRegionArguments]> {
  let summary = "Split the block's warps into roles that run side by side";
  let description = [{
    Holds only `hopper.role` ops. They take the block's warps in order, each
    starting at a multiple of its own count, or of 4 if that is less. Warps that
    are left over idle. All warps meet before the roles start, and again before
    any op that follows.

        hopper.roles {
          hopper.role "consumer" warps 4 copies 2 registers 232 {
          ^bb0(%copy: i32):
            ...
          }
          hopper.role "producer" warps 1 registers 40 { ... }
        }
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The registers that each thread has at launch.
    int64_t getEntryRegisters();
    /// The budget of each warpgroup of the block; empty if no role has one.
    ::llvm::SmallVector<int64_t> getBudgets();
  }];
}

def Hopper_RoleOp : Hopper_WarpSplitOp<"role", [Tile_WarpScope, HasParent<"RolesOp">]> {
  let summary = "Code that some of the block's warps run";
  let description = [{
    A role is a scope: its layouts span `warps` warps, and its conversions and
    barriers involve no others. It may use scalars, buffers and barriers from
    outside, but no tiles.

    With `copies`, that many such scopes run the same code. The block's optional
    argument tells them apart, and each has its own copy of the buffers that the
    role allocates. `registers` is the budget of each thread (`setmaxnreg`). It
    applies to whole warpgroups, so roles that share one must agree on it.
    `barrier` is the hardware barrier of the first copy, which
    `hopper-assign-barriers` sets.
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$warps,
                       DefaultValuedOptionalAttr<I64Attr, "1">:$copies,
                       OptionalAttr<I64Attr>:$registers, OptionalAttr<I64Attr>:$barrier);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `warps` $warps
    oilist(`copies` $copies | `registers` $registers | `barrier` $barrier)
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getScopeFirstWarp();
    int64_t getScopeWarps() { return int64_t(getWarps()); }
    int64_t getScopeBarrier() { return int64_t(getBarrier().value_or(0)); }
    /// The warp after those of the last copy.
    int64_t getEndWarp() { return getScopeFirstWarp() + int64_t(getWarps() * getCopies()); }
  }];
}

def Hopper_NamedBarrierOp : Hopper_Op<"named_barrier", [MemoryEffects<[MemAlloc]>]> {
  let summary = "One of the block's 16 hardware barriers";
  let description = [{
    It completes when every thread of every role that uses it has arrived once.
    Give `threads` only if some copies of a role stay away. `id` and `threads`
    are set by `hopper-assign-barriers`.

        %free = hopper.named_barrier "the query buffer is free"
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$threads, OptionalAttr<I64Attr>:$id);
  let results = (outs Hopper_NamedBarrier:$result);
  let assemblyFormat = "$name oilist(`threads` $threads | `id` $id) attr-dict";
}

def Hopper_NamedSyncOp : Hopper_Op<"named_sync"> {
  let summary = "Arrive at a named barrier, and wait until it completes";
  let description = [{ `hopper.named_sync %free` }];
  let arguments = (ins Hopper_NamedBarrier:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Hopper_NamedArriveOp : Hopper_Op<"named_arrive"> {
  let summary = "Arrive at a named barrier, and go on";
  let description = [{
    What the scope did before is visible to those that wait. It must not arrive
    again until the barrier has completed.

        hopper.named_arrive %free
  }];
  let arguments = (ins Hopper_NamedBarrier:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Hopper_TurnsOp : Hopper_Op<"turns", [MemoryEffects<[MemAlloc]>]> {
  let summary = "A ring in which two or three warpgroups take turns";
  let description = [{
    The members are the roles that use the ring, and their copies, in order.
    Each is one warpgroup, and all take the same number of turns. A member waits
    on its own named barrier, and passes the turn by arriving at the others'.
    The compiler adds the arrivals that give the first member the first turn,
    and those that leave the barriers balanced when the roles end.

    A `disabled` ring is removed, with its waits and passes. `id`, the first
    member's barrier, is set by `hopper-assign-barriers`.

        %ring = hopper.turns
        ...
        hopper.turn_wait %ring
        %s = hopper.wgmma %q, %k : ...
        hopper.turn_pass %ring
  }];
  let arguments = (ins UnitAttr:$disabled, OptionalAttr<I64Attr>:$id);
  let results = (outs Hopper_Turns:$result);
  let assemblyFormat = "oilist(`disabled` $disabled | `id` $id) attr-dict";
}

def Hopper_TurnWaitOp : Hopper_Op<"turn_wait"> {
  let summary = "Wait for this warpgroup's turn";
  let description = [{ `hopper.turn_wait %ring` }];
  let arguments = (ins Hopper_Turns:$ring);
  let assemblyFormat = "$ring attr-dict";
}

def Hopper_TurnPassOp : Hopper_Op<"turn_pass"> {
  let summary = "End this warpgroup's turn";
  let description = [{ `hopper.turn_pass %ring` }];
  let arguments = (ins Hopper_Turns:$ring);
  let assemblyFormat = "$ring attr-dict";
}
