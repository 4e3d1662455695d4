// Shows a progress line on a terminal during a long compile.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>

namespace fusewright {

/// If `file` is a terminal, keeps a line there up to date once `delay` has passed. The destructor
/// erases the line.
class Progress {
 public:
  explicit Progress(size_t kernels, int file = STDERR_FILENO,
                    std::chrono::milliseconds delay = std::chrono::seconds(2));
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Counts one more kernel as done. Any thread may call it.
  void advance() { ++done_; }

 private:
  void show(size_t kernels, int file, std::chrono::milliseconds delay) const;

  std::atomic<size_t> done_ = 0;
  std::promise<void> end_;
  std::future<void> ended_ = end_.get_future();
  std::thread printer_;
};

}  // namespace fusewright
