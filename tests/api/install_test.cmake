# Installs the build, moves the package, and builds and runs examples/cpp against it.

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

run(${CMAKE_COMMAND} -S ${SOURCE}/examples/cpp -B ${scratch}/example -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${scratch}/moved)
run(${CMAKE_COMMAND} --build ${scratch}/example)
run(${scratch}/example/rms_norm)
if(NOT output STREQUAL "1.00 -1.00 1.00 -1.00 0.00 0.00 1.20 1.60 \n")
  message(FATAL_ERROR "the example printed: ${output}")
endif()

run(${NM} --dynamic --demangle --defined-only ${LIBRARY})
if(output MATCHES " [A-Za-z] (llvm::[^\n]*)")
  message(FATAL_ERROR "the library exports ${CMAKE_MATCH_1}")
endif()
