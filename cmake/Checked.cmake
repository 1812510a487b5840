# The checked build: AddressSanitizer, UBSan, and the assertions of the standard library, of MLIR's
# and LLVM's headers, and of our own code. It fills TilewrightObjects from `algebra` and `sources`.

# This build lacks NDEBUG and the packaged MLIR has it. In the headers that we include, that changes
# the layout of one class only, llvm::Statistic, so a pass must declare no statistics.
add_library(TilewrightChecks INTERFACE)
target_compile_definitions(TilewrightChecks INTERFACE _GLIBCXX_ASSERTIONS)
target_link_options(TilewrightChecks INTERFACE -fsanitize=address,undefined)
target_compile_options(
  TilewrightChecks
  INTERFACE -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -g1
            # These add a check to every member access. A null pointer still gets a report.
            -fno-sanitize=null,alignment,vptr
            # A call for each access compiles faster than inline checks.
            --param=asan-instrumentation-with-call-threshold=0
            # Seeing this macro, LLVM's headers poison the free part of an allocator's slab. The
            # packaged libraries allocate from the same slabs, and would not undo that.
            -U__SANITIZE_ADDRESS__)
set(CMAKE_CXX_FLAGS_RELEASE -O0)

# The tests spend much of their time in the algebra, so it alone is optimised.
add_library(TilewrightAlgebra STATIC ${algebra})
set_target_properties(TilewrightAlgebra PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(TilewrightAlgebra PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(TilewrightAlgebra SYSTEM PUBLIC ${LLVM_INCLUDE_DIR})
target_compile_options(TilewrightAlgebra PRIVATE -Og -fvisibility-inlines-hidden)
target_link_libraries(TilewrightAlgebra PUBLIC TilewrightChecks)

# A few large files: instantiating MLIR's templates for each source would take most of the time.
target_sources(TilewrightObjects PRIVATE ${sources})
target_link_libraries(TilewrightObjects PUBLIC TilewrightAlgebra)
set_target_properties(TilewrightObjects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source ${sources})
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
  string(REGEX MATCH "^dialect/[a-z]+|^passes/lower|^passes/import|^passes" folder ${path})
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_executable(tilewright-faults test/checked/Faults.cpp)
target_link_libraries(tilewright-faults PRIVATE TilewrightAlgebra LLVM)

# bin/python runs the environment's Python with this build's library and tilewright-opt.
find_package(Python 3.12 EXACT REQUIRED COMPONENTS Interpreter)
find_library(ASAN_RUNTIME asan REQUIRED)
find_library(CXX_RUNTIME stdc++ REQUIRED)
configure_file(cmake/checked/python.in bin/python @ONLY)
configure_file(cmake/checked/sitecustomize.py site/sitecustomize.py COPYONLY)
