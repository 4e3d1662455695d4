// What one call holds while it runs.
#pragma once

#include "device/device.h"
#include "execute/kernel_observer.h"
#include "fusewright/executable.h"
#include "ir/binding.h"
#include "plan/launch_plan.h"

namespace fusewright {

/// With the caller's allocator if there is one.
std::shared_ptr<void> allocateFor(const RunOptions& options, Device& device, int64_t bytes);
/// The same for a block that leaves the call, and that holds a tensor with this layout.
std::shared_ptr<void> allocateResult(const RunOptions& options, Device& device, int64_t bytes,
                                     DType dtype, llvm::ArrayRef<int64_t> shape,
                                     llvm::ArrayRef<int64_t> strides);

struct CallState {
  CallState(const Graph& graph, const Binding& binding, Device& device, const RunOptions& options)
      : graph(graph), binding(binding), device(device), options(options) {}

  /// Shares their memory, and evaluates the host's nodes. Inputs past the end take their defaults.
  void takeArguments(llvm::ArrayRef<Argument> arguments, llvm::ArrayRef<NodeId> host_nodes);
  std::shared_ptr<void> allocate(int64_t bytes) const {
    return allocateFor(options, device, bytes);
  }
  void* addressOf(NodeId id, const Location& location) const;
  /// The value of a node that is in memory, or empty.
  Tensor tensorOf(NodeId id, const Location& location) const;

  const Graph& graph;
  const Binding& binding;
  Device& device;
  const RunOptions& options;
  /// Null on a GPU, whose driver tells profilers of each kernel.
  KernelObserver* observer = device.info().isCpu() ? KernelObserver::current() : nullptr;
  /// Aligned; null if the call has none.
  std::shared_ptr<void> arena;
  // Both have room for a call of a few kernels without the heap.
  /// Each buffer that is alive.
  llvm::SmallDenseMap<BufferId, std::shared_ptr<void>, 32> memory;
  llvm::SmallDenseMap<NodeId, Scalar, 64> host_values;
};

}  // namespace fusewright
