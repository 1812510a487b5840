include "mlir/Pass/PassBase.td"

class SchedulePass<string name> : Pass<name, "::tilewright::tile::KernelOp"> {
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect",
                           "::tilewright::hopper::HopperDialect"];
}

def ChooseProducts : SchedulePass<"tile-choose-products"> {
  let summary = "Turn each `tile.dot` that wgmma can run into a `hopper.wgmma` and its wait";
  let description = [{
    An operand that is loaded, or that a loop does not change, goes to a buffer.
    So does a computed B, unless the transposed product can keep it in registers.
    `total + a @ b` becomes one product if a loop carries `total`. fp8 needs the
    kernel's attribute `tile.fp8_wgmma`, and is then added up in f32 every 128 products.
  }];
}

def StreamLoads : SchedulePass<"tile-stream-loads"> {
  let summary = "Send the loads around products through rings, by TMA or cp.async";
  let description = [{
    Each load becomes a `hopper.produce`, a `hopper.consume` and a `hopper.retire`,
    in its place. The first is marked with how far ahead it may run. A rectangle
    of an aligned array (see `tile.in_array`) goes by TMA, with a descriptor that
    the launch derives. The stages are what fits, or `tile.num_stages`.
  }];
  let options = [Option<"mostStages", "most-stages", "int64_t", "0",
                        "A limit on the stages, if it is not 0">];
}

def StoreTiles : SchedulePass<"tile-store-tiles"> {
  let summary = "Store the results of wgmma through shared memory and TMA";
  let description = [{
    Applies to a rectangle of an aligned array that nothing else in the kernel may
    observe. The tile leaves in pieces if shared memory has no room for all of it.
  }];
}

def PersistBlocks : SchedulePass<"tile-persist-blocks"> {
  let summary = "Have each block on the GPU do the work of many blocks of the grid";
  let description = [{
    The producer then loads the next block's first tiles while the consumers store
    the last one's result. Blocks go back and forth through the grid, which evens out
    work that rises or falls with the block's number. The pass declines if blocks can
    observe each other, or if their work is irregular. The launch passes the grid as
    three arguments.
  }];
}

def SplitRoles : SchedulePass<"tile-split-roles"> {
  let summary = "Run each `hopper.produce` ahead of its consumers";
  let description = [{
    Those marked `anytime` move to a producer role, with a copy of the loops and the
    arithmetic that they need. The kernel's own warps become the consumer role.
    Those marked `early` stay with their warps, and run some iterations ahead.
  }];
}

def OverlapProducts : SchedulePass<"tile-overlap-products"> {
  let summary = "Keep wgmma in flight under other work";
  let description = [{
    A loop that only accumulates keeps one iteration's products in flight across
    its back edge, and releases their stage one iteration late. In a chain of
    product, arithmetic and product, the last product moves to the next iteration
    if the registers allow. A loop of one product and arithmetic starts the products of
    two iterations together. Every other wait sinks to the first use of its result.
  }];
}

def CountStages : SchedulePass<"hopper-count-stages"> {
  let summary = "Give `hopper.produce`, `hopper.consume` and `hopper.retire` their positions";
  let description = [{
    They become the ring ops that take a stage and a lap. Loops and branches carry
    those numbers, so a ring runs on from one loop to the next.
  }];
}

def ScheduleAndLower : Pass<"tile-schedule-and-lower", "::mlir::ModuleOp"> {
  let summary = "Schedule a kernel if that is possible, and lower it";
  let description = [{
    Runs the pipeline `tile-schedule`, and then the passes down to `tile-lower`. If
    the scheduled kernel does not compile, as when it needs too much shared memory,
    this starts again with a leaner schedule, and then with none. The options
    override the kernel's attributes of the same names.
  }];
  let options = [
    Option<"schedules", "schedule", "bool", "true", "False leaves the kernel as it is written">,
    Option<"numStages", "num-stages", "int64_t", "0", "The stages of each ring; 0 for what fits">,
    Option<"mostBlocks", "most-blocks", "int64_t", "0",
           "How many blocks should share a multiprocessor, if they fit; 0 for two of 4 warps">,
    Option<"fp8Wgmma", "fp8-wgmma", "bool", "false", "Allow wgmma's shorter sums for fp8">];
}
