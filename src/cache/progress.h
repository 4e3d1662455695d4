// Tells someone at a terminal why nothing seems to happen.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>

namespace fusewright {

/// From `delay` on, keeps a line up to date if `file` is a terminal. The line goes when this does.
class Progress {
 public:
  explicit Progress(size_t kernels, int file = STDERR_FILENO,
                    std::chrono::milliseconds delay = std::chrono::seconds(2));
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// From any thread.
  void advance() { ++done_; }

 private:
  void show(size_t kernels, int file, std::chrono::milliseconds delay) const;

  std::atomic<size_t> done_ = 0;
  std::promise<void> end_;
  std::future<void> ended_ = end_.get_future();
  std::thread shower_;
};

}  // namespace fusewright
