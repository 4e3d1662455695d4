// Compiles CUDA source, with no GPU needed.
#pragma once

#include <string>
#include <vector>

#include "cuda/emit.h"
#include "schedule/device_info.h"
#include "support/shared_library.h"

namespace fusewright {

struct CompiledModule {
  std::string ptx;
  std::string cubin;
  /// From ptxas's report on the first kernel.
  int registers = 0;
  int spilled_bytes = 0;
};

/// The options that decide the code, of which the first names the chip. This does not open NVRTC.
std::vector<std::string> nvrtcOptions(const DeviceInfo& device);

CompiledModule compileCuda(const std::string& source, const DeviceInfo& device);

/// A module for each kernel, compiled in parallel.
std::vector<CompiledModule> compileEach(llvm::ArrayRef<KernelSource> kernels,
                                        const DeviceInfo& device);

/// Tells one build of NVRTC from another, without opening it. Throws DeviceError if it is missing.
std::string nvrtcIdentity();

/// The architectures from sm_80 on that NVRTC compiles for, such as 90.
std::vector<int> nvrtcArchitectures();

/// NVRTC's version and the path of its file. Throws DeviceError if it is missing.
std::string describeNvrtc();

/// NVRTC opens its library of builtins by name alone, and a wheel's folder is not on the loader's
/// path. This opens it first.
void openNvrtcBuiltins(const SharedLibrary& nvrtc);

}  // namespace fusewright
