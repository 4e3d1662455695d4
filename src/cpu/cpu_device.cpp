#include "cpu/cpu_device.h"

#include <cstring>

#include "cpu/binaries.h"
#include "cpu/linker.h"
#include "cpu/memory_pool.h"
#include "cpu/onednn.h"
#include "cpu/panel_matmuls.h"
#include "cpu/threads.h"
#include "cpu/winograd.h"
#include "schedule/cpu_library.h"

namespace fusewright {
namespace {

// Waking a thread and waiting for it takes a few microseconds. That is as long as this many
// operations on single elements take in vectorized code.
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

}  // namespace

CpuDevice::CpuDevice(cpu::Target target) : target_(std::move(target)), info_(target_.info()) {}

std::vector<std::shared_ptr<LoadedKernel>> CpuDevice::load(llvm::ArrayRef<KernelGroup> launches) {
  return cache_.load(cpu::cpuCompilations(launches, target_),
                     [&](const Binary& binary) { return loadBinary(binary); });
}

std::shared_ptr<LoadedKernel> CpuDevice::loadBinary(const Binary& binary) {
  return std::make_shared<CpuKernel>(cpu::link(binary.bytes, binary.symbol));
}

std::unique_ptr<LoadedProduct> CpuDevice::loadProduct(const Product& product) {
#ifdef __x86_64__
  switch (chooseCpuLibrary(product.node, product.b.shape, product.weight != nullptr, info_)) {
    case CpuLibrary::Panels: return cpu::loadPanelMatmul(product);
    case CpuLibrary::Winograd: return cpu::loadWinograd(product);
    case CpuLibrary::OneDnn: break;
  }
#endif
  return cpu::loadWithOneDnn(product);
}

std::shared_ptr<void> CpuDevice::allocate(int64_t bytes, Stream /*stream*/) {
  return cpu::allocatePooled(bytes);
}

void CpuDevice::copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

}  // namespace fusewright
