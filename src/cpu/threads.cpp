#include "cpu/threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <filesystem>
#include <vector>

// GCC's interface, which LLVM's and Intel's runtimes have too. Clang's own pragmas would tie the
// library to those two, and so start a second pool beside the one in PyTorch's wheels.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void GOMP_parallel(void (*function)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_max_threads();
int omp_get_num_threads();
int omp_get_thread_num();
void omp_set_num_threads(int threads);
}
// NOLINTEND(readability-identifier-naming)

namespace fusewright::cpu {
namespace {

/// After a fork, GCC's runtime would wait for ever for threads that only the parent has.
std::atomic<bool> lost_its_threads = false;
std::atomic<bool> forks_with_threads = false;

bool mayHaveThreads() {
  std::error_code error;
  const std::filesystem::directory_iterator threads("/proc/self/task", error);
  return std::distance(threads, {}) != 1;
}

// The handlers are registered at load time, since the host program may start OpenMP's threads and
// fork before any kernel has run.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { forks_with_threads = mayHaveThreads(); }, nullptr,
                   [] { lost_its_threads = lost_its_threads || forks_with_threads; });

/// Runs with the default floating-point mode. The host program may have set a thread to flush
/// subnormals, or to round another way.
void runInDefaultMode(llvm::function_ref<void(int64_t, int64_t)> run, int64_t begin, int64_t end) {
  femode_t saved;
  fegetmode(&saved);
  fesetmode(FE_DFL_MODE);
  run(begin, end);
  fesetmode(&saved);
}

struct Work {
  int64_t blocks;
  int64_t wanted;
  llvm::function_ref<void(int64_t, int64_t)> run;
};

void doShare(void* data) {
  const Work& work = *static_cast<const Work*>(data);
  const int64_t shares = std::min<int64_t>(work.wanted, omp_get_num_threads());
  const int64_t thread = omp_get_thread_num();
  const auto start = [&](int64_t share) {
    return work.blocks / shares * share + std::min(share, work.blocks % shares);
  };
  if (thread < shares) runInDefaultMode(work.run, start(thread), start(thread + 1));
}

}  // namespace

int threadCount() {
  return lost_its_threads ? 1 : omp_get_max_threads();
}

int prepareThreadsForLibrary() {
  if (lost_its_threads) omp_set_num_threads(1);
  return threadCount();
}

void shareBlocks(int64_t blocks, int64_t wanted, llvm::function_ref<void(int64_t, int64_t)> run) {
  Work work{blocks, std::min(wanted, blocks), run};
  if (work.wanted <= 1 || threadCount() == 1) return runInDefaultMode(run, 0, blocks);
  // The whole team starts, since GCC's runtime ends the threads that a smaller one leaves out.
  GOMP_parallel(doShare, &work, 0, 0);
}

void* scratchMemory(int64_t bytes) noexcept {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max(lines.size(), bytes / sizeof(Line) + 1));
  return lines.data();
}

}  // namespace fusewright::cpu
