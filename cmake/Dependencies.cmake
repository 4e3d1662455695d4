# Defines fusewright_dependencies: the include paths and libraries that the internals need.
#
# What comes from PyPI lies in .deps/, where tools/setup puts it, or in the site-packages of pip's
# build, which is on CMAKE_PREFIX_PATH.

set(deps ${PROJECT_SOURCE_DIR}/.deps)

find_package(fmt 9 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
set(FUSEWRIGHT_FMT fmt::fmt CACHE STRING "The target of fmt to link, such as fmt::fmt-header-only")

# Only the headers are needed, since the driver and NVIDIA's libraries are opened at run time. A
# toolkit and the wheels both keep those of the driver, NVRTC and NVTX beside cuBLASLt's.
find_path(CUDA_INCLUDE_DIR cublasLt.h REQUIRED
          HINTS ${deps}/nvidia/cu13 ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include nvidia/cu13/include)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h REQUIRED
          HINTS ${deps} ${CUDA_INCLUDE_DIR} PATH_SUFFIXES nvidia/cudnn/include)

# LLVM's package accepts only its own minor version, so the version is checked here.
file(GLOB recent_llvms /usr/lib/llvm-19/lib/cmake/llvm /usr/lib/llvm-[2-9][0-9]/lib/cmake/llvm)
find_package(LLVM REQUIRED CONFIG HINTS ${recent_llvms})
if(LLVM_VERSION_MAJOR LESS 19)
  message(FATAL_ERROR "fusewright needs LLVM 19 or later, but found ${LLVM_VERSION} in ${LLVM_DIR}. "
                      "Set LLVM_DIR, such as -DLLVM_DIR=/usr/lib/llvm-19/lib/cmake/llvm")
endif()

add_library(fusewright_dependencies INTERFACE)
target_include_directories(fusewright_dependencies INTERFACE
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fusewright_dependencies SYSTEM INTERFACE
                           ${LLVM_INCLUDE_DIRS} ${DLPACK_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
target_link_libraries(fusewright_dependencies INTERFACE LLVMSupport ${FUSEWRIGHT_FMT} Threads::Threads)
# Debian's LLVMSupport names libraries, such as Z3, that the parts used here never call.
target_link_options(fusewright_dependencies INTERFACE LINKER:--as-needed)

if(FUSEWRIGHT_CPU)
  # SLEEF is opened by the first kernel that needs it, and oneDNN by the first product.
  find_library(SLEEF_LIBRARY libsleef.so.3 REQUIRED)
  # oneDNN 2 lacks this header. Intel's wheels put their files three folders above site-packages.
  find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_common.h REQUIRED
            HINTS ${deps}/onednn/include PATH_SUFFIXES ../../../include)
  find_library(ONEDNN_LIBRARY libdnnl.so.3 REQUIRED HINTS ${ONEDNN_INCLUDE_DIR}/../lib NO_CMAKE_PATH)
  llvm_map_components_to_libnames(llvm_jit OrcJIT BitWriter InstCombine ScalarOpts nativecodegen)
  add_library(fusewright_cpu_dependencies INTERFACE)
  target_include_directories(fusewright_cpu_dependencies SYSTEM INTERFACE ${ONEDNN_INCLUDE_DIR})
  # PyTorch has a library of this name too. A process loads only one, so both use its threads.
  target_link_libraries(fusewright_cpu_dependencies INTERFACE ${llvm_jit} -l:libgomp.so.1)
endif()
