#include "support/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// A cache line, and the widest vector of any CPU.
constexpr int64_t alignment = 64;

/// Asking the kernel how much is free costs more than a smaller allocation does.
constexpr int64_t smallest_checked_bytes = int64_t{32} << 20;

/// A system call costs too much to be made for a smaller block.
constexpr int64_t smallest_discarded_bytes = int64_t{128} << 10;
constexpr int64_t huge_page_bytes = int64_t{2} << 20;

/// The number that follows `label` in one of the kernel's status files.
std::optional<int64_t> statusNumber(const char* file, llvm::StringRef label) {
  const auto buffer = llvm::MemoryBuffer::getFileAsStream(file);
  if (!buffer) return std::nullopt;
  llvm::StringRef text = (*buffer)->getBuffer();
  text = text.substr(text.find(label)).substr(label.size()).ltrim();
  int64_t number = 0;
  if (text.consumeInteger(10, number)) return std::nullopt;
  return number;
}

/// The memory that can still be used. This must be checked, because Linux grants memory that it
/// does not have, and kills the process that then touches it.
int64_t availableBytes() {
  int64_t available = std::numeric_limits<int64_t>::max();
  if (const auto kib = statusNumber("/proc/meminfo", "MemAvailable:"))
    available = (*kib + statusNumber("/proc/meminfo", "SwapFree:").value_or(0)) * 1024;
  if (const auto container_limit = statusNumber("/sys/fs/cgroup/memory.max", "")) {
    const int64_t used = statusNumber("/sys/fs/cgroup/memory.stat", "anon ").value_or(0);
    available = std::min(available, *container_limit - used);
  }
  return available;
}

[[noreturn]] void throwOutOfMemory(int64_t bytes, std::string_view purpose, std::string_view why) {
  throw DeviceError(fmt::format("out of CPU memory: {} needs {} bytes, but {}; use smaller sizes",
                                purpose, bytes, why));
}

/// Gives `advice` for the whole units of memory among these bytes.
void adviseWholeUnits(void* data, int64_t bytes, int64_t unit, int advice) {
  auto space = static_cast<size_t>(bytes);
  if (std::align(unit, unit, data, space) != nullptr)
    madvise(data, llvm::alignDown(space, unit), advice);
}

struct HostDeleter {
  int64_t bytes = 0;

  void operator()(void* memory) const {
    // malloc returns only the top of its heap, so a freed weight would stay in memory.
    if (bytes >= smallest_discarded_bytes) discardPages(memory, bytes);
    std::free(memory);
  }
};

}  // namespace

std::shared_ptr<void> allocateHostMemory(int64_t bytes, std::string_view purpose) {
  if (bytes >= smallest_checked_bytes) {
    const int64_t available = availableBytes();
    if (bytes > available)
      throwOutOfMemory(bytes, purpose, fmt::format("only {} are available", available));
  }
  void* data = std::aligned_alloc(alignment, llvm::alignTo(std::max<int64_t>(bytes, 1), alignment));
  if (data == nullptr) throwOutOfMemory(bytes, purpose, "the system refused them");
  return {data, HostDeleter{bytes}};
}

bool isHostMemory(const std::shared_ptr<void>& owner) {
  return std::get_deleter<HostDeleter>(owner) != nullptr;
}

void discardPages(void* data, int64_t bytes) {
  adviseWholeUnits(data, bytes, sysconf(_SC_PAGESIZE), MADV_DONTNEED);
}

void adviseHugePages(void* data, int64_t bytes) {
  adviseWholeUnits(data, bytes, huge_page_bytes, MADV_HUGEPAGE);
}

}  // namespace fusewright
