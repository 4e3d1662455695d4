# Writes runtime_files.inc: the files of runtime/ as string literals, each after those that it uses.

set(embedded "")
foreach(name ptx core records cover math fp8 packed random combiners row_threads sort cluster hopper
             tiles/pieces tiles/tasks tiles/tile_finder tiles/thread_loads
             tiles/pipeline tiles/tma_loads tiles/tile_names tiles/tile_schedulers
             tiles/mma_sync tiles/padded_tiles tiles/fragments
             tiles/online_softmax tiles/attention_mma tiles/attention_shared_memory
             tiles/attention_producer tiles/attention_consumer tiles/attention_wgmma
             tiles/lists tiles/gradient_sums tiles/gradient_mma tiles/gradient_wgmma
             tiles/matmul_tasks tiles/matmul_tiles tiles/matmul_groups tiles/matmul_scales
             tiles/matmul_mma tiles/matmul_wgmma tiles/pairs tiles/matmul_thin)
  set(path ${PROJECT_SOURCE_DIR}/runtime/${name}.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(APPEND embedded "{\"${name}.cuh\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/runtime_files.inc CONTENT "@embedded@" @ONLY)
