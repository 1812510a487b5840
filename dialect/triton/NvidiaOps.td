// The ops of Triton's `ttng` dialect: mbarriers, TMA and warpgroup MMA.
include "dialect/triton/Base.td"

class TTNG_Op<string mnemonic, list<Trait> traits = []> : Op<TTNG_Dialect, mnemonic, traits>;

def TTNG_FenceOp : TTNG_Op<"fence_async_shared"> {
  let arguments = (ins BoolAttr:$bCluster);
  let assemblyFormat = "attr-dict";
}

// A cluster has one block here, so these concern no other.
def TTNG_ClusterBarrierOp : TTNG_Op<"cluster_barrier"> {
  let arguments = (ins OptionalAttr<BoolAttr>:$relaxed);
  let assemblyFormat = "attr-dict";
}
def TTNG_InitFenceOp : TTNG_Op<"fence_mbarrier_init_release_cluster"> {
  let assemblyFormat = "attr-dict";
}

// mbarriers

class TTNG_BarrierOp<string mnemonic, dag more, string format> : TTNG_Op<mnemonic> {
  let arguments = !con((ins Triton_MemDesc:$barrier), more);
  let assemblyFormat = "$barrier " # format # " `:` qualified(type($barrier))";
}
def TTNG_InitBarrierOp : TTNG_BarrierOp<"init_barrier", (ins I32Attr:$count),
                                        "`,` $count attr-dict">;
def TTNG_InvalBarrierOp : TTNG_BarrierOp<"inval_barrier", (ins), "attr-dict">;
def TTNG_BarrierExpectOp : TTNG_BarrierOp<"barrier_expect", (ins I32Attr:$size, I1:$condition),
                                          "`,` $size attr-dict `,` $condition">;
def TTNG_ArriveBarrierOp : TTNG_BarrierOp<"arrive_barrier",
    (ins I32Attr:$count, Optional<I1>:$condition), "`,` $count (`,` $condition^)? attr-dict">;
def TTNG_CopyArriveOp : TTNG_BarrierOp<"async_copy_mbarrier_arrive", (ins UnitAttr:$noIncrement),
                                       "attr-dict">;

def TTNG_WaitBarrierOp : TTNG_Op<"wait_barrier", [AttrSizedOperandSegments]> {
  let arguments = (ins Triton_MemDesc:$barrier, I32:$phase, Optional<I1>:$condition,
                       Variadic<Triton_MemDesc>:$buffers);
  let assemblyFormat = [{
    $barrier `,` $phase (`,` $condition^)? (`deps` $buffers^)? attr-dict
    `:` qualified(type($barrier)) (`,` type($buffers)^)?
  }];
}

// TMA

// The lists start with the innermost dimension. The strides count bytes, and lack that dimension.
def TTNG_TensormapCreateOp : TTNG_Op<"tensormap_create", [AttrSizedOperandSegments]> {
  let arguments = (ins Triton_Pointer:$address, Triton_Pointer:$base, Variadic<I32>:$box,
                       Variadic<I32>:$shape, Variadic<I64>:$strides, Variadic<I32>:$steps,
                       I32Attr:$elem_type, I32Attr:$interleave_layout, I32Attr:$swizzle_mode,
                       I32Attr:$fill_mode);
  let assemblyFormat = [{
    $address `,` $base `,` `[` $box `]` `,` `[` $shape `]` `,` `[` $strides `]` `,` `[` $steps `]`
    attr-dict `:` functional-type(operands, results)
  }];
}

def TTNG_TensormapFenceOp : TTNG_Op<"tensormap_fenceproxy_acquire"> {
  let arguments = (ins Triton_Pointer:$address);
  let assemblyFormat = "$address attr-dict `:` qualified(type($address))";
}

def TTNG_DescriptorAtOp : TTNG_Op<"reinterpret_tensor_descriptor", [Pure]> {
  let arguments = (ins Triton_Pointer:$address);
  let results = (outs Triton_TensorDesc:$result);
  let assemblyFormat = [{
    $address attr-dict `:` qualified(type($address)) `to` qualified(type($result))
  }];
}

def TTNG_TmaLoadOp : TTNG_Op<"async_tma_copy_global_to_local"> {
  let arguments = (ins Triton_TensorDesc:$descriptor, Variadic<I32>:$coordinates,
                       Triton_MemDesc:$barrier, Triton_MemDesc:$buffer, I1:$condition,
                       OptionalAttr<Triton_Cache>:$cache, OptionalAttr<Triton_Evict>:$evict,
                       OptionalAttr<BoolAttr>:$isVolatile);
  let assemblyFormat = [{
    $descriptor `[` $coordinates `]` $buffer `,` $barrier `,` $condition
    oilist(`cacheModifier` `=` $cache | `evictionPolicy` `=` $evict) attr-dict
    `:` qualified(type($descriptor)) `,` qualified(type($barrier)) `->` qualified(type($buffer))
  }];
}

class TTNG_TmaWriteOp<string mnemonic, dag first, string format> : TTNG_Op<mnemonic> {
  let arguments = !con(first, (ins Triton_TensorDesc:$descriptor, Variadic<I32>:$coordinates,
                                   Triton_MemDesc:$buffer));
  let assemblyFormat = format # [{
    $descriptor `[` $coordinates `]` $buffer attr-dict
    `:` qualified(type($descriptor)) `,` qualified(type($buffer))
  }];
}
def TTNG_TmaStoreOp : TTNG_TmaWriteOp<"async_tma_copy_local_to_global", (ins), "">;
def TTNG_TmaReduceOp : TTNG_TmaWriteOp<"async_tma_reduce", (ins Triton_Reduction:$kind),
                                       "$kind `,`">;

def TTNG_TmaStoreWaitOp : TTNG_Op<"async_tma_store_wait"> {
  let arguments = (ins I32Attr:$pendings, UnitAttr:$read_only);
  let assemblyFormat = "attr-dict";
}

// Warpgroup MMA

def TTNG_WarpGroupDotOp : TTNG_Op<"warp_group_dot", [AllTypesMatch<["c", "result"]>]> {
  let arguments = (ins AnyTypeOf<[AnyRankedTensor, Triton_MemDesc]>:$a, Triton_MemDesc:$b,
                       AnyRankedTensor:$c, Optional<I1>:$useC,
                       OptionalAttr<Triton_Precision>:$inputPrecision,
                       OptionalAttr<I32Attr>:$maxNumImpreciseAcc,
                       DefaultValuedOptionalAttr<BoolAttr, "false">:$isAsync);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $c (`,` $useC^)? attr-dict `:` type($a) `*` qualified(type($b)) `->` type($result)
  }];
}

def TTNG_WarpGroupWaitOp : TTNG_Op<"warp_group_dot_wait", [
    RangedTypesMatchWith<"the results have the types of the inputs", "inputs", "outputs",
                         "::mlir::TypeRange($_self)">]> {
  let arguments = (ins Variadic<AnyType>:$inputs, I32Attr:$pendings, UnitAttr:$warpGroupLocal);
  let results = (outs Variadic<AnyType>:$outputs);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs)";
}
