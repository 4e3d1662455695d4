#include "cuda/binaries.h"

#include <cuda.h>

#include "cuda/nvrtc.h"
#include "cuda/runtime_files.h"
#include "device/digest.h"
#include "llvm/ADT/StringExtras.h"

namespace fusewright {
namespace {

/// It has the version of the build's headers, since asking NVRTC for its own would open it.
std::string digestOfToolchain() {
  const std::string version = std::to_string(CUDA_VERSION);
  const std::string frame = translationUnit({});
  std::vector<llvm::StringRef> parts{"cuda", version, frame};
  for (const RuntimeFile& file : runtimeFiles()) parts.emplace_back(file.text);
  return digestOf(parts);
}

}  // namespace

std::vector<Compilation> gpuCompilations(llvm::ArrayRef<KernelGroup> launches,
                                         const DeviceInfo& device) {
  // Never destroyed, since other threads may compile until the process ends.
  static const auto* const toolchain = new std::string(digestOfToolchain());
  const std::string options = llvm::join(nvrtcOptions(device), " ");
  std::vector<Compilation> compilations;
  for (const KernelGroup& launch : launches) {
    const auto emit = [&launch, &device]() -> Compilation::Compile {
      return [source = emitCuda(launch), &device] {
        return Binary{source.name, compileCuda(translationUnit(source), device).cubin};
      };
    };
    compilations.push_back({digestOf({*toolchain, options, fingerprint(launch)}), emit});
  }
  return compilations;
}

std::vector<Binary> compileForGpu(llvm::ArrayRef<KernelGroup> launches, const DeviceInfo& device) {
  return makeBinaries(gpuCompilations(launches, device));
}

}  // namespace fusewright
