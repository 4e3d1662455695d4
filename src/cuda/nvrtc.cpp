#include "cuda/nvrtc.h"

#include <cuda.h>
#include <nvrtc.h>

#include "cuda/libraries.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/ThreadPool.h"
#include "support/shared_library.h"

namespace fusewright {
namespace {

struct Nvrtc {
  SharedLibrary library{"FUSEWRIGHT_NVRTC",
                        toolkitPaths(fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000)), "NVRTC",
                        "install the CUDA toolkit or the nvidia-cuda-nvrtc wheel"};
  FW_IMPORT(nvrtcVersion);
  FW_IMPORT(nvrtcGetErrorString);
  FW_IMPORT(nvrtcCreateProgram);
  FW_IMPORT(nvrtcDestroyProgram);
  FW_IMPORT(nvrtcCompileProgram);
  FW_IMPORT(nvrtcGetProgramLogSize);
  FW_IMPORT(nvrtcGetProgramLog);
  FW_IMPORT(nvrtcGetPTXSize);
  FW_IMPORT(nvrtcGetPTX);
  FW_IMPORT(nvrtcGetCUBINSize);
  FW_IMPORT(nvrtcGetCUBIN);
  std::string version;

  Nvrtc() {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    version = fmt::format("{}.{}", major, minor);
    // NVRTC opens this by name alone, and a wheel's folder is not on the loader's path.
    library.openSibling("nvrtcVersion", "libnvrtc-builtins.so." + version);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc api;
  return api;
}

void check(nvrtcResult result, const std::string& detail = "") {
  if (result != NVRTC_SUCCESS)
    throw DeviceError(
        fmt::format("NVRTC failed: {} {}", nvrtc().nvrtcGetErrorString(result), detail));
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::string withoutTerminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

int numberIn(const std::string& log, const char* pattern) {
  llvm::SmallVector<llvm::StringRef, 2> groups;
  return llvm::Regex(pattern).match(log, &groups) ? std::stoi(groups[1].str()) : 0;
}

}  // namespace

std::vector<std::string> nvrtcOptions(const DeviceInfo& device) {
  std::vector<std::string> options{"--gpu-architecture=" + device.archName(), "--std=c++17",
                                   "--fmad=false", "--ptxas-options=-v"};
  // No kernel uses textures or the device runtime, whose declarations take a sixth of the time.
  if (CUDA_VERSION >= 12040) options.emplace_back("--minimal");
  // A hit in NVRTC's own cache would leave no report.
  if (CUDA_VERSION >= 12090) options.emplace_back("--no-cache");
  return options;
}

CompiledModule compileCuda(const std::string& source, const DeviceInfo& device) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "fusewright.cu", 0, nullptr, nullptr));
  const auto destroy = llvm::make_scope_exit([&] { api.nvrtcDestroyProgram(&program); });

  std::vector<std::string> words = nvrtcOptions(device);
  // PTX for sm_90a runs on no later chip, so only the kernels that need it ask for it.
  if (llvm::StringRef(source).contains("\n// runtime/hopper.cuh\n")) words[0] += "a";
  std::vector<const char*> options;
  for (const std::string& word : words) options.push_back(word.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const std::string log =
      withoutTerminator(fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  FW_INVARIANT(result != NVRTC_ERROR_COMPILATION, "NVRTC rejects a generated kernel:\n{}", log);
  check(result, log);
  return {.ptx = withoutTerminator(fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)),
          .cubin = fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
          .registers = numberIn(log, "Used ([0-9]+) registers"),
          .spilled_bytes = numberIn(log, "([0-9]+) bytes spill stores")};
}

std::vector<CompiledModule> compileEach(llvm::ArrayRef<KernelSource> kernels,
                                        const DeviceInfo& device) {
  llvm::DefaultThreadPool pool;
  std::vector<std::shared_future<CompiledModule>> futures;
  for (const KernelSource& kernel : kernels)
    futures.push_back(pool.async([&] { return compileCuda(translationUnit(kernel), device); }));
  std::vector<CompiledModule> modules;
  for (const auto& future : futures) modules.push_back(future.get());
  return modules;
}

std::string nvrtcVersion() {
  return nvrtc().version;
}

}  // namespace fusewright
