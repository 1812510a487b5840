include "mlir/Pass/PassBase.td"

def ImportTriton : Pass<"import-triton", "::mlir::ModuleOp"> {
  let summary = "Translate Triton's IR, with or without layouts, to the tile dialect";
  let description = [{
    Each public Triton function becomes a `tile.kernel`. Calls are inlined, and
    branches between blocks become `scf.if`. Layouts stay as they are written, and
    partitions become roles. A descriptor with no layout becomes pointers and a mask.
    An op, type or attribute whose meaning is not known is an error. IR with no Triton
    function is left alone. The options carry what Triton keeps outside its IR.
  }];
  let options = [
    Option<"numWarps", "num-warps", "int64_t", "0",
           "The warps, unless the module names them; TTIR gets 4 if neither does">,
    Option<"maxRegisters", "max-registers", "int64_t", "0", "Triton's maxnreg, if it is not 0">,
    Option<"dependentLaunch", "dependent-launch", "bool", "false", "Triton's launch_pdl">,
    Option<"cooperative", "cooperative", "bool", "false",
           "All blocks must fit on the GPU together, so the kernel is not scheduled">,
    Option<"keepsSubnormals", "keep-subnormals", "bool", "false",
           "exp2, sqrt and rsqrt are the accurate functions">,
    Option<"awaitsWrites", "await-writes", "bool", "false",
           "A wait for TMA stores covers their writes unless it is read_only, as from Triton 3.8">,
    Option<"onlyPythonLines", "python-lines", "bool", "false",
           "Messages name only the line of Python, and not that of the IR">,
    ListOption<"nanPadded", "nan-padded", "int64_t",
               "Which descriptors among the arguments of TTIR have NaN outside their tensor">];
  let dependentDialects = ["::tilewright::tile::TileDialect", "::tilewright::hopper::HopperDialect",
                           "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def PrepareTriton : Pass<"prepare-triton", "::tilewright::tile::KernelOp"> {
  let summary = "Make a kernel that was imported from TTIR ready for the scheduler";
  let description = [{
    Moves what a loop does not change out of it, and adds warps if the products would
    not fit the registers. Rows that wrap, and that no store keeps, are masked instead.
    Then each access gets a `tile.in_array` that names its
    argument and, if its pointers and its mask are provably a rectangle, its place.
    The true extents are not known, so the op is marked `tile.open_ended`, and a launch
    compares the arguments' whole allocations. Other kernels are left alone.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}
