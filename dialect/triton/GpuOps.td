// The ops of Triton's `ttg` dialect, which was called `triton_gpu` until 2024.
include "dialect/triton/Base.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class TTG_Op<string mnemonic, list<Trait> traits = []> : Op<TTG_Dialect, mnemonic, traits>;

def TTG_ConvertLayoutOp : TTG_Op<"convert_layout", [Pure]> {
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source attr-dict `:` custom<Arrow>(type($source), type($result))";
}

def TTG_Fp4ToFpOp : TTG_Op<"fp4_to_fp", [Pure]> {
  let arguments = (ins AnyRankedTensor:$source, I32Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

// Shared buffers

def TTG_LocalAllocOp : TTG_Op<"local_alloc"> {
  let arguments = (ins Optional<AnyRankedTensor>:$value, OptionalAttr<I32Attr>:$alignment);
  let results = (outs Triton_MemDesc:$result);
  let assemblyFormat = "($value^)? attr-dict `:` functional-type(operands, results)";
}

def TTG_LocalDeallocOp : TTG_Op<"local_dealloc"> {
  let arguments = (ins Triton_MemDesc:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def TTG_LocalLoadOp : TTG_Op<"local_load", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins Triton_MemDesc:$buffer, Optional<Triton_Token>:$token);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $buffer (`token` $token^)? attr-dict `:` type($buffer) `->` type($result)
  }];
}

def TTG_LocalStoreOp : TTG_Op<"local_store"> {
  let arguments = (ins AnyRankedTensor:$value, Triton_MemDesc:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` type($value) `->` qualified(type($buffer))";
}

def TTG_LocalBarrierOp : TTG_Op<"local_barrier"> { let assemblyFormat = "attr-dict"; }

// The kinds of memory that it orders are read and dropped, since our barrier orders all.
def TTG_BarrierOp : TTG_Op<"barrier"> {
  let arguments = (ins OptionalAttr<I32Attr>:$addrSpace);
  let hasCustomAssemblyFormat = 1;
}

def TTG_LocalGatherOp : TTG_Op<"local_gather", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins Triton_MemDesc:$buffer, RankedTensorOf<[AnySignlessInteger]>:$indices,
                       I32Attr:$axis, Optional<Triton_Token>:$token);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $buffer `[` $indices `]` (`token` $token^)? attr-dict
    `:` qualified(type($buffer)) `,` type($indices) `->` type($result)
  }];
}

def TTG_LocalScatterOp : TTG_Op<"local_scatter"> {
  let arguments = (ins Triton_MemDesc:$buffer, AnyRankedTensor:$value,
                       RankedTensorOf<[AnySignlessInteger]>:$indices, I32Attr:$axis,
                       Optional<Triton_Token>:$token);
  let assemblyFormat = [{
    $buffer `[` $indices `]` `,` $value (`token` $token^)? attr-dict
    `:` qualified(type($buffer)) `,` type($indices) `,` type($value)
  }];
}

def TTG_LocalAtomicOp : TTG_Op<"local_atomic_scatter_rmw"> {
  let arguments = (ins Triton_Update:$atomic_rmw_op, Triton_MemDesc:$buffer, AnyRankedTensor:$value,
                       RankedTensorOf<[AnySignlessInteger]>:$indices, Optional<AnyType>:$mask,
                       I32Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $atomic_rmw_op `,` $buffer `[` $indices `]` `,` $value (`,` $mask^)? attr-dict
    `:` functional-type(operands, results)
  }];
}

class TTG_ViewOp<string mnemonic, dag more = (ins), string format = ""> : TTG_Op<mnemonic, [Pure]> {
  let arguments = !con((ins Triton_MemDesc:$source), more);
  let results = (outs Triton_MemDesc:$result);
  let assemblyFormat = "$source " # format #
                       " attr-dict `:` qualified(type($source)) `->` qualified(type($result))";
}
def TTG_MemDescIndexOp : TTG_ViewOp<"memdesc_index", (ins I32:$index), "`[` $index `]`">;
def TTG_MemDescSubsliceOp : TTG_ViewOp<"memdesc_subslice", (ins DenseI32ArrayAttr:$offsets),
                                       "$offsets">;
def TTG_MemDescTransOp : TTG_ViewOp<"memdesc_trans", (ins DenseI32ArrayAttr:$order)>;
def TTG_MemDescReshapeOp : TTG_ViewOp<"memdesc_reshape">;
def TTG_MemDescReinterpretOp : TTG_ViewOp<"memdesc_reinterpret">;

// cp.async

def TTG_AsyncCopyOp : TTG_Op<"async_copy_global_to_local", [AttrSizedOperandSegments,
    Triton_Follows<"mask", "pointers", "tile::maskLike">,
    Triton_Follows<"other", "pointers", "pointeesOf">]> {
  let arguments = (ins Triton_Pointers:$pointers, Triton_MemDesc:$buffer, Optional<AnyType>:$mask,
                       Optional<AnyType>:$other, OptionalAttr<Triton_Cache>:$cache,
                       OptionalAttr<Triton_Evict>:$evict, OptionalAttr<BoolAttr>:$isVolatile,
                       OptionalAttr<I32Attr>:$contiguity);
  let results = (outs Triton_Token:$token);
  let assemblyFormat = [{
    $pointers `,` $buffer (`mask` $mask^)? (`other` $other^)?
    oilist(`cacheModifier` `=` $cache | `evictionPolicy` `=` $evict)
    attr-dict `:` type($pointers) `->` type($buffer)
  }];
}

def TTG_AsyncCommitOp : TTG_Op<"async_commit_group"> {
  let arguments = (ins Variadic<Triton_Token>:$tokens);
  let results = (outs Triton_Token:$token);
  let assemblyFormat = "(`tokens` $tokens^)? attr-dict";
}

def TTG_AsyncWaitOp : TTG_Op<"async_wait"> {
  let arguments = (ins Variadic<Triton_Token>:$tokens, I32Attr:$num);
  let results = (outs Triton_Token:$token);
  let assemblyFormat = "($tokens^)? attr-dict";
}

def TTG_ScratchAllocOp : TTG_Op<"global_scratch_alloc"> {
  let arguments = (ins I32Attr:$nbytes, I32Attr:$alignment);
  let results = (outs Triton_Pointer:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

// Warp specialisation

// The first region is the default one. Triton keeps the others in an op of their own, which its
// custom syntax does not show.
def TTG_WarpSpecializeOp : TTG_Op<"warp_specialize"> {
  let arguments = (ins Variadic<AnyType>:$captures, DenseI32ArrayAttr:$partitionNumWarps,
                       OptionalAttr<DenseI32ArrayAttr>:$warpGroupStartIds,
                       OptionalAttr<DenseI32ArrayAttr>:$requestedRegisters,
                       OptionalAttr<DenseI32ArrayAttr>:$actualRegisters);
  let results = (outs Variadic<AnyType>);
  let regions = (region MinSizedRegion<1>:$defaultRegion,
                        VariadicRegion<MinSizedRegion<1>>:$partitions);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def TTG_WarpYieldOp : TTG_Op<"warp_yield", [Pure, Terminator, HasParent<"WarpSpecializeOp">]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "($values^)? attr-dict (`:` type($values)^)?";
}

def TTG_WarpReturnOp : TTG_Op<"warp_return", [Pure, Terminator, HasParent<"WarpSpecializeOp">]> {
  let assemblyFormat = "attr-dict";
}
