# The library that Python loads, and the Python that is generated from ODS. Both are written into the
# package's source folder, so that a checkout needs no installation after a build. Python is looked
# for only to find MLIR's bindings, and to run a generator.
find_package(Python 3.12 EXACT REQUIRED COMPONENTS Interpreter)
set(package ${PROJECT_SOURCE_DIR}/python/tilewright)
get_filename_component(mlir_libs ${Python_SITELIB}/mlir/_mlir_libs ABSOLUTE)
find_library(MLIR_PYTHON_CAPI MLIRPythonCAPI PATHS ${mlir_libs} NO_DEFAULT_PATH REQUIRED)

add_library(TilewrightNative MODULE Module.cpp Session.cpp)
set_target_properties(TilewrightNative PROPERTIES OUTPUT_NAME tilewright CXX_VISIBILITY_PRESET hidden
                                                  LIBRARY_OUTPUT_DIRECTORY ${package})
# Not libMLIR: the bindings hold their own MLIR, and a second one would have other type ids. Their
# library lacks the few objects that nothing in it calls, and only those come from the archives.
file(GLOB mlir_archives ${LLVM_LIBRARY_DIR}/libMLIR*.a)
set(bindings_mlir ${MLIR_PYTHON_CAPI} LLVM -Wl,--start-group ${mlir_archives} -Wl,--end-group)
target_link_libraries(TilewrightNative PRIVATE TilewrightObjects ${bindings_mlir})

# The checked library stays in its build folder, and uses the ordinary build's op builders.
if(TILEWRIGHT_CHECKED)
  set_target_properties(TilewrightNative PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/site)
  return()
endif()

file(GLOB op_lists CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${PROJECT_SOURCE_DIR}/dialect/tile/Ops.td ${PROJECT_SOURCE_DIR}/dialect/hopper/Ops.td)
foreach(op_list ${op_lists})
  string(REGEX REPLACE "dialect/(.*)/Ops.td" "\\1" dialect ${op_list})
  foreach(kind op enum)
    string(REPLACE "_op_" "_ops_" name _${dialect}_${kind}_gen.py)
    set(path ${package}/dialects/${name})
    add_custom_command(
      OUTPUT ${path}
      COMMAND ${MLIR_TBLGEN} -gen-python-${kind}-bindings -bind-dialect=${dialect}
              ${PROJECT_SOURCE_DIR}/${op_list} -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR}
              -o ${path} -d ${CMAKE_CURRENT_BINARY_DIR}/${name}.d
      # The generator expects its output to lie inside the mlir package.
      COMMAND sed -i "s/^from \\.\\.ir import/from ._ods_common import/" ${path}
      DEPENDS ${PROJECT_SOURCE_DIR}/${op_list}
      DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${name}.d
      VERBATIM)
    list(APPEND builders ${path})
  endforeach()
endforeach()

find_program(LLVM_TBLGEN llvm-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(records ${CMAKE_CURRENT_BINARY_DIR}/Traced.json)
set(ods ${package}/language/_core/ods.py)
add_custom_command(
  OUTPUT ${records}
  COMMAND ${LLVM_TBLGEN} --dump-json ${CMAKE_CURRENT_SOURCE_DIR}/Traced.td -I ${PROJECT_SOURCE_DIR}
          -I ${LLVM_INCLUDE_DIR} -o ${records} -d ${records}.d
  DEPENDS Traced.td
  DEPFILE ${records}.d)
add_custom_command(
  OUTPUT ${ods}
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/generate_ods.py ${records} ${ods}
  DEPENDS ${records} generate_ods.py)
add_custom_target(TilewrightBuilders ALL DEPENDS ${builders} ${ods})

# The wheel's tilewright-opt takes MLIR from the bindings' library too, to carry one copy of it.
get_target_property(opt_sources tilewright-opt SOURCES)
list(TRANSFORM opt_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_executable(tilewright-opt-for-wheel EXCLUDE_FROM_ALL ${opt_sources})
target_link_libraries(tilewright-opt-for-wheel PRIVATE TilewrightObjects ${bindings_mlir})
add_custom_target(TilewrightWheelParts DEPENDS TilewrightNative TilewrightBuilders tilewright-opt-for-wheel _engine)
