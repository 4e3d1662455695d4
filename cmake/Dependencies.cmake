# Defines fusewright_dependencies: the include paths and libraries that the internals need.

find_package(fmt 9 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# Only the headers: the driver and NVRTC are opened at run time.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include REQUIRED)
find_path(NVRTC_INCLUDE_DIR nvrtc.h HINTS ${CUDA_INCLUDE_DIR} REQUIRED)
# Without these, products are an error on a GPU.
find_path(CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${CUDA_INCLUDE_DIR})
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDA_INCLUDE_DIR})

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
                           ${LLVM_INCLUDE_DIRS} ${DLPACK_INCLUDE_DIR} ${CUDA_INCLUDE_DIR} ${NVRTC_INCLUDE_DIR})
target_link_libraries(fusewright_dependencies INTERFACE LLVMSupport fmt::fmt Threads::Threads)
# Debian's LLVMSupport names libraries, such as Z3, that the parts used here never call.
target_link_options(fusewright_dependencies INTERFACE LINKER:--as-needed)

if(FUSEWRIGHT_CPU)
  # Opened at run time, by the first kernel that needs it.
  find_library(SLEEF_LIBRARY sleef REQUIRED)
  # Only the header: oneDNN is opened by the first product. Version 2 lacks this file.
  # pip's build searches site-packages, three folders below where the wheel puts it.
  find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_common.h HINTS ${PROJECT_SOURCE_DIR}/.deps/onednn/include
            PATH_SUFFIXES ../../../include REQUIRED)
  # pip's folder for a build is temporary, so no library may be loaded from there later.
  set(onednn_dir $<IF:$<BOOL:${SKBUILD}>,/usr/local,${ONEDNN_INCLUDE_DIR}/..>)
  llvm_map_components_to_libnames(llvm_jit OrcJIT BitWriter InstCombine ScalarOpts nativecodegen)
  add_library(fusewright_cpu_dependencies INTERFACE)
  # PyTorch has a library of this name too. A process loads only one, so both use its threads.
  target_link_libraries(fusewright_cpu_dependencies INTERFACE ${llvm_jit} -l:libgomp.so.1)
endif()
