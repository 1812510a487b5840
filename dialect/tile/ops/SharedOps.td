// Buffers in shared memory. Included by Ops.td.

def Tile_SharedAllocOp : Tile_Op<"shared_alloc"> {
  let summary = "A new buffer in shared memory";
  let description = [{
    The buffer lives until the last use of any view of it. Its contents start
    undefined.

        %buffer = tile.shared_alloc : !tile.shared<128x64xf16, #layout, slots = 3>
  }];
  let results = (outs Res<Tile_Shared, "", [MemAlloc<Tile_SharedMemory>]>:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

class Tile_ViewOp<string mnemonic, Type source, dag more, string format>
    : Tile_Op<mnemonic, [Pure, ViewLikeOpInterface]> {
  let arguments = !con((ins source:$source), more);
  let results = (outs Tile_OneBuffer:$result);
  let assemblyFormat = "$source " # format # [{
    attr-dict `:` qualified(type($source)) `to` qualified(type($result))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{ ::mlir::Value getViewSource() { return getSource(); } }];
}

def Tile_SharedIndexOp : Tile_ViewOp<"shared_index", Tile_Shared, (ins I32:$index),
                                     "`[` $index `]`"> {
  let summary = "One slot of an array of buffers";
  let description = [{
        %slot = tile.shared_index %ring[%i]
              : !tile.shared<64x64xf16, #l, slots = 3> to !tile.shared<64x64xf16, #l>
  }];
}

def Tile_SharedSliceOp : Tile_ViewOp<"shared_slice", Tile_OneBuffer, (ins Variadic<I32>:$offsets),
                                     "`[` $offsets `]`"> {
  let summary = "A rectangle of a buffer";
  let description = [{
    Each offset is a multiple of the largest power of two that divides both the
    slice's extent and the whole buffer's. Offsets may be known only at run time.

        %half = tile.shared_slice %buffer[%c64, %c0]
              : !tile.shared<128x64xf16, #l> to !tile.shared<64x64xf16, #l, within = 128x64>
  }];
}

def Tile_SharedTransposeOp : Tile_ViewOp<"shared_transpose", Tile_OneBuffer,
                                         (ins DenseI64ArrayAttr:$order), "$order"> {
  let summary = "A buffer with its dimensions permuted";
  let description = [{
    No data moves, so the result's layout is the source's, permuted in the same way.

        %t = tile.shared_transpose %buffer [1, 0]
           : !tile.shared<128x64xf16, #rows> to !tile.shared<64x128xf16, #columns>
  }];
}

def Tile_SharedReshapeOp : Tile_ViewOp<"shared_reshape", Tile_OneBuffer, (ins), ""> {
  let summary = "A buffer under another shape";
  let description = [{
    Elements keep their row-major number and their address.

        %flat = tile.shared_reshape %buffer
              : !tile.shared<8x16xf32, #rows> to !tile.shared<128xf32, #line>
  }];
}

def Tile_SharedReinterpretOp : Tile_ViewOp<"shared_reinterpret", Tile_Shared, (ins), ""> {
  let summary = "The bytes of a buffer under any type that fits in them";
  let description = [{
        %words = tile.shared_reinterpret %buffer
               : !tile.shared<64x64xf16, #a> to !tile.shared<32x64xi32, #b>
  }];
  let results = (outs Tile_Shared:$result);
}

def Tile_SharedLoadOp : Tile_Op<"shared_load"> {
  let summary = "Read a buffer into a tile of any layout";
  let description = [{
    Uses the widest instruction that the two layouts allow, `ldmatrix` included.

        %x = tile.shared_load %buffer : !tile.shared<64x64xf16, #s> to tensor<64x64xf16, #l>
  }];
  let arguments = (ins Arg<Tile_OneBuffer, "", [MemRead<Tile_SharedMemory>]>:$buffer);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_SharedStoreOp : Tile_Op<"shared_store"> {
  let summary = "Write a tile of any layout to a buffer";
  let description = [{
    Uses the widest instruction that the two layouts allow, `stmatrix` included.

        tile.shared_store %x, %buffer : tensor<64x64xf16, #l> to !tile.shared<64x64xf16, #s>
  }];
  let arguments = (ins Tile_Tile:$value,
                       Arg<Tile_OneBuffer, "", [MemWrite<Tile_SharedMemory>]>:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` type($value) `to` qualified(type($buffer))";
  let hasVerifier = 1;
}
