// What one call holds while it runs.
#pragma once

#include "device/device.h"
#include "execute/kernel_observer.h"
#include "fusewright/executable.h"
#include "fusewright/kernel_timer.h"
#include "ir/binding.h"
#include "plan/launch_plan.h"

namespace fusewright {

/// Allocates with the caller's allocator if there is one, and otherwise with the device's.
std::shared_ptr<void> allocateFor(const RunOptions& options, Device& device, int64_t bytes);
/// Allocates a block that leaves the call. The caller's `allocate_result`, if there is one, is told
/// the layout of the tensor in it.
std::shared_ptr<void> allocateResult(const RunOptions& options, Device& device, int64_t bytes,
                                     DType dtype, llvm::ArrayRef<int64_t> shape,
                                     llvm::ArrayRef<int64_t> strides);

struct CallState {
  CallState(const Graph& graph, const Binding& binding, Device& device, const RunOptions& options)
      : graph(graph), binding(binding), device(device), options(options) {}

  /// Notes the arguments' memory, and evaluates the scalar nodes that the host computes. Inputs
  /// past the end of `arguments` take their defaults.
  void takeArguments(llvm::ArrayRef<Argument> arguments, llvm::ArrayRef<NodeId> host_nodes);
  std::shared_ptr<void> allocate(int64_t bytes) const {
    return allocateFor(options, device, bytes);
  }
  void* addressOf(NodeId id, const Location& location) const;
  /// A view of a node that is in memory, or that has no elements.
  Tensor tensorOf(NodeId id, const Location& location) const;

  const Graph& graph;
  const Binding& binding;
  Device& device;
  const RunOptions& options;
  /// Null on a GPU, whose driver tells profilers of each kernel.
  KernelObserver* observer = device.info().isCpu() ? KernelObserver::current() : nullptr;
  /// Null unless the call is timed.
  KernelTimer* timer = nullptr;
  /// The aligned start of the arena, or null if the call has none.
  std::shared_ptr<void> arena;
  // The two maps have inline room for a call of a few kernels.
  /// The memory of each buffer that is alive.
  llvm::SmallDenseMap<BufferId, std::shared_ptr<void>, 32> memory;
  llvm::SmallDenseMap<NodeId, Scalar, 64> host_values;
};

}  // namespace fusewright
