// Asynchronous copies: cp.async, TMA and bulk copies. Included by Ops.td.

class Hopper_QueueOp<string mnemonic, string asynchrony, list<Trait> traits = [], code methods = "">
    : Hopper_Op<mnemonic, traits # [Hopper_AsyncOp, Hopper_Ordered]> {
  let extraClassDeclaration =
      "Asynchrony getAsynchrony() { return Asynchrony::" # asynchrony # "; }" # methods;
}

// A copy that the leader hands to TMA.
class Hopper_LeaderCopyOp<string mnemonic, string queue, code methods = "">
    : Hopper_QueueOp<mnemonic, "starting(Queue::" # queue # ")", [
        Hopper_CopyOp, Hopper_OncePerScope, Hopper_LeaderAccess, AttrSizedOperandSegments], methods>;

class Hopper_LeaderLoadOp<string mnemonic> : Hopper_LeaderCopyOp<mnemonic, "Barrier", [{
  Signal getSignal() { return {getBarriers(), getIndex()}; }
  bool reachesOtherBlocks() { return bool(getMulticast()); }
}]>;

class Hopper_Filled : Arg<Tile_OneBuffer, "", [MemWrite<Hopper_SharedMemory>]>;
class Hopper_Drained : Arg<Tile_OneBuffer, "", [MemRead<Hopper_SharedMemory>]>;

// cp.async

def Hopper_AsyncCopyOp : Hopper_QueueOp<"async_copy", "starting(Queue::Copies)",
    [Hopper_CopyOp, Tile_MaskLike<"pointers", "mask">],
    "::mlir::Type getCopiedTile() { return getPointers().getType(); }"> {
  let summary = "Start copying a tile from global memory to a buffer, with cp.async";
  let description = [{
    Where `mask` is false, nothing is read and zero is written. `prefix` promises
    that in each aligned run of neighbours the true elements come first, which
    keeps the copies wide at a ragged edge.

    Each copy moves `bits`: 32, 64 or 128. The default is the most that the layouts
    and the proven alignment allow; below 32, plain loads and stores do the work.

        hopper.async_copy %p mask %m to %buffer cache global
            : tensor<64x64x!llvm.ptr, #l> to !tile.shared<64x64xf16, #s>
  }];
  let arguments = (ins Arg<Tile_Pointers, "", [MemRead<Hopper_GlobalMemory>]>:$pointers,
                       Hopper_Filled<>:$buffer, Optional<Tile_Mask>:$mask, UnitAttr:$prefix,
                       OptionalAttr<I64Attr>:$bits, OptionalAttr<Tile_CacheMode>:$cache,
                       OptionalAttr<Tile_Eviction>:$evict);
  let assemblyFormat = [{
    $pointers (`mask` $mask^)? (`prefix` $prefix^)? `to` $buffer (`bits` $bits^)? (`cache` $cache^)?
    (`evict` $evict^)? attr-dict `:` type($pointers) `to` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Hopper_AsyncCommitOp : Hopper_QueueOp<"async_commit", "committing(Queue::Copies)"> {
  let summary = "Close a group of the cp.async copies started so far; it may be empty";
  let assemblyFormat = "attr-dict";
}

def Hopper_AsyncWaitOp : Hopper_QueueOp<"async_wait",
                                            "waiting(Queue::Copies, int64_t(getPending()))"> {
  let summary = "Wait for all groups of cp.async copies but the newest few";
  let description = [{ `hopper.async_wait pending 2` }];
  let arguments = (ins I64Attr:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
  let hasVerifier = 1;
}

def Hopper_AsyncArriveOp : Hopper_Op<"async_arrive", [Hopper_Ordered, Hopper_ElementAccess]> {
  let summary = "Hold an mbarrier's phase open until the cp.async copies started so far have landed";
  let description = [{
    With `counted`, each thread instead makes one of the barrier's arrivals then.

        hopper.async_arrive %bars[%i] : !tile.shared<4xi64, #line>
  }];
  let arguments = (ins Hopper_UsedBarriers<>:$barriers, I32:$index, UnitAttr:$counted);
  let assemblyFormat = [{
    $barriers `[` $index `]` (`counted` $counted^)? attr-dict `:` qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

// TMA

def Hopper_DescriptorAtOp : Hopper_Op<"descriptor_at", [Hopper_Ordered]> {
  let summary = "The descriptor that lies at an address in global memory";
  let description = [{
    The 128 bytes there must have been encoded for this type. The op includes the
    fence that makes TMA see their latest contents.

        %d = hopper.descriptor_at %p : !hopper.descriptor<!tile.shared<64x64xf16, #s>, rank = 2>
  }];
  let arguments = (ins Hopper_Pointer:$address);
  let results = (outs Hopper_Descriptor:$result);
  let assemblyFormat = "$address attr-dict `:` qualified(type($result))";
}

def Hopper_MakeDescriptorOp : Hopper_Op<"make_descriptor", [Pure, SameVariadicOperandSize]> {
  let summary = "Describe a tensor that is known only at run time";
  let description = [{
    Extents are at least 1, and strides count elements. The stride of the tile's
    fastest dimension is taken to be 1. The address and the other strides are
    multiples of 16 bytes; if they are not, a copy through the result faults.
    Stores write rows in whole units of 16 bytes.

    The result is a value like any other, which loops and branches may carry.
    `hopper-place-descriptors` finds its memory, and moves the op out of the loops
    that do not change it, unless it is `rare`.

        %d = hopper.make_descriptor %p shape [%rows, %columns] strides [%stride, %one]
            : !hopper.descriptor<!tile.shared<64x64xf16, #s>, rank = 2>
  }];
  let arguments = (ins Hopper_Pointer:$base, Variadic<I32>:$shape, Variadic<I64>:$strides,
                       UnitAttr:$rare);
  let results = (outs Hopper_Descriptor:$result);
  let assemblyFormat = [{
    $base `shape` ` ` `[` $shape `]` `strides` ` ` `[` $strides `]` (`rare` $rare^)? attr-dict
    `:` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Hopper_WriteDescriptorOp : Hopper_Op<"write_descriptor", [
    Hopper_Ordered, Hopper_OncePerScope, Hopper_LeaderAccess, AttrSizedOperandSegments]> {
  let summary = "A `hopper.make_descriptor` that has been given its memory";
  let description = [{
    `scratch` is global memory with `slots` descriptors for each block of the grid.
    The op owns those from `slot` on: one more than it has `kept` descriptors, for
    each copy of its role. It takes one that holds none of those.

    The leader first waits until its copies have read their descriptors, which
    closes a group of stores. Its warp then puts the new one together in `staging`,
    a buffer of 128 bytes, and publishes it with the tensormap fences.

        %d = hopper.write_descriptor %p shape [%n] strides [%one] to %scratch slot 0 of 2
            via %staging keeping %old : !descriptor : !tile.shared<32xi32, #line>, !descriptor
  }];
  let arguments = (ins Hopper_Pointer:$base, Variadic<I32>:$shape, Variadic<I64>:$strides,
                       Hopper_Pointer:$scratch, Hopper_Filled<>:$staging,
                       Variadic<Hopper_Descriptor>:$kept, I64Attr:$slot, I64Attr:$slots);
  let results = (outs Hopper_Descriptor:$result);
  let assemblyFormat = [{
    $base `shape` ` ` `[` $shape `]` `strides` ` ` `[` $strides `]` `to` $scratch `slot` $slot
    `of` $slots `via` $staging (`keeping` $kept^ `:` qualified(type($kept)))? attr-dict
    `:` qualified(type($staging)) `,` qualified(type($result))
  }];
  let extraClassDeclaration = [{
    /// The size of a descriptor, and the alignment of the memory in which it is edited.
    static constexpr int64_t kBytes = 128;
  }];
  let hasVerifier = 1;
}

def Hopper_DescriptorPrefetchOp : Hopper_Op<"descriptor_prefetch", [Hopper_Ordered]> {
  let summary = "Bring a descriptor into TMA's cache ahead of its first use";
  let arguments = (ins Hopper_Descriptor:$descriptor);
  let assemblyFormat = "$descriptor attr-dict `:` qualified(type($descriptor))";
}

def Hopper_TmaLoadOp : Hopper_LeaderLoadOp<"tma_load"> {
  let summary = "Start copying a tile of a tensor to a buffer, with TMA";
  let description = [{
    The coordinates are those of the tile's first element, and may lie outside the
    tensor. All the buffer's bytes count on the mbarrier, which must expect them.
    A tile that one box cannot cover takes several instructions.

    `multicast` delivers the tile, and the bytes, to the same places in each block
    of the cluster whose bit is set. `evict` names an L2 policy, and `policy` gives
    one as a value. `cta_group` 2 needs sm_100a.

        hopper.tma_load %d[%row, %column] to %buffer signal %bars[%i] evict first
            : !descriptor, !tile.shared<64x64xf16, #s>, !tile.shared<4xi64, #line>
  }];
  let arguments = (ins Arg<Hopper_Descriptor, "", [MemRead<Hopper_GlobalMemory>]>:$descriptor,
                       Variadic<I32>:$coordinates, Hopper_Filled<>:$buffer,
                       Hopper_UsedBarriers<>:$barriers, I32:$index, Optional<I16>:$multicast,
                       Optional<I64>:$policy, OptionalAttr<Tile_Eviction>:$evict,
                       OptionalAttr<I64Attr>:$cta_group);
  let assemblyFormat = [{
    $descriptor `[` $coordinates `]` `to` $buffer `signal` $barriers `[` $index `]`
    (`multicast` $multicast^)? (`policy` $policy^)? (`evict` $evict^)? (`cta_group` $cta_group^)?
    attr-dict `:` qualified(type($descriptor)) `,` qualified(type($buffer)) `,`
    qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

def Hopper_TmaStoreOp : Hopper_LeaderCopyOp<"tma_store", "Stores",
    "bool hasOrdinaryAccesses() { return bool(getEdge()); }"> {
  let summary = "Start copying a buffer to a tile of a tensor, or reducing it into one, with TMA";
  let description = [{
    Elements past the tensor's end are dropped. Coordinates must not be negative.

    The hardware clips rows to whole units of 16 bytes. A tensor whose rows end
    within one needs `edge`: its address, extents and strides in elements, with
    which threads store the last few elements. Without that, a launch refuses it.

        hopper.tma_store %buffer to %d[%row, %column] reduce add
            : !tile.shared<64x64xf16, #s>, !descriptor
  }];
  let arguments = (ins Hopper_Drained<>:$buffer,
                       Arg<Hopper_Descriptor, "", [MemWrite<Hopper_GlobalMemory>]>:$descriptor,
                       Variadic<I32>:$coordinates, Optional<I64>:$policy,
                       Optional<Hopper_Pointer>:$edge, Variadic<I64>:$extents,
                       Variadic<I64>:$strides, OptionalAttr<Hopper_Reduction>:$reduce,
                       OptionalAttr<Tile_Eviction>:$evict);
  let assemblyFormat = [{
    $buffer `to` $descriptor `[` $coordinates `]` (`reduce` $reduce^)? (`policy` $policy^)?
    (`evict` $evict^)? (`edge` $edge^ `[` $extents `]` `[` $strides `]`)? attr-dict
    `:` qualified(type($buffer)) `,` qualified(type($descriptor))
  }];
  let hasVerifier = 1;
}

def Hopper_StorePartOp : Hopper_Op<"store_part", [Hopper_OncePerScope, Hopper_LeaderAccess,
                                                  SameVariadicOperandSize]> {
  let summary = "Store or reduce the part of a buffer that TMA cannot, with ordinary instructions";
  let description = [{
    The part runs from `begins` up to `ends` along each dimension, within the
    buffer, and may be empty. `address` is where the buffer's first element would
    go, and strides count elements. The reductions are those of `hopper.tma_store`.
    The leader's warp does the work, one element at a time.

        hopper.store_part %buffer from [%zero, %i] to [%m, %n] at %p strides [%stride, %one]
            reduce max signed : !tile.shared<64x64xi32, #s>
  }];
  let arguments = (ins Hopper_Drained<>:$buffer,
                       Arg<Hopper_Pointer, "", [MemWrite<Hopper_GlobalMemory>]>:$address,
                       Variadic<I32>:$begins, Variadic<I32>:$ends, Variadic<I64>:$strides,
                       OptionalAttr<Hopper_Reduction>:$reduce, UnitAttr:$is_signed);
  let assemblyFormat = [{
    $buffer `from` ` ` `[` $begins `]` `to` ` ` `[` $ends `]` `at` $address
    `strides` ` ` `[` $strides `]` (`reduce` $reduce^)? (`signed` $is_signed^)? attr-dict
    `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

// Bulk copies

def Hopper_BulkLoadOp : Hopper_LeaderLoadOp<"bulk_load"> {
  let summary = "Start copying consecutive bytes of global memory to a row-major buffer";
  let description = [{
    Copies the whole buffer, or its first `bytes`. The address and the size are
    multiples of 16. The other options are those of `hopper.tma_load`.

        hopper.bulk_load %p to %buffer signal %bars[%i]
            : !tile.shared<1024xf32, #line>, !tile.shared<4xi64, #line>
  }];
  let arguments = (ins Arg<Hopper_Pointer, "", [MemRead<Hopper_GlobalMemory>]>:$address,
                       Hopper_Filled<>:$buffer, Hopper_UsedBarriers<>:$barriers, I32:$index,
                       Optional<I32>:$bytes, Optional<I16>:$multicast, Optional<I64>:$policy,
                       OptionalAttr<Tile_Eviction>:$evict);
  let assemblyFormat = [{
    $address `to` $buffer `signal` $barriers `[` $index `]` (`bytes` $bytes^)?
    (`multicast` $multicast^)? (`policy` $policy^)? (`evict` $evict^)? attr-dict
    `:` qualified(type($buffer)) `,` qualified(type($barriers))
  }];
  let hasVerifier = 1;
}

def Hopper_BulkStoreOp : Hopper_LeaderCopyOp<"bulk_store", "Stores"> {
  let summary = "Start copying a row-major buffer to consecutive bytes of global memory";
  let description = [{ `hopper.bulk_store %buffer to %p bytes %n : !tile.shared<1024xf32, #line>` }];
  let arguments = (ins Hopper_Drained<>:$buffer,
                       Arg<Hopper_Pointer, "", [MemWrite<Hopper_GlobalMemory>]>:$address,
                       Optional<I32>:$bytes, Optional<I64>:$policy,
                       OptionalAttr<Tile_Eviction>:$evict);
  let assemblyFormat = [{
    $buffer `to` $address (`bytes` $bytes^)? (`policy` $policy^)? (`evict` $evict^)? attr-dict
    `:` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Hopper_StoreCommitOp : Hopper_QueueOp<"store_commit", "committing(Queue::Stores)",
                                          [Hopper_OncePerScope]> {
  let summary = "Close a group of the TMA and bulk stores started so far; it may be empty";
  let assemblyFormat = "attr-dict";
}

def Hopper_StoreWaitOp : Hopper_QueueOp<"store_wait",
                                            "waiting(Queue::Stores, int64_t(getPending()))"> {
  let summary = "Wait for all groups of TMA and bulk stores but the newest few";
  let description = [{
    Waits until they have read their buffers or, with `written`, until their
    writes are visible to the leader. The compiler adds a last wait for the reads
    at the end of a scope that needs one.

        hopper.store_wait pending 1
  }];
  let arguments = (ins I64Attr:$pending, UnitAttr:$written);
  let assemblyFormat = "`pending` $pending (`written` $written^)? attr-dict";
  let hasVerifier = 1;
}
