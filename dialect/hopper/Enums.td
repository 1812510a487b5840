#ifndef TILEWRIGHT_HOPPER_ENUMS_TD
#define TILEWRIGHT_HOPPER_ENUMS_TD

include "mlir/IR/EnumAttr.td"

class Hopper_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::tilewright::hopper";
}

def Hopper_Party : Hopper_Enum<"Party", "who makes one arrival", [
  I32EnumAttrCase<"Scope", 0, "scope">,
  I32EnumAttrCase<"Warp", 1, "warp">,
  I32EnumAttrCase<"Thread", 2, "thread">,
  I32EnumAttrCase<"Leader", 3, "leader">]>;

def Hopper_Reduction : Hopper_Enum<"Reduction", "how a store combines with memory", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Min", 1, "min">,
  I32EnumAttrCase<"Max", 2, "max">,
  I32EnumAttrCase<"Inc", 3, "inc">,
  I32EnumAttrCase<"Dec", 4, "dec">,
  I32EnumAttrCase<"And", 5, "and">,
  I32EnumAttrCase<"Or", 6, "or">,
  I32EnumAttrCase<"Xor", 7, "xor">]>;

def Hopper_Fence : Hopper_Enum<"Fence", "what a fence orders", [
  I32EnumAttrCase<"Shared", 0, "shared">,
  I32EnumAttrCase<"Global", 1, "global">,
  I32EnumAttrCase<"BarrierInit", 2, "mbarrier_init">]>;

def Hopper_TeamGroup : Hopper_Enum<"TeamGroup", "the threads that use a team's barrier as one", [
  I32EnumAttrCase<"Scope", 0, "scope">,
  I32EnumAttrCase<"Warp", 1, "warp">,
  I32EnumAttrCase<"Thread", 2, "thread">]>;

def Hopper_Transport : Hopper_Enum<"Transport", "how ranks signal each other", [
  I32EnumAttrCase<"Unicast", 0, "unicast">,
  I32EnumAttrCase<"Multimem", 1, "multimem">,
  I32EnumAttrCase<"Fabric", 2, "fabric">,
  I32EnumAttrCase<"FabricMultimem", 3, "fabric_multimem">]>;

def Hopper_Proxy : Hopper_Enum<"Proxy", "a way of reaching memory", [
  I32EnumAttrCase<"Generic", 0, "generic">,
  I32EnumAttrCase<"Async", 1, "async">,
  I32EnumAttrCase<"Alias", 2, "alias">,
  I32EnumAttrCase<"Fabric", 3, "fabric">]>;

#endif
