#include "execute/kernel_observer.h"

#include <utility>

#include "cuda/spelling.h"

namespace fusewright {

static thread_local KernelObserver* newest = nullptr;

std::string profilerName(const std::string& kernel) {
  return "fw_" + identifierFrom(kernel, "kernel");
}

KernelObserver::KernelObserver() : outer_(std::exchange(newest, this)) {}

KernelObserver::~KernelObserver() {
  newest = outer_;
}

KernelObserver* KernelObserver::current() {
  return newest;
}

}  // namespace fusewright
