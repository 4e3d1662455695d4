// Compiles CUDA source, with no GPU needed.
#pragma once

#include <string>
#include <vector>

#include "cuda/emit.h"
#include "schedule/device_info.h"

namespace fusewright {

struct CompiledModule {
  std::string ptx;
  std::string cubin;
  /// From ptxas's report on the first kernel.
  int registers = 0;
  int spilled_bytes = 0;
};

/// The first names the chip. This does not open NVRTC.
std::vector<std::string> nvrtcOptions(const DeviceInfo& device);

CompiledModule compileCuda(const std::string& source, const DeviceInfo& device);

/// A module for each kernel, compiled in parallel.
std::vector<CompiledModule> compileEach(llvm::ArrayRef<KernelSource> kernels,
                                        const DeviceInfo& device);

/// Such as "13.0".
std::string nvrtcVersion();

}  // namespace fusewright
