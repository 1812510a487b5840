# The simulator's engine, tilewright.sim._engine. It needs neither MLIR nor the rest of this project, so
# it also builds alone:  cmake -S simulator -B build/simulator && cmake --build build/simulator
cmake_minimum_required(VERSION 3.26)
project(TilewrightSimulator LANGUAGES CXX)
option(TILEWRIGHT_CHECKED "Build with sanitizers and assertions, for tests" OFF)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

# One translation unit for each layer. The products are apart, because they alone may fuse operations.
add_library(TilewrightEngine OBJECT Simulation.cpp)
foreach(layer base races machine isa)
  file(GLOB_RECURSE layer_sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  target_sources(TilewrightEngine PRIVATE ${layer_sources})
  set_source_files_properties(${layer_sources} PROPERTIES UNITY_GROUP ${layer})
endforeach()
set_source_files_properties(isa/Conversions.cpp isa/Floats.cpp isa/Forms.cpp isa/Integers.cpp
                            PROPERTIES UNITY_GROUP forms)
set_source_files_properties(isa/Products.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
target_include_directories(TilewrightEngine PRIVATE .)
target_link_libraries(TilewrightEngine PRIVATE Python::SABIModule)
target_compile_definitions(TilewrightEngine PRIVATE Py_LIMITED_API=0x030B0000)
# PTX's integers wrap, and its floats round as written.
target_compile_options(TilewrightEngine PRIVATE -Wall -march=x86-64-v3 -fwrapv -ffp-contract=off
                       -fno-math-errno -fno-trapping-math)

Python_add_library(_engine MODULE USE_SABI 3.11 WITH_SOABI Module.cpp)
target_link_libraries(_engine PRIVATE TilewrightEngine)
set_target_properties(TilewrightEngine PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_target_properties(
  TilewrightEngine _engine
  PROPERTIES CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF EXPORT_COMPILE_COMMANDS ON)

if(TILEWRIGHT_CHECKED)
  # It stays in the build folder, where that build's Python finds it.
  set_target_properties(_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/site)
  target_compile_definitions(TilewrightEngine PRIVATE _GLIBCXX_ASSERTIONS)
  target_compile_options(TilewrightEngine PRIVATE -Og -g1 -fsanitize=address,undefined,float-cast-overflow
                         -fno-sanitize-recover=all -fno-sanitize=null,vptr)
  target_link_options(_engine PRIVATE -fsanitize=address,undefined)
else()
  set_target_properties(_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                        ${CMAKE_CURRENT_SOURCE_DIR}/../python/tilewright/sim)
  target_compile_options(TilewrightEngine PRIVATE -O2 -fvect-cost-model=dynamic -funswitch-loops)
  # With the C++ library inside, it loads wherever Python does.
  target_link_options(_engine PRIVATE -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL)
endif()
