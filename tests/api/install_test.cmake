# Installs the build, moves the package, and builds and runs examples/cpp and examples/c against it.

function(run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

set(ENV{FUSEWRIGHT_CACHE_DIR} off)
set(scratch ${BUILD}/install_test)
file(REMOVE_RECURSE ${scratch})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/installed)
file(RENAME ${scratch}/installed ${scratch}/moved)
run(${scratch}/moved/bin/fusewright devices)

foreach(language cpp c)
  run(${CMAKE_COMMAND} -S ${SOURCE}/examples/${language} -B ${scratch}/${language} -G ${GENERATOR}
      -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_C_COMPILER=${C_COMPILER} --no-warn-unused-cli
      "-DCMAKE_C_FLAGS=-std=c99 -pedantic-errors" -DCMAKE_PREFIX_PATH=${scratch}/moved)
  run(${CMAKE_COMMAND} --build ${scratch}/${language})
  run(${scratch}/${language}/rms_norm ${SOURCE}/examples/c/rms_norm.fuse)
  if(NOT output STREQUAL "1.00 -1.00 1.00 -1.00 0.00 0.00 1.20 1.60 \n")
    message(FATAL_ERROR "examples/${language} printed: ${output}")
  endif()
endforeach()

run(${NM} --dynamic --demangle --defined-only ${LIBRARY})
if(output MATCHES " [A-Za-z] (llvm::[^\n]*)")
  message(FATAL_ERROR "the library exports ${CMAKE_MATCH_1}")
endif()
