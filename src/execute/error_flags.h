// The memory through which a GPU's kernels report a fault.
#pragma once

#include <memory>

#include "device/device.h"

namespace fusewright {

/// So many zeroed words make a flag that does not assert.
constexpr size_t error_flag_words = 2;

/// For the kernels of one graph on one device. `FaultReport` in runtime/core.cuh is the other side.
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

  /// What to pass to the kernels.
  int32_t* flag(bool asserts) const;
  /// Throws, once, if a finished kernel has reported a fault.
  void raise() const;

 private:
  const Graph& graph_;
  /// A flag that does not assert, and then one that does.
  std::shared_ptr<int32_t> words_;
};

}  // namespace fusewright
