#include "harness/guarded_device.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "llvm/Support/MathExtras.h"

namespace fusewright {

std::shared_ptr<void> GuardedDevice::allocate(int64_t bytes, Stream stream) {
  constexpr char untouched = 0x5a;
  constexpr int64_t max_guarded_bytes = int64_t{1} << 30;
  if (bytes > max_guarded_bytes) return cpu_.allocate(bytes, stream);
  static std::atomic<int> turn = 0;
  const size_t page = getpagesize();
  const size_t inside = llvm::alignTo(bytes, page);
  char* first = page + static_cast<char*>(mmap(nullptr, inside + 2 * page, PROT_NONE,
                                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(first, inside, PROT_READ | PROT_WRITE);
  const size_t gap = ++turn % 2 == 0 ? 0 : inside - llvm::alignTo(bytes, max_access_bytes);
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
