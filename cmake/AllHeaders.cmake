# Compiles every header in one translation unit, so that the build fails if two of them define the
# same type, constant or inline function. The linker would silently keep just one of the two, and a
# unity build notices only inside one folder. tools/definitions.py checks the .cpp files.

file(GLOB headers CONFIGURE_DEPENDS include/fusewright/*.h src/*/*.h)
if(NOT FUSEWRIGHT_CPU)
  list(FILTER headers EXCLUDE REGEX "/src/cpu/[^/]*$")
endif()
set(includes "")
foreach(header IN LISTS headers)
  file(RELATIVE_PATH header ${PROJECT_SOURCE_DIR} ${header})
  string(REGEX REPLACE "^(include|src)/" "" header ${header})
  string(APPEND includes "#include \"${header}\"\n")
endforeach()
set(all_headers ${PROJECT_BINARY_DIR}/generated/all_headers.cpp)
file(CONFIGURE OUTPUT ${all_headers} CONTENT "${includes}")

add_library(all_headers OBJECT ${all_headers})
set_target_properties(all_headers PROPERTIES UNITY_BUILD OFF)
target_compile_options(all_headers PRIVATE -O0)
target_compile_definitions(all_headers PRIVATE ONNX_ML ONNX_NAMESPACE=onnx)
target_include_directories(all_headers SYSTEM PRIVATE ${ONNX_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_link_libraries(all_headers PRIVATE fusewright_dependencies protobuf::libprotobuf)
if(FUSEWRIGHT_CPU)
  target_link_libraries(all_headers PRIVATE fusewright_cpu_dependencies)
endif()
