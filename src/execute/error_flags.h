// The memory through which a GPU's kernels report a fault.
#pragma once

#include <memory>

#include "device/device.h"

namespace fusewright {

/// The length of a flag that does not assert. Its words start as zeros.
constexpr size_t error_flag_words = 2;

/// The error flags for the kernels of one graph on one device. A kernel writes to them through
/// `FaultReport` in runtime/core.cuh.
///
/// A kernel's `error_flag` points to words of host memory:
///
///   0         The kernel stores a *code* here: the number of the node that failed, plus 1.
///   1         If this is not 0, the kernel then fails a device-side assertion.
///   1 + code  Where that assertion's message starts, in bytes from word 0.
class ErrorFlags {
 public:
  /// The graph must outlive it.
  ErrorFlags(Device& device, const Graph& graph);

  /// The `error_flag` parameter of the kernels. With `asserts`, a fault also ends the CUDA context.
  int32_t* flag(bool asserts) const;
  /// Throws, once, if a finished kernel has reported a fault.
  void raise() const;

 private:
  const Graph& graph_;
  /// A flag that does not assert, and then one that does.
  std::shared_ptr<int32_t> words_;
};

}  // namespace fusewright
