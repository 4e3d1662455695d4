// Shows the kernels that run on the CPU in torch.profiler.
#pragma once

#include <nanobind/nanobind.h>

#include "execute/kernel_observer.h"

namespace fusewright::python {

/// Whether PyTorch has been imported, and its profiler is recording.
bool isTorchProfiling();

/// Records a range for each kernel. Its methods take the GIL themselves.
class TorchProfilerRanges final : public KernelObserver {
 public:
  void begin(const std::string& name) override;
  void end() noexcept override;

 private:
  /// The context manager of the kernel that runs.
  nanobind::object range_;
};

}  // namespace fusewright::python
