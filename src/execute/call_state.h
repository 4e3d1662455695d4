// What one call holds while it runs.
#pragma once

#include "device/device.h"
#include "execute/plan.h"
#include "fusewright/executable.h"

namespace fusewright {

struct CallState {
  /// Takes over the arguments, which are complete.
  CallState(const Graph& graph, const Plan& plan, Device& device, const RunOptions& options,
            std::vector<Argument> arguments);

  std::shared_ptr<void> allocate(int64_t bytes) const;
  /// The value of a node that is in memory, or empty.
  Tensor tensorOf(NodeId id) const;

  const Graph& graph;
  const Plan& plan;
  Device& device;
  const RunOptions& options;
  /// Each buffer that is alive.
  llvm::SmallDenseMap<BufferId, std::shared_ptr<void>, 16> memory;
  /// Of the plan's host nodes.
  llvm::DenseMap<NodeId, Scalar> host_values;
};

}  // namespace fusewright
