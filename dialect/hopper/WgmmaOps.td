// The asynchronous matrix product of a warpgroup. Included by Ops.td.

def Hopper_WgmmaOp : Hopper_Op<"wgmma", [AttrSizedOperandSegments, Hopper_AsyncOp,
    Hopper_ProductOp, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    OptionalTypesMatchWith<"the accumulator has the result's type", "result", "acc", "$_self">]> {
  let summary = "Start `acc + a x b` on the tensor cores";
  let description = [{
    `a` is an MxK buffer or tile, and `b` a KxN buffer. Their elements are f16,
    bf16, f32 (cut to tf32), fp8 in any pair, or i8. 16-bit buffers may be
    contiguous along either dimension, the others only along K. The result is
    f32; or f16, for f16 and fp8; or i32, for i8. Without `acc`, or where the i1
    `accumulate` is false, the sum starts from zero.

    The result's layout is any with the bases of an MMA layout of version 3.
    Each warpgroup takes whole blocks of 64 rows and 8 columns. A tile `a` has
    the matching operand layout, with 32 bits along K in a thread.

    One op is one group of `hopper.wgmma_wait`. Until it is waited for, its
    buffers must not change, and its result may only be carried through loops
    and branches, or be the `acc` of another `hopper.wgmma`.

        %d = hopper.wgmma %a, %b, %c accumulate %later
           : !tile.shared<64x64xf16, #k>, !tile.shared<64x256xf16, #n> -> tensor<64x256xf32, #mma>
  }];
  let arguments = (ins AnyTypeOf<[Tile_OneBuffer, Tile_Tile]>:$a, Tile_OneBuffer:$b,
                       Optional<Tile_Tile>:$acc, Optional<I1>:$accumulate,
                       UnitAttr:$a_unsigned, UnitAttr:$b_unsigned);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b (`,` $acc^)? (`accumulate` $accumulate^)? attr-dict
    `:` type($a) `,` qualified(type($b)) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Asynchrony getAsynchrony() { return {Queue::Products, /*starts=*/true, /*commits=*/true}; }
    ::mlir::OpOperand *getAccumulatorOperand() { return getAcc() ? &getAccMutable()[0] : nullptr; }
    ::mlir::Value getRegisterOperand() {
      return ::llvm::isa<::mlir::TensorType>(getA().getType()) ? getA() : ::mlir::Value();
    }
    /// The instructions. The tiles must have layouts.
    ::llvm::Expected<::tilewright::WgmmaPlan> plan();
    /// The usual layout of an accumulator of this shape on `warps` warps.
    static ::mlir::Attribute accumulatorLayout(::mlir::MLIRContext *context,
                                               ::llvm::ArrayRef<int64_t> shape, int64_t warps);
    /// The layout that a tile `a` of this type needs beside an accumulator that has a layout.
    static ::mlir::Attribute operandLayout(::mlir::RankedTensorType a,
                                           ::mlir::RankedTensorType accumulator);
  }];
}

def Hopper_WgmmaWaitOp : Hopper_QueueOp<"wgmma_wait",
    "waiting(Queue::Products, int64_t(getPending()))", [RangedTypesMatchWith<
    "each result has the type of its operand", "values", "results", "$_self">]> {
  let summary = "Wait until at most `pending` of the warpgroup's products are in flight";
  let description = [{
    Products complete in the order in which they started. Each result is its
    operand, now safe to read. Pass the accumulators that this wait completes,
    and no others.

        hopper.wgmma_wait pending 1
        %done = hopper.wgmma_wait %d pending 0 : tensor<64x256xf32, #mma>
  }];
  let arguments = (ins Variadic<Tile_Tile>:$values, I64Attr:$pending);
  let results = (outs Variadic<Tile_Tile>:$results);
  let assemblyFormat = "($values^)? `pending` $pending attr-dict (`:` type($values)^)?";
  let hasVerifier = 1;
}
