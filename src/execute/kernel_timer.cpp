#include "fusewright/kernel_timer.h"

#include <utility>

namespace fusewright {

static thread_local KernelTimer* newest_timer = nullptr;

KernelTimer::KernelTimer() : outer_(std::exchange(newest_timer, this)) {}

KernelTimer::~KernelTimer() {
  // Timers need not end in the reverse order of their starts, as those of two coroutines show.
  KernelTimer** link = &newest_timer;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
}

KernelTimer* KernelTimer::current() {
  return newest_timer;
}

std::vector<KernelTime> KernelTimer::times() const {
  std::vector<KernelTime> times;
  times.reserve(launches_.size());
  for (const Launch& launch : launches_)
    times.emplace_back(launch.time).microseconds = launch.await();
  return times;
}

}  // namespace fusewright
