#include "harness/guarded_device.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <csetjmp>
#include <csignal>
#include <cstring>

#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

thread_local sigjmp_buf on_fault;

class GuardedKernel final : public LoadedKernel {
 public:
  explicit GuardedKernel(std::shared_ptr<LoadedKernel> kernel) : kernel_(std::move(kernel)) {}

  void launch(const Grid& grid, llvm::ArrayRef<char> arguments, Stream stream) override {
    const auto before = std::signal(SIGSEGV, [](int) { siglongjmp(on_fault, 1); });
    const bool faulted = sigsetjmp(on_fault, 1) != 0;
    if (!faulted) kernel_->launch({.blocks = grid.blocks}, arguments, stream);
    std::signal(SIGSEGV, before);
    if (faulted) throw DeviceError("a kernel faulted");
  }

 private:
  std::shared_ptr<LoadedKernel> kernel_;
};

}  // namespace

std::vector<std::shared_ptr<LoadedKernel>> GuardedDevice::load(
    llvm::ArrayRef<KernelGroup> launches) {
  std::vector<std::shared_ptr<LoadedKernel>> kernels = cpu_.load(launches);
  for (auto& kernel : kernels) kernel = std::make_shared<GuardedKernel>(kernel);
  return kernels;
}

std::shared_ptr<LoadedKernel> GuardedDevice::loadBinary(const Binary& binary) {
  return std::make_shared<GuardedKernel>(cpu_.loadBinary(binary));
}

std::shared_ptr<void> GuardedDevice::allocate(int64_t bytes, Stream stream) {
  constexpr char untouched = 0x5a;
  constexpr int64_t max_guarded_bytes = int64_t{1} << 30;
  if (bytes > max_guarded_bytes) return cpu_.allocate(bytes, stream);
  const size_t page = getpagesize();
  const size_t inside = llvm::alignTo(bytes, page);
  char* first = page + static_cast<char*>(mmap(nullptr, inside + 2 * page, PROT_NONE,
                                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(first, inside, PROT_READ | PROT_WRITE);
  const size_t gap =
      std::popcount<uint64_t>(bytes) % 2 == 0 ? 0 : inside - llvm::alignTo(bytes, max_access_bytes);
  const size_t rest = inside - gap - bytes;
  std::memset(first, untouched, gap);
  std::memset(first + gap + bytes, untouched, rest);
  return {first + gap, [=](void*) {
            EXPECT_TRUE(std::string(first, gap) + std::string(first + gap + bytes, rest) ==
                        std::string(gap + rest, untouched))
                << "a kernel wrote beside a tensor";
            munmap(first - page, inside + 2 * page);
          }};
}

}  // namespace fusewright
