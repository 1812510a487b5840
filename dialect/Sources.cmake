# The sources and the generated files of the dialects. The top-level CMakeLists.txt includes this.

tilewright_sources(algebra dialect/layout Bits.cpp Boxes.cpp NamedLayouts.cpp RegisterLayout.cpp
  Shape.cpp SharedLayout.cpp)
tilewright_sources(algebra dialect/layout/compute AxisLayouts.cpp DotLayouts.cpp Parts.cpp
  Pieces.cpp SortingNetwork.cpp Wgmma.cpp)
tilewright_sources(algebra dialect/layout/conversion Checker.cpp Conversion.cpp Exchange.cpp
  SharedAccess.cpp SharedRoute.cpp)

tilewright_tablegen_pair(dialect/tile/Base.td Dialect dialect -dialect=tile)
tilewright_tablegen_pair(dialect/tile/Attributes.td Attributes attrdef -attrdefs-dialect=tile)
tilewright_tablegen_pair(dialect/tile/Attributes.td AttrInterfaces attr-interface)
tilewright_tablegen_pair(dialect/tile/Enums.td Enums enum)
tilewright_tablegen_pair(dialect/tile/Types.td Types typedef -typedefs-dialect=tile)
tilewright_tablegen_pair(dialect/tile/Scope.td Scope op-interface)
tilewright_tablegen_pair(dialect/tile/Ops.td Ops op)
tilewright_sources(sources dialect/tile Attributes.cpp Dialect.cpp Discardable.cpp Layouts.cpp
  LongLoops.cpp Types.cpp)
tilewright_sources(sources dialect/tile/ops AtomicOps.cpp CombineOps.cpp DeviceOps.cpp GlobalOps.cpp
  IndexedOps.cpp KernelOps.cpp MathOps.cpp PackedOps.cpp PieceOps.cpp ShapeOps.cpp SharedOps.cpp SortOps.cpp Verifiers.cpp)

tilewright_tablegen_pair(dialect/hopper/Base.td Dialect dialect -dialect=hopper)
tilewright_tablegen_pair(dialect/hopper/Base.td Interfaces op-interface)
tilewright_tablegen_pair(dialect/hopper/Enums.td Enums enum)
tilewright_tablegen_pair(dialect/hopper/Types.td Types typedef -typedefs-dialect=hopper)
tilewright_tablegen_pair(dialect/hopper/Ops.td Ops op)
tilewright_sources(sources dialect/hopper BarrierOps.cpp CopyOps.cpp Dialect.cpp RoleOps.cpp
  TeamOps.cpp WgmmaOps.cpp)

tilewright_tablegen_pair(dialect/triton/Base.td Enums enum)
tilewright_tablegen_pair(dialect/triton/Base.td Types typedef -typedefs-dialect=tt)
tilewright_tablegen_pair(dialect/triton/CoreOps.td CoreOps op)
tilewright_tablegen_pair(dialect/triton/GpuOps.td GpuOps op)
tilewright_tablegen_pair(dialect/triton/NvidiaOps.td NvidiaOps op)
tilewright_sources(sources dialect/triton Dialects.cpp Layouts.cpp Ops.cpp)
