#ifndef TILEWRIGHT_TILE_ENUMS_TD
#define TILEWRIGHT_TILE_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::tilewright::tile";
}

def Tile_CacheMode : Tile_Enum<"CacheMode", "the caches that keep the data", [
  I32EnumAttrCase<"Always", 0, "always">,
  I32EnumAttrCase<"L2Only", 1, "global">,
  I32EnumAttrCase<"Streaming", 2, "streaming">,
  I32EnumAttrCase<"LastUse", 3, "last_use">,
  I32EnumAttrCase<"Uncached", 4, "none">]>;

def Tile_Eviction : Tile_Enum<"Eviction", "when L2 gives the data up", [
  I32EnumAttrCase<"Normal", 0, "normal">,
  I32EnumAttrCase<"First", 1, "first">,
  I32EnumAttrCase<"Last", 2, "last">]>;

def Tile_Axis : Tile_Enum<"Axis", "an axis of the grid", [
  I32EnumAttrCase<"X", 0, "x">,
  I32EnumAttrCase<"Y", 1, "y">,
  I32EnumAttrCase<"Z", 2, "z">]>;

def Tile_AtomicKind : Tile_Enum<"AtomicKind", "what an atomic does", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Min", 1, "min">,
  I32EnumAttrCase<"Max", 2, "max">,
  I32EnumAttrCase<"UMin", 3, "umin">,
  I32EnumAttrCase<"UMax", 4, "umax">,
  I32EnumAttrCase<"And", 5, "and">,
  I32EnumAttrCase<"Or", 6, "or">,
  I32EnumAttrCase<"Xor", 7, "xor">,
  I32EnumAttrCase<"Exchange", 8, "exchange">]>;

def Tile_MemoryOrder : Tile_Enum<"MemoryOrder", "the accesses that an atomic orders", [
  I32EnumAttrCase<"Relaxed", 0, "relaxed">,
  I32EnumAttrCase<"Acquire", 1, "acquire">,
  I32EnumAttrCase<"Release", 2, "release">,
  I32EnumAttrCase<"AcqRel", 3, "acq_rel">]>;

def Tile_MemoryScope : Tile_Enum<"MemoryScope", "the threads that observe an order", [
  I32EnumAttrCase<"Block", 0, "block">,
  I32EnumAttrCase<"Cluster", 1, "cluster">,
  I32EnumAttrCase<"Gpu", 2, "gpu">,
  I32EnumAttrCase<"System", 3, "sys">]>;

def Tile_Rounding : Tile_Enum<"Rounding", "a rounding mode", [
  I32EnumAttrCase<"NearestEven", 0, "nearest_even">,
  I32EnumAttrCase<"TowardZero", 1, "toward_zero">,
  I32EnumAttrCase<"Down", 2, "down">,
  I32EnumAttrCase<"Up", 3, "up">]>;

def Tile_PackedFormat : Tile_Enum<"PackedFormat", "a format of 4-bit numbers", [
  I32EnumAttrCase<"Int4", 0, "int4">,
  I32EnumAttrCase<"UInt4", 1, "uint4">,
  I32EnumAttrCase<"Fp4", 2, "fp4">]>;

def Tile_ApproxFunction : Tile_Enum<"ApproxFunction", "a function of the special-function unit", [
  I32EnumAttrCase<"Exp2", 0, "exp2">,
  I32EnumAttrCase<"Log2", 1, "log2">,
  I32EnumAttrCase<"Reciprocal", 2, "reciprocal">,
  I32EnumAttrCase<"Rsqrt", 3, "rsqrt">,
  I32EnumAttrCase<"Tanh", 4, "tanh">,
  I32EnumAttrCase<"Sqrt", 5, "sqrt">,
  I32EnumAttrCase<"Sin", 6, "sin">,
  I32EnumAttrCase<"Cos", 7, "cos">]>;

#endif
