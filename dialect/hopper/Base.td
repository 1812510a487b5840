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

def Hopper_CopyOp : OpInterface<"CopyOp"> {
  let cppNamespace = "::tilewright::hopper";
  let description = [{
    An `AsyncOp` that starts a copy between global memory and a buffer.
  }];
  let methods = [
    InterfaceMethod<"The mbarrier that counts its bytes, if one does.",
                    "::tilewright::hopper::Signal", "getSignal", (ins), "", "return {};">,
    InterfaceMethod<"Whether it writes to other blocks of the cluster.",
                    "bool", "reachesOtherBlocks", (ins), "", "return false;">,
    InterfaceMethod<"Whether threads move a part of the data with ordinary accesses.",
                    "bool", "hasOrdinaryAccesses", (ins), "", "return false;">,
    InterfaceMethod<"The tile whose layout says which thread copies what, if there is one.",
                    "::mlir::Type", "getCopiedTile", (ins), "", "return {};">];
}

def Hopper_ProductOp : OpInterface<"ProductOp"> {
  let cppNamespace = "::tilewright::hopper";
  let description = [{
    An `AsyncOp` that starts a matrix product, as one group of `Queue::Products`.
    Its one result is in flight until a wait for that queue returns it.
  }];
  let methods = [
    InterfaceMethod<"The operand that it adds to, which may be in flight; or null.",
                    "::mlir::OpOperand *", "getAccumulatorOperand">,
    InterfaceMethod<"The tile whose registers it reads until it ends; or null.",
                    "::mlir::Value", "getRegisterOperand">];
}

class Hopper_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::tilewright::hopper"; }

// One thread does this for its whole scope, so all threads must make the same call.
def Hopper_OncePerScope : Hopper_Trait<"OncePerScope">;
// Only the leader makes the op's accesses to buffers, so two such ops need no barrier between them.
def Hopper_LeaderAccess : Hopper_Trait<"LeaderAccess">;
// The op reaches single elements of its buffers, which need only an element's alignment for that.
def Hopper_ElementAccess : Hopper_Trait<"ElementAccess">;

#endif
