#include "cache/progress.h"

#include <cstdio>

namespace fusewright {

Progress::Progress(size_t kernels, int file, std::chrono::milliseconds delay) {
  if (isatty(file) == 0) return;
  try {
    printer_ = std::thread(&Progress::show, this, kernels, file, delay);
  } catch (const std::system_error&) {
    // The process may have no more threads, and can compile without this one.
  }
}

Progress::~Progress() {
  end_.set_value();
  if (printer_.joinable()) printer_.join();
}

void Progress::show(size_t kernels, int file, std::chrono::milliseconds delay) const {
  using namespace std::chrono;
  const auto start = steady_clock::now();
  if (ended_.wait_for(delay) == std::future_status::ready) return;
  do {
    const duration<double> elapsed = steady_clock::now() - start;
    // Unlike fmt, this cannot throw, which would end the process from this thread.
    dprintf(file, "\rfusewright: compiling kernels, %zu of %zu done, %.0f s\033[K", done_.load(),
            kernels, elapsed.count());
  } while (ended_.wait_for(milliseconds(250)) != std::future_status::ready);
  dprintf(file, "\r\033[K");
}

}  // namespace fusewright
