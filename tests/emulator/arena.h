// The emulated device's memory, which the tests and the runner map at one address.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace fusewright::emulator {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

/// The start of the arena: one launch, and which bytes of the rest it may touch.
struct Launch {
  int64_t blocks = 0;
  int threads = 0;
  int cluster = 1;
  int dynamic_shared_bytes = 0;
  uint32_t seed = 0;
  char arguments[32764];
  int64_t range_count = 0;
  Range ranges[8192];
};

constexpr int64_t arena_bytes = int64_t{1} << 30;
/// Between allocations. An access that strays less than this far is caught.
constexpr int64_t guard_bytes = 8192;

/// The address is in the part of the address space that AddressSanitizer leaves to programs.
inline Launch* mapArena(int file) {
  void* const address = reinterpret_cast<void*>(0x200000000000);
  void* mapped =
      mmap(address, arena_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, file, 0);
  return mapped == address ? static_cast<Launch*>(mapped) : nullptr;
}

}  // namespace fusewright::emulator
