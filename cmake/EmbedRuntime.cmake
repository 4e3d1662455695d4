# Writes runtime_files.inc: the files of runtime/ as string literals, each after those that it uses.

set(embedded "")
foreach(name ptx core cover math fp8 packed random combiners row_threads cluster attention
             attention_rows attention_softmax
             attention_mma hopper attention_dealing attention_loads attention_stages
             attention_producer attention_consumer attention_wgmma)
  set(path ${PROJECT_SOURCE_DIR}/runtime/${name}.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(APPEND embedded "{\"${name}.cuh\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/runtime_files.inc CONTENT "@embedded@" @ONLY)
