#include "cpu/cpu_device.h"

#include <atomic>
#include <cstring>

#include "cpu/compile.h"
#include "cpu/emit.h"
#include "cpu/linker.h"
#include "cpu/memory_pool.h"
#include "cpu/threads.h"
#include "llvm/Support/ThreadPool.h"

namespace fusewright {
namespace {

// Waking a thread and waiting for it takes a few microseconds, as this many instructions for single
// lanes do.
constexpr double instructions_worth_a_thread = 100'000;

class CpuKernel final : public LoadedKernel {
 public:
  explicit CpuKernel(std::shared_ptr<void> function) : function_(std::move(function)) {}

  void launch(const Grid& grid, llvm::ArrayRef<char> arguments, Stream /*stream*/) override {
    auto* run = reinterpret_cast<void (*)(const char*, int64_t, int64_t)>(function_.get());
    const double wanted = std::min(grid.instructions / instructions_worth_a_thread, 1e6);
    cpu::shareBlocks(grid.blocks, static_cast<int64_t>(wanted),
                     [&](int64_t first, int64_t end) { run(arguments.data(), first, end); });
  }

 private:
  std::shared_ptr<void> function_;
};

struct Missing {
  std::string name;
  std::unique_ptr<cpu::Code> code;
  std::string object;
};

void compileAll(std::unordered_map<std::string, Missing>& missing) {
  const auto compile = [](Missing& kernel) {
    kernel.object =
        cpu::compile(*std::exchange(kernel.code, nullptr), kernel.name, cpu::Output::Object);
  };
  if (missing.size() == 1) return compile(missing.begin()->second);
  llvm::DefaultThreadPool pool;
  std::vector<std::shared_future<void>> futures;
  for (auto& [key, kernel] : missing) futures.push_back(pool.async(compile, std::ref(kernel)));
  for (const auto& future : futures) future.get();
}

}  // namespace

CpuDevice::CpuDevice(cpu::Target target)
    : target_(std::move(target)), info_(typicalCpu(target_.name, target_.vector_bytes)) {}

std::vector<std::shared_ptr<LoadedKernel>> CpuDevice::load(llvm::ArrayRef<KernelGroup> launches) {
  static std::atomic<int64_t> kernels_so_far = 0;
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> keys;
  std::unordered_map<std::string, Missing> missing;
  for (const KernelGroup& launch : launches) {
    std::unique_ptr<cpu::Code> code = cpu::emitLlvm(*launch[0], target_);
    const std::string& key = keys.emplace_back(code->finish());
    if (!loaded_.contains(key))
      missing.try_emplace(key,
                          Missing{fmt::format("kernel_{}", kernels_so_far++), std::move(code)});
  }
  compileAll(missing);
  for (const auto& [key, kernel] : missing)
    loaded_.emplace(key, std::make_shared<CpuKernel>(cpu::link(kernel.object, kernel.name)));

  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  for (const std::string& key : keys) kernels.push_back(loaded_.at(key));
  return kernels;
}

std::shared_ptr<void> CpuDevice::allocate(int64_t bytes, Stream /*stream*/) {
  return cpu::allocatePooled(bytes);
}

void CpuDevice::copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

}  // namespace fusewright
