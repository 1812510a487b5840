# The sources and the generated files of the passes. The top-level CMakeLists.txt includes this.

# A folder with a Passes.td. Registration.cpp calls its register_FOLDER_Passes().
macro(tilewright_passes folder)
  tilewright_tablegen(passes/${folder}/Passes.td Passes.h.inc -gen-pass-decls -name _${folder}_)
  tilewright_sources(sources passes/${folder} ${ARGN})
endmacro()

tilewright_sources(sources passes Pipeline.cpp Registration.cpp ScheduleAndLower.cpp)
tilewright_sources(sources passes/analysis Alignment.cpp Buffers.cpp ControlFlow.cpp Origins.cpp
  Placement.cpp Runs.cpp Scratch.cpp Uniformity.cpp Variations.cpp Waits.cpp)
tilewright_sources(sources passes/reader Reader.cpp SourceChecks.cpp Tokens.cpp)

tilewright_passes(copies Checks.cpp Complete.cpp Descriptors.cpp Rings.cpp)
tilewright_passes(expand Combine.cpp Dot.cpp Expand.cpp Parts.cpp Histogram.cpp Pieces.cpp Sort.cpp)
tilewright_passes(import AffineTiles.cpp AsyncOps.cpp AtomicOps.cpp Combiners.cpp ComputeOps.cpp
  DotOps.cpp ImportTriton.cpp Importer.cpp Partitions.cpp Prepare.cpp Rectangles.cpp SharedOps.cpp
  TileOps.cpp Views.cpp Wraps.cpp WarpgroupOps.cpp)
tilewright_passes(infer Apply.cpp Choose.cpp Coalescing.cpp Graph.cpp HopperRules.cpp
  InferLayouts.cpp MinCut.cpp Rules.cpp Updates.cpp)
tilewright_passes(lower Calls.cpp Elements.cpp Emitter.cpp Floats.cpp Lowering.cpp Nibbles.cpp
  Pass.cpp)
tilewright_sources(sources passes/lower/hopper AsyncCopy.cpp Mbarriers.cpp Roles.cpp Team.cpp
  TeamFabric.cpp TeamGroup.cpp TeamMemory.cpp TeamSession.cpp TeamWait.cpp
  Tma.cpp TmaDescriptors.cpp TmaEdge.cpp Wgmma.cpp)
tilewright_sources(sources passes/lower/tile Atomics.cpp Buffers.cpp Combiner.cpp Convert.cpp
  Debugging.cpp Dot.cpp Global.cpp Grid.cpp Indexed.cpp InlinePtx.cpp Math.cpp Packed.cpp Pieces.cpp Random.cpp Reduce.cpp Scan.cpp
  Shapes.cpp Sort.cpp Transfer.cpp)
tilewright_sources(sources passes/lower/upstream Arithmetic.cpp Control.cpp)
tilewright_passes(nvvm ToLLVM.cpp)
tilewright_passes(plan LocateConstants.cpp Plan.cpp Sizes.cpp)
tilewright_passes(ptx Backend.cpp Emit.cpp)
tilewright_passes(rematerialize Rematerialize.cpp)
tilewright_passes(roles AssignBarriers.cpp CheckProducts.cpp)
tilewright_passes(schedule Arrays.cpp CountStages.cpp Persist.cpp Plain.cpp Products.cpp Slice.cpp
  StoreTiles.cpp Windows.cpp)
tilewright_sources(sources passes/schedule/loads Lookahead.cpp Prefetch.cpp Roles.cpp Stages.cpp
  StreamLoads.cpp Streams.cpp)
tilewright_sources(sources passes/schedule/overlap Accumulate.cpp Overlap.cpp Pair.cpp
  Rotate.cpp SinkWaits.cpp)
tilewright_passes(shared Allocate.cpp Barriers.cpp Fences.cpp Hazards.cpp)
tilewright_passes(target Target.cpp)
tilewright_passes(uniformity Check.cpp Mark.cpp)
