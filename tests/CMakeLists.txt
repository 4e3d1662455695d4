find_package(GTest REQUIRED)

# One test program for each of these folders, linked with that folder of src/ and those before it.
set(below "")
foreach(folder support sizes ir ops reference simplify text)
  list(APPEND below fusewright_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${folder}_tests ${sources})
  target_link_libraries(${folder}_tests PRIVATE ${below} GTest::gmock GTest::gtest_main)
  target_include_directories(${folder}_tests PRIVATE .)
  target_compile_options(${folder}_tests PRIVATE -O0)
  target_compile_definitions(${folder}_tests PRIVATE FUSEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${folder} COMMAND ${folder}_tests)
endforeach()

add_subdirectory(readers)

# A program of its own, so that a build with ThreadSanitizer needs no other test.
add_executable(thread_tests threads/threads_test.cpp)
target_link_libraries(thread_tests PRIVATE ${folder_libraries} GTest::gtest_main)
add_test(NAME threads COMMAND thread_tests)

# The emulator's runner has the sanitizers' runtimes, which the kernels that it loads call.
add_executable(emulator_runner emulator/runner.cpp emulator/hopper.cpp)
target_include_directories(emulator_runner PRIVATE .)
target_link_options(emulator_runner PRIVATE -fsanitize=address,undefined)
set_target_properties(emulator_runner PROPERTIES ENABLE_EXPORTS ON)

# Fibers switch stacks behind AddressSanitizer's back, so only heap and shared memory are watched.
# The runner has all libraries that a kernel calls, so the linker need not read them each time.
set(emulator_flags -std=c++20 -O0 -w -shared -nostdlib -fPIC -fno-exceptions -ffp-contract=off -fno-strict-aliasing
    -fsanitize=address,alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero
    -fno-sanitize-recover=all)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  list(APPEND emulator_flags -mllvm -asan-stack=0 -fsanitize-address-outline-instrumentation)
else()
  list(APPEND emulator_flags --param=asan-stack=0)
endif()
list(JOIN emulator_flags "\",\"" emulator_flags)

# The tests of the other folders share one program, which runs kernels on the emulator, a GPU or
# the CPU.
set(sources emulator/emulated_device.cpp emulator/emulated_library.cpp)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP harness)
set(shared_folders harness indexing schedule segment lower cache cuda plan bundle execute tiles api tooling
                   explain fuzz)
if(FUSEWRIGHT_CPU)
  list(APPEND shared_folders cpu)
endif()
foreach(folder IN LISTS shared_folders)
  file(GLOB more CONFIGURE_DEPENDS ${folder}/*.cpp)
  set_source_files_properties(${more} PROPERTIES UNITY_GROUP ${folder})
  list(APPEND sources ${more})
endforeach()
add_executable(compiler_tests ${sources})
set_target_properties(compiler_tests PROPERTIES UNITY_BUILD_MODE GROUP)
target_link_libraries(compiler_tests PRIVATE ${folder_libraries} GTest::gmock)
target_include_directories(compiler_tests PRIVATE .)
target_compile_options(compiler_tests PRIVATE -O0)
target_compile_definitions(compiler_tests PRIVATE
                           FUSEWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           FUSEWRIGHT_CLI="$<TARGET_FILE:fusewright_cli>"
                           EMULATOR_COMPILER="${CMAKE_CXX_COMPILER}"
                           EMULATOR_FLAGS="${emulator_flags}"
                           EMULATOR_RUNNER="$<TARGET_FILE:emulator_runner>")
add_dependencies(compiler_tests emulator_runner fusewright_cli)
add_subdirectory(cuda/mocks)

# Parts of about equal length, so that CTest can run them side by side.
add_test(NAME compiler COMMAND compiler_tests --gtest_filter=-*RandomFusions*:Sabotage*:*Cpu*)
add_test(NAME sabotage COMMAND compiler_tests --gtest_filter=Sabotage*)
add_test(NAME nvrtc12 COMMAND compiler_tests --gtest_filter=*InEachVersion)
set_tests_properties(nvrtc12 PROPERTIES ENVIRONMENT FUSEWRIGHT_NVRTC=${deps}/nvidia/cuda_nvrtc/lib/libnvrtc.so.12)
foreach(part RANGE 3)
  add_test(NAME random_fusions_${part} COMMAND compiler_tests --gtest_filter=*RandomFusions*/${part})
  add_test(NAME more_random_fusions_${part} COMMAND compiler_tests --gtest_filter=*RandomFusions*/${part})
  set_tests_properties(more_random_fusions_${part} PROPERTIES LABELS full TIMEOUT 7200
                       ENVIRONMENT "FUSEWRIGHT_FUZZ_SEED=1000000;FUSEWRIGHT_FUZZ_CASES=2500")
endforeach()

if(FUSEWRIGHT_CPU)
  # The kernels' tests again: on this machine's chip and, as far as it has their instructions, on one
  # with AVX2 and on one with no extensions.
  set(chips host)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    list(APPEND chips x86-64-v3 x86-64)
  endif()
  set(run_on_cpu compiler_tests --gtest_filter=-Cli.*:Emit.*:Nvrtc.*:Mock*:LargeTensors.* --device=cpu)
  set(seed 0)
  foreach(chip IN LISTS chips)
    string(REPLACE host "" arch ${chip})
    add_test(NAME cpu_${chip} COMMAND ${run_on_cpu})
    add_test(NAME more_cpu_${chip} COMMAND compiler_tests --gtest_filter=*RandomFusions*:*Cpu*:LargeTensors.* --device=cpu)
    set_tests_properties(cpu_${chip} PROPERTIES ENVIRONMENT "FUSEWRIGHT_CPU_ARCH=${arch};FUSEWRIGHT_FUZZ_SEED=${seed}")
    set_tests_properties(more_cpu_${chip} PROPERTIES LABELS full TIMEOUT 7200 ENVIRONMENT
                         "FUSEWRIGHT_CPU_ARCH=${arch};FUSEWRIGHT_FUZZ_SEED=1${seed}00;FUSEWRIGHT_FUZZ_CASES=2500;FUSEWRIGHT_F32_STEP=17")
    math(EXPR seed "${seed} + 600")
  endforeach()
endif()

add_test(NAME install COMMAND ${CMAKE_COMMAND}
         -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR}
         -DCOMPILER=${CMAKE_CXX_COMPILER} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:fusewright>
         -DC_COMPILER=${CMAKE_C_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/api/install_test.cmake)
