# What `cmake --install` gives another MLIR project: headers, a library and find_package(Tilewright).
include(CMakePackageConfigHelpers)

add_library(Tilewright STATIC $<TARGET_OBJECTS:TilewrightObjects>)
target_include_directories(Tilewright INTERFACE $<INSTALL_INTERFACE:include/tilewright>)
target_compile_definitions(Tilewright INTERFACE NDEBUG)
target_compile_features(Tilewright INTERFACE cxx_std_17)
target_link_libraries(Tilewright INTERFACE MLIR LLVM)
set_target_properties(tilewright-opt PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS Tilewright tilewright-opt EXPORT TilewrightTargets ARCHIVE DESTINATION lib)
foreach(tree ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  install(DIRECTORY ${tree}/dialect DESTINATION include/tilewright
          FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td)
endforeach()
install(FILES passes/Pipeline.h passes/reader/Reader.h DESTINATION include/tilewright/passes)

write_basic_package_version_file(TilewrightConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT TilewrightTargets NAMESPACE Tilewright:: DESTINATION lib/cmake/Tilewright)
install(FILES cmake/TilewrightConfig.cmake ${PROJECT_BINARY_DIR}/TilewrightConfigVersion.cmake
        DESTINATION lib/cmake/Tilewright)
