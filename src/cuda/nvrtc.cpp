#include "cuda/nvrtc.h"

#include <fmt/format.h>
#include <nvrtc.h>

#include <filesystem>
#include <fstream>

#include "cache/digest.h"
#include "cuda/driver.h"
#include "cuda/libraries.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/ThreadPool.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// The path of NVRTC. It is chosen once, so that the cache's keys describe the compiler that is
/// used.
const std::string& nvrtcFile() {
  // Never destroyed, since other threads may compile until the process ends.
  static const auto* const file = new std::string(searchFor(NvidiaLibrary::Nvrtc).locate());
  return *file;
}

int cudaVersionOfNvrtc(const SharedLibrary& library) {
  int major = 0;
  int minor = 0;
  FW_FIND(library, nvrtcVersion)(&major, &minor);
  return 1000 * major + 10 * minor;
}

/// This does not compare NVRTC with the driver: one that FUSEWRIGHT_NVRTC names may be too new for
/// this machine's driver, and still compile bundles for another.
SharedLibrary openNvrtc() {
  SharedLibrary library("NVRTC", nvrtcFile());
  const int version = cudaVersionOfNvrtc(library);
  if (cudaMajor(version) < 12)
    throw DeviceError(fmt::format("{} is NVRTC {}; fusewright needs 12.0 or later", library.path(),
                                  cudaVersionText(version)));
  openNvrtcBuiltins(library);
  return library;
}

struct Nvrtc {
  SharedLibrary library = openNvrtc();
  int version = cudaVersionOfNvrtc(library);
  FW_IMPORT(nvrtcGetNumSupportedArchs);
  FW_IMPORT(nvrtcGetSupportedArchs);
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
};

const Nvrtc& nvrtc() {
  static const Nvrtc* const api = new Nvrtc;
  return *api;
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

[[noreturn]] void throwNvrtcTooOld(const std::string& feature, int needed) {
  throw DeviceError(fmt::format(
      "{} needs NVRTC {} or later, but {} is {}; install a newer one, or set FUSEWRIGHT_NVRTC to "
      "its path",
      feature, cudaVersionText(needed), nvrtc().library.path(), cudaVersionText(nvrtc().version)));
}

void checkNvrtcKnows(const DeviceInfo& device) {
  const std::vector<int> known = nvrtcArchitectures();
  if (llvm::is_contained(known, device.arch)) return;
  // Each chip, and the first version of CUDA that has it.
  constexpr std::pair<int, int> recent_chips[] = {{100, 12080}, {101, 12080}, {120, 12080},
                                                  {103, 12090}, {121, 12090}, {88, 13000},
                                                  {110, 13000}};
  for (const auto& [arch, since] : recent_chips) {
    if (arch == device.arch && nvrtc().version < since) throwNvrtcTooOld(device.archName(), since);
  }
  throw DeviceError(fmt::format(
      "NVRTC {} at {} does not know {}, only sm_{}; set FUSEWRIGHT_NVRTC to one that does",
      cudaVersionText(nvrtc().version), nvrtc().library.path(), device.archName(),
      fmt::join(known, ", sm_")));
}

bool embedsRuntimeFile(llvm::StringRef source, const char* name) {
  return source.contains(fmt::format("\n// runtime/{}\n", name));
}

/// All the options, for this source and the NVRTC that was opened.
std::vector<std::string> optionsForSource(const std::string& source, const DeviceInfo& device) {
  std::vector<std::string> options = nvrtcOptions(device);
  // PTX for sm_90a runs on no later chip, so only the kernels that need it ask for it.
  if (embedsRuntimeFile(source, "hopper.cuh")) options[0] += "a";
  // No kernel uses textures or the device runtime, whose declarations take a sixth of the time.
  if (nvrtc().version >= 12040) options.emplace_back("--minimal");
  // A hit in NVRTC's own cache would leave no report of the registers from ptxas.
  if (nvrtc().version >= 12090) options.emplace_back("--no-cache");
  return options;
}

}  // namespace

std::vector<std::string> nvrtcOptions(const DeviceInfo& device) {
  // NVRTC would otherwise take a generic lambda for host code.
  return {"--gpu-architecture=" + device.archName(), "--std=c++17", "--fmad=false",
          "--device-as-default-execution-space", "--ptxas-options=-v"};
}

CompiledModule compileCuda(const std::string& source, const DeviceInfo& device) {
  const Nvrtc& api = nvrtc();
  checkNvrtcKnows(device);
  // The blocks of a cluster exchange their results with st.async.
  if (api.version < 12010 && embedsRuntimeFile(source, "cluster.cuh"))
    throwNvrtcTooOld("a reduction across a cluster of blocks", 12010);
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "fusewright.cu", 0, nullptr, nullptr));
  const auto destroy = llvm::make_scope_exit([&] { api.nvrtcDestroyProgram(&program); });

  const std::vector<std::string> words = optionsForSource(source, device);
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

std::string nvrtcIdentity() {
  // The first page has the sizes of the segments and the linker's build ID. Unlike a path or a
  // date, it is the same for each copy of the file, so environments can share a cache.
  std::string first_page(4096, '\0');
  std::ifstream(nvrtcFile(), std::ios::binary).read(first_page.data(), std::ssize(first_page));
  std::error_code ignored;
  return digestOf({first_page, std::to_string(std::filesystem::file_size(nvrtcFile(), ignored))});
}

std::vector<int> nvrtcArchitectures() {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> architectures(count);
  check(nvrtc().nvrtcGetSupportedArchs(architectures.data()));
  std::erase_if(architectures, [](int arch) { return arch < oldest_gpu_arch; });
  return architectures;
}

std::string describeNvrtc() {
  return nvrtc().library.describe(cudaVersionText(nvrtc().version));
}

void openNvrtcBuiltins(const SharedLibrary& nvrtc) {
  nvrtc.openSibling("libnvrtc-builtins.so." + cudaVersionText(cudaVersionOfNvrtc(nvrtc)));
}

}  // namespace fusewright
