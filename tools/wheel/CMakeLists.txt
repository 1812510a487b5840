# What scikit-build-core runs to make the wheel. The real build needs MLIR and a compiler from
# conda-forge before CMake starts, so bundle.py fetches them and then drives the top-level project.
cmake_minimum_required(VERSION 3.24)
project(TilewrightWheel LANGUAGES NONE)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(FATAL_ERROR "Tilewright needs Linux on x86-64; this is "
                      "${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

install(CODE "execute_process(
  COMMAND \"${Python_EXECUTABLE}\" \"${PROJECT_SOURCE_DIR}/bundle.py\" \"\${CMAKE_INSTALL_PREFIX}/tilewright\"
  COMMAND_ERROR_IS_FATAL ANY)")
