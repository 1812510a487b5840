cmake_minimum_required(VERSION 3.24)
project(Tilewright VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Nearly all compile time is spent in MLIR, LLVM and ptxas; more than -O1 only slows the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O1")
set(TILEWRIGHT_EXTRA_FLAGS "" CACHE STRING "More compiler flags for the dialects and passes")
option(TILEWRIGHT_CHECKED "Build with sanitizers and assertions, for tests" OFF)

find_package(MLIR 19.1 REQUIRED CONFIG)
find_program(MLIR_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(MLIR_TABLEGEN_EXE ${MLIR_TBLGEN})
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# tilewright_tablegen(dialect/tile/Ops.td Ops.h.inc -gen-op-decls ...) generates a file beside the
# .td file's place in the build tree.
macro(tilewright_tablegen source output)
  set(LLVM_TARGET_DEFINITIONS ${source})
  get_filename_component(td_folder ${source} DIRECTORY)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${td_folder})
  mlir_tablegen(${td_folder}/${output} ${ARGN} EXTRA_INCLUDES ${LLVM_INCLUDE_DIR})
endmacro()

# The same, for a pair of NAME.h.inc and NAME.cpp.inc: `kind` is op, dialect, enum, typedef, ...
macro(tilewright_tablegen_pair source name kind)
  tilewright_tablegen(${source} ${name}.h.inc -gen-${kind}-decls ${ARGN})
  tilewright_tablegen(${source} ${name}.cpp.inc -gen-${kind}-defs ${ARGN})
endmacro()

# Adds files of one folder to `algebra`, which is plain C++, or to `sources`, which use MLIR.
macro(tilewright_sources list folder)
  foreach(file ${ARGN})
    list(APPEND ${list} ${PROJECT_SOURCE_DIR}/${folder}/${file})
  endforeach()
endmacro()

include(dialect/Sources.cmake)
include(passes/Sources.cmake)
add_public_tablegen_target(TilewrightGenerated)

# The Python bindings carry their own copy of MLIR, so the same objects are linked twice.
# add_mlir_library would tie them to one of the two.
add_library(TilewrightObjects OBJECT)
add_dependencies(TilewrightObjects TilewrightGenerated)
target_include_directories(TilewrightObjects PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(TilewrightObjects SYSTEM PUBLIC ${PROJECT_BINARY_DIR} ${LLVM_INCLUDE_DIR})
target_compile_options(TilewrightObjects PRIVATE -Wall -fvisibility-inlines-hidden)
target_precompile_headers(TilewrightObjects PRIVATE passes/Upstream.h)
if(TILEWRIGHT_CHECKED)
  include(cmake/Checked.cmake)
else()
  target_sources(TilewrightObjects PRIVATE ${algebra} ${sources})
  target_compile_definitions(TilewrightObjects PUBLIC NDEBUG)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${TILEWRIGHT_EXTRA_FLAGS}")
  set_source_files_properties(${algebra} PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O2)
endif()

add_executable(tilewright-opt passes/tool/Main.cpp)
find_library(MLIR_EVERYTHING MLIRCAPIRegisterEverything HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
target_link_libraries(tilewright-opt PRIVATE TilewrightObjects ${MLIR_EVERYTHING} MLIR LLVM)

add_subdirectory(simulator)
if(EXISTS ${PROJECT_SOURCE_DIR}/python/native/CMakeLists.txt)
  add_subdirectory(python/native)
endif()

if(NOT TILEWRIGHT_CHECKED)
  include(cmake/Install.cmake)
endif()
