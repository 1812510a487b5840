// Atomic access to global memory. Included by Ops.td.

class Tile_AtomicOp<string mnemonic, list<Trait> traits, dag operands, string format>
    : Tile_Op<mnemonic, traits # [Elementwise, AllTypesMatch<["value", "result"]>,
                                  Tile_PointersLike<"result", "pointers">,
                                  Tile_MaskLike<"result", "mask">]> {
  let arguments = !con(operands, (ins Optional<Tile_Mask>:$mask,
                                      DefaultValuedAttr<Tile_MemoryOrder,
                                                        "MemoryOrder::Relaxed">:$order,
                                      DefaultValuedAttr<Tile_MemoryScope,
                                                        "MemoryScope::Gpu">:$scope));
  let results = (outs Tile_Value:$result);
  let assemblyFormat = format # [{
    (`mask` $mask^)? (`order` $order^)? (`scope` $scope^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_AtomicPointers : Arg<Tile_Pointers, "", [MemRead<Tile_GlobalMemory>,
                                                  MemWrite<Tile_GlobalMemory>]>;

def Tile_AtomicRmwOp : Tile_AtomicOp<"atomic", [],
    (ins Tile_AtomicKind:$kind, Tile_AtomicPointers:$pointers, Tile_Value:$value),
    "$kind $pointers `,` $value"> {
  let summary = "Combine values with global memory atomically, and give the old contents";
  let description = [{
    An element that several threads hold takes effect once, and every copy gets
    the old value. Where `mask` is false nothing happens, and the result is zero.

    The order covers all threads of the scope, as if they were one: `release`
    publishes the earlier writes of them all, and `acquire` precedes the later
    reads of them all. The defaults are `relaxed` and `gpu`.

    Every kind takes i32 and i64. `add`, `min`, `max` and `exchange` also take
    f16, bf16, f32 and f64; `min` and `max` prefer a number to a NaN.

        %old = tile.atomic add %p, %x mask %m order acq_rel scope sys : tensor<128xf32, #l>
  }];
}

def Tile_AtomicCasOp : Tile_AtomicOp<"atomic_cas", [AllTypesMatch<["expected", "result"]>],
    (ins Tile_AtomicPointers:$pointers, Tile_Value:$expected, Tile_Value:$value),
    "$pointers `,` $expected `,` $value"> {
  let summary = "Replace contents of global memory that have the expected bits";
  let description = [{
    Takes elements of 16, 32 or 64 bits, and is otherwise like `tile.atomic`.

        %old = tile.atomic_cas %lock, %free, %taken order acquire : i32
  }];
}
