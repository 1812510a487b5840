// Pipelines: rings of stages that pass from a producer to consumers. Included by Ops.td.

def Hopper_RingInitOp : Hopper_Op<"ring_init"> {
  let summary = "Set up the mbarriers of a ring of stages";
  let description = [{
    A ring of N stages has 2N barriers. Barrier `i` says that stage `i` is full,
    and the copies that fill it signal it. Barrier `N + i` says that it is free.
    `holds` lists the stages' buffers. The compiler derives all counts from the
    scopes that use the ring.

    Each stage is released by every role that releases any, or by `consumers` of
    them. With `multicast`, a stage is free once all blocks of the cluster have
    released it.

        hopper.ring_init %bars : !tile.shared<6xi64, #line>
            holds %a : !tile.shared<64x64xf16, #s, slots = 3>
  }];
  let arguments = (ins Hopper_Barriers:$barriers, Variadic<Tile_Shared>:$holds,
                       OptionalAttr<I64Attr>:$consumers, UnitAttr:$multicast);
  let assemblyFormat = [{
    $barriers (`consumers` $consumers^)? (`multicast` $multicast^)? attr-dict
    `:` qualified(type($barriers)) (`holds` $holds^ `:` qualified(type($holds)))?
  }];
  let hasVerifier = 1;
}

class Hopper_RingTakeOp<string mnemonic> : Hopper_Op<mnemonic> {
  let arguments = (ins Hopper_Barriers:$barriers, I32:$stage, I32:$lap, Variadic<Tile_Shared>:$guards);
  let assemblyFormat = [{
    $barriers `[` $stage `]` `lap` $lap attr-dict `:` qualified(type($barriers))
    (`guards` $guards^ `:` qualified(type($guards)))?
  }];
}

class Hopper_RingPassOp<string mnemonic> : Hopper_Op<mnemonic> {
  let arguments = (ins Hopper_Barriers:$barriers, I32:$stage);
  let assemblyFormat = "$barriers `[` $stage `]` attr-dict `:` qualified(type($barriers))";
}

def Hopper_RingAcquireOp : Hopper_RingTakeOp<"ring_acquire"> {
  let summary = "Wait until a stage is free to be filled";
  let description = [{
    `lap` is the parity of the laps made around the ring, and `guards` lists the
    stage's slots.

        hopper.ring_acquire %bars[%i] lap %lap : !tile.shared<6xi64, #line>
            guards %slot : !tile.shared<64x64xf16, #s>
  }];
}

def Hopper_RingCommitOp : Hopper_RingPassOp<"ring_commit"> {
  let summary = "Pass a stage to the consumers, for when its copies have landed";
}

def Hopper_RingWaitOp : Hopper_RingTakeOp<"ring_wait"> {
  let summary = "Wait until a stage is full";
}

def Hopper_RingReleaseOp : Hopper_RingPassOp<"ring_release"> {
  let summary = "Give a stage back to the producer";
}

// These three need no positions, so passes can move them. hopper-count-stages rewrites them.

def Hopper_ProduceOp : Hopper_Op<"produce", [NoTerminator, SingleBlock]> {
  let summary = "Fill a ring's next stage";
  let description = [{
    Acquires the stage, runs the region, and commits the stage. The region's
    arguments are the stage's number and a slot of each buffer that the ring holds.

    `early` says that the op may run in an earlier iteration of its loop, and
    `anytime` that it may run as soon as the kernel starts. `tile-split-roles` uses these.

        hopper.produce %bars early : !bars {
        ^bb0(%stage: i32, %slot: !tile.shared<64x64xf16, #s>):
          hopper.async_copy %p to %slot : tensor<64x64x!llvm.ptr> to !tile.shared<64x64xf16, #s>
        }
  }];
  let arguments = (ins Hopper_Barriers:$barriers, UnitAttr:$early, UnitAttr:$anytime);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $barriers oilist(`early` $early | `anytime` $anytime) attr-dict
    `:` qualified(type($barriers)) $region
  }];
  let hasVerifier = 1;
}

def Hopper_ConsumeOp : Hopper_Op<"consume"> {
  let summary = "Wait until a ring's next stage is full, and give its slots";
  let description = [{ `%slot = hopper.consume %bars : !bars to !tile.shared<64x64xf16, #s>` }];
  let arguments = (ins Hopper_Barriers:$barriers);
  let results = (outs Variadic<Tile_OneBuffer>:$slots);
  let assemblyFormat = [{
    $barriers attr-dict `:` qualified(type($barriers)) `to` qualified(type($slots))
  }];
  let hasVerifier = 1;
}

def Hopper_RetireOp : Hopper_Op<"retire"> {
  let summary = "Release the oldest stage that `hopper.consume` has given";
  let description = [{
    With `keep`, it does so only if more than that many stages are held.

        hopper.retire %bars keep 1 : !bars
  }];
  let arguments = (ins Hopper_Barriers:$barriers, OptionalAttr<I64Attr>:$keep);
  let assemblyFormat = "$barriers (`keep` $keep^)? attr-dict `:` qualified(type($barriers))";
  let hasVerifier = 1;
}

def Hopper_ScalarStoreOp : Hopper_Op<"scalar_store", [
    Hopper_OncePerScope, Hopper_LeaderAccess, Hopper_ElementAccess]> {
  let summary = "Have the leader write one element of a one-dimensional buffer";
  let description = [{ `hopper.scalar_store %x, %buffer[%i] : i32, !tile.shared<4xi32, #line>` }];
  let arguments = (ins Tile_Scalar:$value, Hopper_Filled<>:$buffer, I32:$index);
  let assemblyFormat = [{
    $value `,` $buffer `[` $index `]` attr-dict `:` type($value) `,` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Hopper_ScalarLoadOp : Hopper_Op<"scalar_load", [Hopper_ElementAccess]> {
  let summary = "Read one element of a one-dimensional buffer";
  let description = [{ `%x = hopper.scalar_load %buffer[%i] : !tile.shared<4xi32, #line> to i32` }];
  let arguments = (ins Hopper_Drained<>:$buffer, I32:$index);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "$buffer `[` $index `]` attr-dict `:` qualified(type($buffer)) `to` type($result)";
  let hasVerifier = 1;
}
