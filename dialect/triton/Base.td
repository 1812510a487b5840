// Triton's IR, for reading only. These definitions give each op its grammar and its effects;
// import-triton gives it its meaning, and the verifiers of the ops that it becomes check the rest.
#ifndef TILEWRIGHT_TRITON_BASE_TD
#define TILEWRIGHT_TRITON_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// The dialects' classes are written by hand, in Dialects.h.
class Triton_Dialect<string prefix> : Dialect {
  let name = prefix;
  let cppNamespace = "::tilewright::triton";
}
def TT_Dialect : Triton_Dialect<"tt">;
def TTG_Dialect : Triton_Dialect<"ttg">;
def TTNG_Dialect : Triton_Dialect<"ttng">;

// The cases count up from `first`, as the integers in Triton's generic form do.
class Triton_Enum<string name, string summary, int first, list<list<string>> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
          I32EnumAttrCase<cases[i][0], !add(first, i), cases[i][1]>)> {
  let cppNamespace = "::tilewright::triton";
}

def Triton_Cache : Triton_Enum<"Cache", "a cache modifier", 1, [
  ["None", "none"], ["CA", "ca"], ["CG", "cg"], ["WB", "wb"], ["CS", "cs"], ["WT", "wt"],
  ["CV", "cv"]]>;
def Triton_Evict : Triton_Enum<"Evict", "an eviction policy", 1, [
  ["Normal", "evict_normal"], ["First", "evict_first"], ["Last", "evict_last"]]>;
def Triton_Axis : Triton_Enum<"Axis", "an axis of the grid", 0, [
  ["X", "x"], ["Y", "y"], ["Z", "z"]]>;
def Triton_Rounding : Triton_Enum<"Rounding", "a rounding mode", 0, [
  ["TowardZero", "rtz"], ["NearestEven", "rtne"]]>;
def Triton_Precision : Triton_Enum<"Precision", "the precision of a product of f32", 0, [
  ["TF32", "tf32"], ["TF32x3", "tf32x3"], ["IEEE", "ieee"], ["BF16x3", "bf16x3"],
  ["BF16x6", "bf16x6"]]>;
def Triton_Update : Triton_Enum<"Update", "an atomic update", 1, [
  ["And", "and"], ["Or", "or"], ["Xor", "xor"], ["Add", "add"], ["FAdd", "fadd"], ["Max", "max"],
  ["Min", "min"], ["UMax", "umax"], ["UMin", "umin"], ["Exchange", "exch"]]>;
def Triton_Order : Triton_Enum<"Order", "a memory order", 1, [
  ["Relaxed", "relaxed"], ["Acquire", "acquire"], ["Release", "release"], ["AcqRel", "acq_rel"]]>;
def Triton_Scope : Triton_Enum<"Scope", "a memory scope", 1, [
  ["Gpu", "gpu"], ["Cta", "cta"], ["System", "sys"]]>;
def Triton_Reduction : Triton_Enum<"Reduction", "a TMA reduction", 1, [
  ["Add", "add"], ["Min", "min"], ["Max", "max"], ["Inc", "inc"], ["Dec", "dec"], ["And", "and"],
  ["Or", "or"], ["Xor", "xor"]]>;
def Triton_Padding : Triton_Enum<"Padding", "what lies outside a tensor", 1, [
  ["Zero", "zero"], ["Nan", "nan"]]>;
def Triton_Format : Triton_Enum<"Format", "the format of a scaled operand", 0, [
  ["E4M3", "e4m3"], ["E5M2", "e5m2"], ["E2M3", "e2m3"], ["E3M2", "e3m2"], ["E2M1", "e2m1"],
  ["BF16", "bf16"], ["FP16", "fp16"]]>;
def Triton_NanRule : I32EnumAttr<"NanRule", "whether a NaN propagates", [
    I32EnumAttrCase<"None", 0, "none">, I32EnumAttrCase<"All", 0xFFFF, "all">]> {
  let cppNamespace = "::tilewright::triton";
}

class Triton_Type<string name, string spelling, string what> : TypeDef<TT_Dialect, name> {
  let typeName = spelling;
  let summary = what;
}

def Triton_Pointer : Triton_Type<"Pointer", "tt.ptr", "a pointer to global memory"> {
  let parameters = (ins "::mlir::Type":$pointee);
  let extraClassDeclaration = [{ static ::mlir::Type parse(::mlir::AsmParser &parser); }];
}

def Triton_TensorDesc : Triton_Type<"TensorDesc", "tt.tensordesc", "a tensor descriptor"> {
  let parameters = (ins "::mlir::RankedTensorType":$block);
  let extraClassDeclaration = [{ static ::mlir::Type parse(::mlir::AsmParser &parser); }];
}

def Triton_Token : Triton_Type<"Token", "ttg.async.token", "the token of an asynchronous copy">;

def Triton_MemDesc : Triton_Type<"MemDesc", "ttg.memdesc", "a buffer in shared memory"> {
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType,
                        "::mlir::Attribute":$layout, "bool":$isMutable,
                        ArrayRefParameter<"int64_t">:$allocShape);
  let extraClassDeclaration = [{
    static ::mlir::Type parse(::mlir::AsmParser &parser);
    void print(::mlir::AsmPrinter &printer) const;
  }];
}

def Triton_Pointers : Type<
    CPred<"::llvm::isa<::tilewright::triton::PointerType>(::mlir::getElementTypeOrSelf($_self))">,
    "a pointer or a tensor of pointers">;

// `to`, if present, is what `function` makes of the type of `from`.
class Triton_Follows<string to, string from, string function>
    : OptionalTypesMatchWith<to # " has the shape and layout of " # from, from, to,
                             function # "($_self)">;

#endif
