cmake_minimum_required(VERSION 3.22)
project(fusewright VERSION 0.1.0 LANGUAGES C CXX)

option(FUSEWRIGHT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_PYTHON "Build the Python package's extension module" OFF)
option(FUSEWRIGHT_CPU "Build the CPU back end. Without it, the CPU runs the reference evaluator" ON)
option(FUSEWRIGHT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The reference evaluator must round after every op, so the host compiler may not fuse any.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Clang 19 blames the caller for a deprecated call inside GCC 12's std::stable_sort.
  add_compile_options(-Wno-deprecated-declarations)
endif()
if(FUSEWRIGHT_WERROR)
  add_compile_options(-Werror)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)

# One object library for each folder of src/. A folder uses only those before it.
set(folders support ir reference simplify text indexing schedule segment lower device cuda cpu execute api)
if(NOT FUSEWRIGHT_CPU)
  list(REMOVE_ITEM folders cpu)
endif()
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  add_library(fusewright_${folder} OBJECT ${sources})
  target_link_libraries(fusewright_${folder} PUBLIC fusewright_dependencies)
  list(APPEND folder_libraries fusewright_${folder})
endforeach()

if(FUSEWRIGHT_CPU)
  target_link_libraries(fusewright_cpu PUBLIC fusewright_cpu_dependencies)
  # A change to LLVM's passes or options must not find old kernels in the disk cache.
  set(passes_hash "")
  foreach(source src/cpu/compile.cpp src/cpu/target.cpp)
    file(SHA256 ${PROJECT_SOURCE_DIR}/${source} hash)
    string(APPEND passes_hash ${hash})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  endforeach()
  set_property(SOURCE src/cpu/binaries.cpp PROPERTY COMPILE_DEFINITIONS FUSEWRIGHT_PASSES_HASH="${passes_hash}")
endif()
set_property(SOURCE src/api/cpu_back_end.cpp PROPERTY COMPILE_DEFINITIONS FUSEWRIGHT_CPU=$<BOOL:${FUSEWRIGHT_CPU}>)

include(cmake/EmbedRuntime.cmake)
target_include_directories(fusewright_cuda PRIVATE ${PROJECT_BINARY_DIR}/generated)
set_property(SOURCE src/cuda/nvrtc.cpp PROPERTY COMPILE_DEFINITIONS FUSEWRIGHT_CUDA_DIR="${CUDA_INCLUDE_DIR}/..")

add_library(fusewright SHARED)
add_library(fusewright::fusewright ALIAS fusewright)
target_link_libraries(fusewright PRIVATE ${folder_libraries})
target_compile_features(fusewright PUBLIC cxx_std_20)
target_include_directories(fusewright PUBLIC
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# LLVM stays hidden, so that it cannot clash with another copy in the process.
target_link_options(fusewright PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--no-undefined)
set_target_properties(fusewright PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_executable(fusewright_cli tools/cli/main.cpp tools/cli/commands.cpp)
target_link_libraries(fusewright_cli PRIVATE fusewright CLI11::CLI11 fmt::fmt)
target_include_directories(fusewright_cli PRIVATE src ${DLPACK_INCLUDE_DIR})
target_compile_definitions(fusewright_cli PRIVATE FUSEWRIGHT_VERSION="${PROJECT_VERSION}")
set_target_properties(fusewright_cli PROPERTIES OUTPUT_NAME fusewright INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})

if(FUSEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(FUSEWRIGHT_TESTS)
  add_executable(bench_planning tools/benchmarks/planning.cpp)
  target_link_libraries(bench_planning PRIVATE ${folder_libraries})
  add_executable(bench_first_call tools/benchmarks/first_call.cpp)
  target_link_libraries(bench_first_call PRIVATE fusewright fmt::fmt)
  target_include_directories(bench_first_call PRIVATE src ${DLPACK_INCLUDE_DIR})
  enable_testing()
  add_subdirectory(tests)
endif()
