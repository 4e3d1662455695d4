#include "cuda/binaries.h"

#include "cache/digest.h"
#include "cuda/nvrtc.h"
#include "cuda/runtime_files.h"
#include "llvm/ADT/StringExtras.h"

namespace fusewright {
namespace {

std::string digestOfToolchain() {
  const std::string compiler = nvrtcIdentity();
  const std::string frame = translationUnit({});
  std::vector<llvm::StringRef> parts{"cuda", compiler, frame};
  for (const RuntimeFile& file : runtimeFiles()) parts.emplace_back(file.text);
  return digestOf(parts);
}

}  // namespace

std::vector<Compilation> gpuCompilations(llvm::ArrayRef<KernelGroup> launches,
                                         const DeviceInfo& device) {
  // A plan that has only products needs no NVRTC.
  if (launches.empty()) return {};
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
