// The ops of Triton's `tt` dialect.
include "dialect/triton/Base.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"

class TT_Op<string mnemonic, list<Trait> traits = []> : Op<TT_Dialect, mnemonic, traits>;

// Functions

def TT_FuncOp : TT_Op<"func", [IsolatedFromAbove, Symbol, OpAsmOpInterface]> {
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<FunctionType>:$function_type,
                       OptionalAttr<StrAttr>:$sym_visibility,
                       OptionalAttr<DictArrayAttr>:$arg_attrs);
  let regions = (region MinSizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  // The 2022 syntax has `return` and `select` with no prefix.
  let extraClassDeclaration = [{ static ::llvm::StringRef getDefaultDialect() { return "tt"; } }];
}

def TT_ReturnOp : TT_Op<"return", [Terminator]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def TT_CallOp : TT_Op<"call"> {
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$values);
  let results = (outs Variadic<AnyType>);
  let assemblyFormat = "$callee `(` $values `)` attr-dict `:` functional-type($values, results)";
}

class TT_GridOp<string mnemonic> : TT_Op<mnemonic, [Pure]> {
  // The axis is optional to the parser because the 2022 syntax has it among the attributes.
  let arguments = (ins OptionalAttr<Triton_Axis>:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "($axis^)? attr-dict `:` type($result)";
}
def TT_ProgramIdOp : TT_GridOp<"get_program_id">;
def TT_NumProgramsOp : TT_GridOp<"get_num_programs">;

// Shapes

class TT_UnaryOp<string mnemonic, Type from, Type to, dag attributes = (ins), string flags = "">
    : TT_Op<mnemonic, [Pure]> {
  let arguments = !con((ins from:$source), attributes);
  let results = (outs to:$result);
  let assemblyFormat = "$source " # flags #
                       " attr-dict `:` custom<Arrow>(type($source), type($result))";
}

def TT_MakeRangeOp : TT_Op<"make_range", [Pure]> {
  let arguments = (ins I32Attr:$start, I32Attr:$end);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def TT_SplatOp : TT_UnaryOp<"splat", AnyType, AnyRankedTensor>;
def TT_BroadcastOp : TT_UnaryOp<"broadcast", AnyRankedTensor, AnyRankedTensor>;
def TT_ExpandDimsOp : TT_UnaryOp<"expand_dims", AnyRankedTensor, AnyRankedTensor,
                                 (ins I32Attr:$axis)>;
def TT_TransOp : TT_UnaryOp<"trans", AnyRankedTensor, AnyRankedTensor,
                            (ins OptionalAttr<DenseI32ArrayAttr>:$order)>;
def TT_ReshapeOp : TT_UnaryOp<"reshape", AnyRankedTensor, AnyRankedTensor,
    (ins UnitAttr:$allow_reorder, UnitAttr:$efficient_layout),
    "(`allow_reorder` $allow_reorder^)? (`efficient_layout` $efficient_layout^)?">;

def TT_UnsplatOp : TT_Op<"unsplat", [Pure,
    TypesMatchWith<"the result is an element", "source", "result",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

class TT_PairOp<string mnemonic> : TT_Op<mnemonic, [Pure, AllTypesMatch<["lhs", "rhs"]>]> {
  let arguments = (ins AnyRankedTensor:$lhs, AnyRankedTensor:$rhs);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)";
}
def TT_JoinOp : TT_PairOp<"join">;
def TT_CatOp : TT_PairOp<"cat">;

def TT_SplitOp : TT_Op<"split", [Pure]> {
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyRankedTensor:$lhs, AnyRankedTensor:$rhs);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` custom<Twice>(type($lhs), type($rhs))";
}

def TT_GatherOp : TT_Op<"gather", [Pure]> {
  let arguments = (ins AnyRankedTensor:$source, AnyRankedTensor:$indices, I32Attr:$axis,
                       UnitAttr:$efficient_layout);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source `[` $indices `]` attr-dict `:` functional-type(operands, results)";
}

def TT_HistogramOp : TT_Op<"histogram", [Pure, Triton_Follows<"mask", "source", "tile::maskLike">]> {
  let arguments = (ins RankedTensorOf<[AnySignlessInteger]>:$source, Optional<AnyType>:$mask);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source (`,` $mask^)? attr-dict `:` type($source) `->` type($result)";
}

// Global memory

def TT_AddPtrOp : TT_Op<"addptr", [Pure, AllTypesMatch<["base", "result"]>]> {
  let arguments = (ins Triton_Pointers:$base, AnyType:$offset);
  let results = (outs Triton_Pointers:$result);
  let assemblyFormat = [{
    $base `,` $offset attr-dict `:` custom<PointersAndOffsets>(type($base), type($offset))
  }];
}

def TT_LoadOp : TT_Op<"load", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    TypesMatchWith<"the result is what is pointed to", "pointers", "result", "pointeesOf($_self)">,
    Triton_Follows<"mask", "pointers", "tile::maskLike">,
    Triton_Follows<"other", "pointers", "pointeesOf">]> {
  let arguments = (ins Triton_Pointers:$pointers, Optional<AnyType>:$mask, Optional<AnyType>:$other,
                       OptionalAttr<Triton_Cache>:$cache, OptionalAttr<Triton_Evict>:$evict,
                       DefaultValuedOptionalAttr<BoolAttr, "false">:$isVolatile);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $pointers (`,` $mask^)? (`,` $other^)?
    oilist(`cacheModifier` `=` $cache | `evictionPolicy` `=` $evict)
    attr-dict `:` custom<Pointers>(type($pointers))
  }];
}

def TT_StoreOp : TT_Op<"store", [MemoryEffects<[MemWrite]>,
    TypesMatchWith<"the value is what is pointed to", "pointers", "value", "pointeesOf($_self)">,
    Triton_Follows<"mask", "pointers", "tile::maskLike">]> {
  let arguments = (ins Triton_Pointers:$pointers, AnyType:$value, Optional<AnyType>:$mask,
                       OptionalAttr<Triton_Cache>:$cache, OptionalAttr<Triton_Evict>:$evict);
  let assemblyFormat = [{
    $pointers `,` $value (`,` $mask^)?
    oilist(`cacheModifier` `=` $cache | `evictionPolicy` `=` $evict)
    attr-dict `:` custom<Pointers>(type($pointers))
  }];
}

def TT_AtomicLoadOp : TT_Op<"atomic_load"> {
  let arguments = (ins Triton_Pointers:$pointers, Optional<AnyType>:$mask, Triton_Order:$sem,
                       Triton_Scope:$scope);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $sem `,` $scope `,` $pointers (`,` $mask^)? attr-dict `:` functional-type(operands, results)
  }];
}

def TT_AtomicStoreOp : TT_Op<"atomic_store", [
    TypesMatchWith<"the value is what is pointed to", "pointers", "value", "pointeesOf($_self)">,
    Triton_Follows<"mask", "pointers", "tile::maskLike">]> {
  let arguments = (ins Triton_Pointers:$pointers, AnyType:$value, Optional<AnyType>:$mask,
                       Triton_Order:$sem, Triton_Scope:$scope);
  let assemblyFormat = [{
    $sem `,` $scope `,` $pointers `,` $value (`,` $mask^)? attr-dict `:` type($pointers)
  }];
}

def TT_AtomicPollOp : TT_Op<"atomic_poll", [
    TypesMatchWith<"it expects what is pointed to", "pointers", "expected", "pointeesOf($_self)">]> {
  let arguments = (ins Triton_Pointers:$pointers, SignlessIntegerLike:$expected,
                       Optional<I64>:$timeout, Triton_Order:$sem, Triton_Scope:$scope);
  let results = (outs BoolLike:$result);
  let assemblyFormat = [{
    $sem `,` $scope `,` $pointers `,` $expected (`timeout` $timeout^)? attr-dict
    `:` type($pointers) `,` type($expected) `->` type($result)
  }];
}

def TT_DependencyWaitOp : TT_Op<"grid_dependency_wait"> { let assemblyFormat = "attr-dict"; }
def TT_DependencyTriggerOp : TT_Op<"grid_dependency_launch_dependents"> {
  let assemblyFormat = "attr-dict";
}

def TT_AtomicRmwOp : TT_Op<"atomic_rmw"> {
  let arguments = (ins Triton_Update:$atomic_rmw_op, Triton_Pointers:$pointers, AnyType:$value,
                       Optional<AnyType>:$mask, OptionalAttr<Triton_Order>:$sem,
                       OptionalAttr<Triton_Scope>:$scope);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $atomic_rmw_op `,` ($sem^ `,`)? ($scope^ `,`)? $pointers `,` $value (`,` $mask^)? attr-dict
    `:` functional-type(operands, results)
  }];
}

def TT_AtomicCasOp : TT_Op<"atomic_cas"> {
  let arguments = (ins Triton_Pointers:$pointers, AnyType:$expected, AnyType:$value,
                       OptionalAttr<Triton_Order>:$sem, OptionalAttr<Triton_Scope>:$scope);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    ($sem^ `,`)? ($scope^ `,`)? $pointers `,` $expected `,` $value attr-dict
    `:` functional-type(operands, results)
  }];
}

// Tensor descriptors, before Triton has given them layouts

def TT_MakeDescriptorOp : TT_Op<"make_tensor_descriptor", [Pure, SameVariadicOperandSize]> {
  let arguments = (ins Triton_Pointer:$base, Variadic<I32>:$shape, Variadic<I64>:$strides,
                       OptionalAttr<Triton_Padding>:$padding);
  let results = (outs Triton_TensorDesc:$result);
  let assemblyFormat = [{
    $base `,` `[` $shape `]` `,` `[` $strides `]` attr-dict
    `:` custom<Described>(type($base), type($result))
  }];
}

def TT_DescriptorLoadOp : TT_Op<"descriptor_load", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins Triton_TensorDesc:$descriptor, Variadic<I32>:$coordinates,
                       OptionalAttr<Triton_Cache>:$cache, OptionalAttr<Triton_Evict>:$evict);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $descriptor `[` $coordinates `]`
    oilist(`cacheModifier` `=` $cache | `evictionPolicy` `=` $evict) attr-dict
    `:` qualified(type($descriptor)) `->` type($result)
  }];
}

class TT_DescriptorWriteOp<string mnemonic, dag first, string format> : TT_Op<mnemonic> {
  let arguments = !con(first, (ins Triton_TensorDesc:$descriptor, AnyRankedTensor:$value,
                                   Variadic<I32>:$coordinates));
  let assemblyFormat = format # [{
    $descriptor `[` $coordinates `]` `,` $value attr-dict
    `:` qualified(type($descriptor)) `,` type($value)
  }];
}
def TT_DescriptorStoreOp : TT_DescriptorWriteOp<"descriptor_store", (ins), "">;
def TT_DescriptorReduceOp : TT_DescriptorWriteOp<"descriptor_reduce", (ins Triton_Reduction:$kind),
                                                 "$kind `,`">;

def TT_DescriptorGatherOp : TT_Op<"descriptor_gather", [MemoryEffects<[MemRead]>]> {
  let arguments = (ins Triton_TensorDesc:$descriptor, 1DTensorOf<[I16, I32]>:$rows, I32:$column);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $descriptor `[` $rows `,` $column `]` attr-dict `:` functional-type(operands, results)
  }];
}

def TT_DescriptorScatterOp : TT_Op<"descriptor_scatter"> {
  let arguments = (ins Triton_TensorDesc:$descriptor, 1DTensorOf<[I16, I32]>:$rows, I32:$column,
                       AnyRankedTensor:$value);
  let assemblyFormat = [{
    $descriptor `[` $rows `,` $column `]` `,` $value attr-dict `:` type(operands)
  }];
}

// Arithmetic

def TT_BitcastOp : TT_UnaryOp<"bitcast", AnyType, AnyType>;
def TT_IntToPtrOp : TT_UnaryOp<"int_to_ptr", AnyType, Triton_Pointers>;
def TT_PtrToIntOp : TT_UnaryOp<"ptr_to_int", Triton_Pointers, AnyType>;
def TT_FpToFpOp : TT_UnaryOp<"fp_to_fp", AnyType, AnyType,
                             (ins OptionalAttr<Triton_Rounding>:$rounding)> {
  let assemblyFormat = [{
    $source attr-dict (`,` `rounding` `=` $rounding^)?
    `:` custom<Arrow>(type($source), type($result))
  }];
}

class TT_SameTypeOp<string mnemonic, dag inputs, string format>
    : TT_Op<mnemonic, [Pure, SameOperandsAndResultType]> {
  let arguments = inputs;
  let results = (outs AnyType:$result);
  let assemblyFormat = format # " attr-dict `:` type($result)";
}
def TT_PreciseSqrtOp : TT_SameTypeOp<"precise_sqrt", (ins FloatLike:$x), "$x">;
def TT_PreciseDivFOp : TT_SameTypeOp<"precise_divf", (ins FloatLike:$x, FloatLike:$y), "$x `,` $y">;
def TT_ApproxDivFOp : TT_SameTypeOp<"approx_divf", (ins FloatLike:$x, FloatLike:$y), "$x `,` $y">;
def TT_MulHiUIOp : TT_SameTypeOp<"mulhiui", (ins SignlessIntegerLike:$x, SignlessIntegerLike:$y),
                                 "$x `,` $y">;
def TT_ClampFOp : TT_SameTypeOp<"clampf",
    (ins FloatLike:$x, FloatLike:$low, FloatLike:$high, Triton_NanRule:$propagateNan),
    "$x `,` $low `,` $high `,` `propagateNan` `=` $propagateNan">;

def TT_ExternOp : TT_Op<"extern_elementwise"> {
  let arguments = (ins Variadic<AnyType>:$inputs, StrAttr:$libname, StrAttr:$libpath,
                       StrAttr:$symbol, BoolAttr:$pure);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, results)";
}

def TT_InlineAsmOp : TT_Op<"elementwise_inline_asm"> {
  let arguments = (ins StrAttr:$asm_string, StrAttr:$constraints, BoolAttr:$pure,
                       I32Attr:$packed_element, Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$outputs);
  let assemblyFormat = "$asm_string attr-dict ($inputs^ `:` type($inputs))? `->` type($outputs)";
}

def TT_DotOp : TT_Op<"dot", [Pure, AllTypesMatch<["c", "result"]>]> {
  let arguments = (ins AnyRankedTensor:$a, AnyRankedTensor:$b, AnyRankedTensor:$c,
                       OptionalAttr<Triton_Precision>:$inputPrecision,
                       OptionalAttr<I32Attr>:$maxNumImpreciseAcc,
                       // The 2022 syntax has these instead.
                       OptionalAttr<BoolAttr>:$allowTF32, OptionalAttr<BoolAttr>:$transA,
                       OptionalAttr<BoolAttr>:$transB);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $c (`,` `inputPrecision` `=` $inputPrecision^)? attr-dict
    `:` type($a) `*` type($b) `->` type($result)
  }];
}

def TT_DotScaledOp : TT_Op<"dot_scaled", [Pure, AttrSizedOperandSegments,
                                          AllTypesMatch<["c", "result"]>]> {
  let arguments = (ins AnyRankedTensor:$a, AnyRankedTensor:$b, AnyRankedTensor:$c,
                       Optional<AnyRankedTensor>:$a_scale, Optional<AnyRankedTensor>:$b_scale,
                       Triton_Format:$a_elem_type, Triton_Format:$b_elem_type,
                       DefaultValuedOptionalAttr<BoolAttr, "false">:$fastMath,
                       DefaultValuedOptionalAttr<BoolAttr, "true">:$lhs_k_pack,
                       DefaultValuedOptionalAttr<BoolAttr, "true">:$rhs_k_pack);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $a (`scale` $a_scale^)? `,` $b (`scale` $b_scale^)? `,` $c `lhs` `=` $a_elem_type
    `rhs` `=` $b_elem_type attr-dict `:` type($a) (`,` type($a_scale)^)? `*` type($b)
    (`,` type($b_scale)^)? `->` type($result)
  }];
}

def TT_MapOp : TT_Op<"map_elementwise", [RecursiveMemoryEffects]> {
  let arguments = (ins Variadic<AnyRankedTensor>:$sources, I32Attr:$pack);
  let results = (outs Variadic<AnyRankedTensor>);
  let regions = (region MinSizedRegion<1>:$body);
}

class TT_CombiningOp<string mnemonic, dag more = (ins)>
    : TT_Op<mnemonic, [RecursiveMemoryEffects]> {
  let arguments = !con((ins Variadic<AnyRankedTensor>:$sources, I32Attr:$axis), more);
  let results = (outs Variadic<AnyType>);
  let regions = (region SizedRegion<1>:$combiner);
}
def TT_ReduceOp : TT_CombiningOp<"reduce">;
def TT_ScanOp : TT_CombiningOp<"scan", (ins DefaultValuedOptionalAttr<BoolAttr, "false">:$reverse)>;

class TT_CombinerReturnOp<string mnemonic, string parent>
    : TT_Op<mnemonic, [Pure, Terminator, HasParent<parent>]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}
def TT_ReduceReturnOp : TT_CombinerReturnOp<"reduce.return", "ReduceOp">;
def TT_ScanReturnOp : TT_CombinerReturnOp<"scan.return", "ScanOp">;
def TT_MapReturnOp : TT_CombinerReturnOp<"map_elementwise.return", "MapOp">;

// Debugging

def TT_PrintOp : TT_Op<"print"> {
  let arguments = (ins StrAttr:$prefix, BoolAttr:$hex, Variadic<AnyType>:$values,
                       DenseI32ArrayAttr:$isSigned);
  let assemblyFormat = "$prefix attr-dict (`:` $values^ `:` type($values))?";
}

def TT_AssertOp : TT_Op<"assert"> {
  let arguments = (ins BoolLike:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
}

// The reader puts this in the place of `llvm.intr.assume`, whose syntax is newer than our MLIR.
def TT_AssumeOp : TT_Op<"assume"> {
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict `:` type($condition)";
}
