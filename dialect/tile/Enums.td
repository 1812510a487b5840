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

#endif
