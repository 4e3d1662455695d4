cmake_minimum_required(VERSION 3.22)
project(fusewright VERSION 0.1.0 LANGUAGES C CXX)

option(FUSEWRIGHT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The reference evaluator must round after every op, so the host compiler may not fuse any.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(FUSEWRIGHT_WERROR)
  add_compile_options(-Werror)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)

# One object library for each folder of src/. A folder uses only those before it.
set(folders support ir reference simplify text indexing schedule segment lower device cuda execute api)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.cpp)
  if(sources)
    add_library(fusewright_${folder} OBJECT ${sources})
    target_link_libraries(fusewright_${folder} PUBLIC fusewright_dependencies)
    list(APPEND folder_libraries fusewright_${folder})
  endif()
endforeach()

if(FUSEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
