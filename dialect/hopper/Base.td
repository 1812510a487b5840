#ifndef TILEWRIGHT_HOPPER_BASE_TD
#define TILEWRIGHT_HOPPER_BASE_TD

include "dialect/tile/Types.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Hopper_Dialect : Dialect {
  let name = "hopper";
  let cppNamespace = "::tilewright::hopper";
  let summary = "Asynchronous copies, barriers, warp roles and warpgroup products";
  let description = [{
    All threads of a scope reach each op. Where the hardware wants one thread,
    the scope's *leader* acts: one elected lane of its first warp.

    A program says when it waits for an asynchronous op. The compiler keeps the
    op's buffers reserved until then, and adds the barriers and proxy fences
    that go with it.
  }];
  let dependentDialects = ["::tilewright::tile::TileDialect"];
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
}

class Hopper_Op<string mnemonic, list<Trait> traits = []> : Op<Hopper_Dialect, mnemonic, traits>;

def Hopper_GlobalMemory : Resource<"::tilewright::tile::GlobalMemory">;
def Hopper_SharedMemory : Resource<"::tilewright::tile::SharedMemory">;
def Hopper_Signals : Resource<"::tilewright::hopper::Signals">;

// Keeps an op, and its place, although it may only read memory.
def Hopper_Ordered : MemoryEffects<[MemWrite<Hopper_Signals>]>;

def Hopper_AsyncOp : OpInterface<"AsyncOp"> {
  let cppNamespace = "::tilewright::hopper";
  let description = [{
    An op that starts, groups or awaits accesses to shared memory. The accesses
    that it starts are its declared effects on buffers.
  }];
  let methods = [InterfaceMethod<"What the op does, and to which queue.",
                                 "::tilewright::hopper::Asynchrony", "getAsynchrony">];
}

#endif
