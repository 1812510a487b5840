# Defines Tilewright::Tilewright, the dialects and passes, and Tilewright::tilewright-opt.
include(CMakeFindDependencyMacro)
find_dependency(MLIR 19.1 CONFIG)
if(NOT TARGET Tilewright::Tilewright)
  include(${CMAKE_CURRENT_LIST_DIR}/TilewrightTargets.cmake)
  target_include_directories(Tilewright::Tilewright SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
endif()
