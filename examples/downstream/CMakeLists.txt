# Another MLIR project that uses Tilewright's dialects. `make downstream` builds and tests it.
cmake_minimum_required(VERSION 3.24)
project(Downstream LANGUAGES C CXX)

find_package(Tilewright 0.1 REQUIRED)
add_executable(downstream-opt DownstreamOpt.cpp)
target_link_libraries(downstream-opt PRIVATE Tilewright::Tilewright)

find_program(LIT lit REQUIRED)
configure_file(lit.cfg.in lit.site.cfg)
add_custom_target(check COMMAND ${LIT} --succinct --verbose ${PROJECT_BINARY_DIR} DEPENDS downstream-opt)
