// Tells a host's profiler of the kernels that a call runs on the CPU, where no driver does so.
//
// It is exported but not installed, and includes nothing of LLVM.
#pragma once

#include <string>

#include "fusewright/error.h"

namespace fusewright {

/// What profilers call a kernel on any device, such as "fw_pointwise_0_norm".
std::string profilerName(const std::string& kernel);

/// While it lives, it is told of each kernel in the calls that its thread makes.
class FUSEWRIGHT_API KernelObserver {
 public:
  KernelObserver();
  KernelObserver(const KernelObserver&) = delete;
  KernelObserver& operator=(const KernelObserver&) = delete;
  virtual ~KernelObserver();

  /// The observer that this thread made last, or null.
  static KernelObserver* current();

  /// These are called before and after each kernel. An exception from `begin` ends the call.
  virtual void begin(const std::string& name) = 0;
  virtual void end() noexcept = 0;

 private:
  KernelObserver* outer_;
};

/// Spans the run of one kernel. The observer may be null.
class ObservedKernel {
 public:
  ObservedKernel(KernelObserver* observer, const std::string& kernel) : observer_(observer) {
    if (observer_ != nullptr) observer_->begin(profilerName(kernel));
  }
  ObservedKernel(const ObservedKernel&) = delete;
  ObservedKernel& operator=(const ObservedKernel&) = delete;
  ~ObservedKernel() {
    if (observer_ != nullptr) observer_->end();
  }

 private:
  KernelObserver* observer_;
};

}  // namespace fusewright
