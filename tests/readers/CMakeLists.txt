# A libFuzzer target for a reader: NAME_fuzzer.cpp, with the folders of src/ that it needs. An
# ordinary build only compiles it, so that it stays whole and clang-tidy sees it.
function(add_reader name)
  if(FUSEWRIGHT_FUZZ_READERS)
    add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cpp)
  endif()
  list(TRANSFORM ARGN PREPEND fusewright_)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
  target_include_directories(${name}_fuzzer PRIVATE ..)
endfunction()

add_reader(fuse support sizes ir ops text)
add_reader(bundle support sizes ir)
if(FUSEWRIGHT_FUZZ_READERS)
  # Their folders would bring in the whole compiler.
  target_sources(bundle_fuzzer PRIVATE ../../src/bundle/bundle_file.cpp ../../src/bundle/bundle_json.cpp
                 ../../src/cache/digest.cpp)
endif()
add_reader(npy support)
add_reader(safetensors support)
