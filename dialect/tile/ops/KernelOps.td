// The kernel, and a program's place in the grid. Included by Ops.td.

def Tile_KernelOp : Tile_Op<"kernel", [FunctionOpInterface, IsolatedFromAbove, Tile_WarpScope,
                                       DeclareOpInterfaceMethods<OpAsmOpInterface,
                                                                 ["getAsmBlockArgumentNames"]>]> {
  let summary = "A function that each block of the grid runs";
  let description = [{
    Arguments are scalars. Three attributes describe one, and the launch checks
    them: `tile.element` is the type that a pointer points to,
    `tile.divisibility` is a power of two that divides an address (in bytes) or
    an integer, and `tile.name` is its name in messages.

    `max_registers` caps the registers of a thread. `cluster_size` blocks along
    x form a cluster. With `dependent_launch`, the kernel may start before the
    previous one on its stream has ended.

        tile.kernel @copy(%in: !llvm.ptr {tile.element = f16, tile.divisibility = 16})
            attributes {num_warps = 4} {
          tile.return
        }
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<FunctionType>:$function_type,
                       I64Attr:$num_warps, OptionalAttr<I64Attr>:$max_registers,
                       DefaultValuedOptionalAttr<I64Attr, "1">:$cluster_size,
                       UnitAttr:$dependent_launch, OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kElement = "tile.element";
    static constexpr ::llvm::StringLiteral kDivisibility = "tile.divisibility";
    static constexpr ::llvm::StringLiteral kName = "tile.name";

    ::mlir::Region *getCallableRegion() { return &getBody(); }
    ::llvm::ArrayRef<::mlir::Type> getArgumentTypes() { return getFunctionType().getInputs(); }
    ::llvm::ArrayRef<::mlir::Type> getResultTypes() { return getFunctionType().getResults(); }

    int64_t getScopeFirstWarp() { return 0; }
    int64_t getScopeWarps() { return int64_t(getNumWarps()); }
    int64_t getScopeBarrier() { return 0; }
  }];
}

def Tile_ReturnOp : Tile_Op<"return", [Pure, HasParent<"KernelOp">, Terminator]> {
  let summary = "End the kernel";
  let assemblyFormat = "attr-dict";
}

class Tile_GridOp<string mnemonic> : Tile_Op<mnemonic, [Pure]> {
  let arguments = (ins Tile_Axis:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_ProgramIdOp : Tile_GridOp<"program_id"> {
  let summary = "This block's position in the grid along one axis";
  let description = [{ `%i = tile.program_id x` }];
}

def Tile_NumProgramsOp : Tile_GridOp<"num_programs"> {
  let summary = "The grid's size in blocks along one axis";
  let description = [{ `%n = tile.num_programs x` }];
}

def Tile_ThreadIdOp : Tile_Op<"thread_id", [NoMemoryEffect]> {
  let summary = "The thread's number in its scope: 32 x warp + lane";
  let description = [{
    This is the one scalar that differs between threads. All threads of a scope
    must still reach each op on tiles, so keep those out of branches on it.
    A store or a print of scalars that depends on it runs in each thread that
    gets there; in each warp, if it sees only the number shifted right by 5 or
    more. An atomic on a scalar must not depend on it.

        %t = tile.thread_id
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_BarrierOp : Tile_Op<"barrier"> {
  let summary = "Wait for the other threads of the scope, or of the warp";
  let description = [{
    Orders the memory accesses before it and after it. The compiler inserts the
    barriers that shared memory needs. Write one where threads pass data to each
    other through global memory.

        tile.barrier
        tile.barrier warp
  }];
  let arguments = (ins UnitAttr:$warp);
  let assemblyFormat = "(`warp` $warp^)? attr-dict";
}
