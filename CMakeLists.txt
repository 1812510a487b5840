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

# tilewright_tablegen(dialect/tile/Ops.td Ops.h.inc -gen-op-decls ...) generates a file beside the
# .td file's place in the build tree.
function(tilewright_tablegen source output)
  get_filename_component(folder ${source} DIRECTORY)
  set(path ${PROJECT_BINARY_DIR}/${folder}/${output})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  add_custom_command(
    OUTPUT ${path}
    COMMAND ${MLIR_TBLGEN} ${ARGN} -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR}
            ${PROJECT_SOURCE_DIR}/${source} --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${PROJECT_SOURCE_DIR}/${source}
    DEPFILE ${path}.d)
  set_property(GLOBAL APPEND PROPERTY TILEWRIGHT_GENERATED ${path})
endfunction()

# The same, for a pair of NAME.h.inc and NAME.cpp.inc: `kind` is op, dialect, enum, typedef, ...
function(tilewright_tablegen_pair source name kind)
  tilewright_tablegen(${source} ${name}.h.inc -gen-${kind}-decls ${ARGN})
  tilewright_tablegen(${source} ${name}.cpp.inc -gen-${kind}-defs ${ARGN})
endfunction()

file(GLOB dialects CONFIGURE_DEPENDS dialect/*/Generate.cmake)
foreach(dialect ${dialects})
  include(${dialect})
endforeach()
file(GLOB pass_lists CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} passes/*/Passes.td)
foreach(pass_list ${pass_lists})
  string(REGEX REPLACE "passes/(.*)/Passes.td" "_\\1" group ${pass_list})
  tilewright_tablegen(${pass_list} Passes.h.inc -gen-pass-decls -name ${group}_)
endforeach()
get_property(generated GLOBAL PROPERTY TILEWRIGHT_GENERATED)
add_custom_target(TilewrightGenerated DEPENDS ${generated})

# The Python bindings carry their own copy of MLIR, so the same objects are linked twice.
file(GLOB_RECURSE algebra CONFIGURE_DEPENDS dialect/layout/*.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS dialect/*.cpp passes/*.cpp)
list(FILTER sources EXCLUDE REGEX "/dialect/layout/|/passes/tool/")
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
