// What one call holds while it runs.
#pragma once

#include "device/device.h"
#include "fusewright/executable.h"
#include "ir/binding.h"

namespace fusewright {

struct CallState {
  CallState(const Graph& graph, const Binding& binding, Device& device, const RunOptions& options)
      : graph(graph), binding(binding), device(device), options(options) {}

  /// Shares their memory, and evaluates the host's nodes. Inputs past the end take their defaults.
  void takeArguments(llvm::ArrayRef<Argument> arguments, llvm::ArrayRef<NodeId> host_nodes);
  std::shared_ptr<void> allocate(int64_t bytes) const;
  /// The value of a node that is in memory, or empty.
  Tensor tensorOf(NodeId id, BufferId buffer, std::vector<int64_t> strides) const;

  const Graph& graph;
  const Binding& binding;
  Device& device;
  const RunOptions& options;
  // Both have room for a call of a few kernels without the heap.
  /// Each buffer that is alive.
  llvm::SmallDenseMap<BufferId, std::shared_ptr<void>, 32> memory;
  llvm::SmallDenseMap<NodeId, Scalar, 64> host_values;
};

}  // namespace fusewright
