# Installs the build, moves the package, and builds and runs the examples against it.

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

function(check_example folder program file wanted)
  run(${CMAKE_COMMAND} -S ${SOURCE}/examples/${folder} -B ${scratch}/${folder} -G ${GENERATOR}
      -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_C_COMPILER=${C_COMPILER} --no-warn-unused-cli
      "-DCMAKE_C_FLAGS=-std=c99 -pedantic-errors" -DCMAKE_PREFIX_PATH=${scratch}/moved)
  run(${CMAKE_COMMAND} --build ${scratch}/${folder})
  run(${scratch}/${folder}/${program} ${SOURCE}/examples/${file})
  if(NOT output STREQUAL "${wanted} \n")
    message(FATAL_ERROR "examples/${folder} printed: ${output}")
  endif()
endfunction()

foreach(language cpp c)
  check_example(${language} rms_norm c/rms_norm.fuse "1.00 -1.00 1.00 -1.00 0.00 0.00 1.20 1.60")
endforeach()
check_example(onnx classify onnx/linear.onnx "0.50 0.50 0.88 0.12")

run(${NM} --dynamic --demangle --defined-only ${LIBRARY})
if(output MATCHES " [A-Za-z] (llvm::[^\n]*)")
  message(FATAL_ERROR "the library exports ${CMAKE_MATCH_1}")
endif()
