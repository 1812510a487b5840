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
