// Everything about a call that follows from its arguments' metadata. Planning needs no device.
#pragma once

#include <functional>

#include "execute/argument_facts.h"
#include "execute/program.h"
#include "lower/kernel.h"
#include "segment/segmenter.h"

namespace fusewright {

/// Memory that the call allocates.
struct Allocation {
  BufferId buffer = 0;
  int64_t bytes = 0;
};

struct Step {
  int segment = 0;
  std::string_view scheduler;
  RuntimeInfo runtime;
  Schedule schedule;
  Kernel kernel;
  /// The intermediates that it writes first, and that it reads last.
  std::vector<Allocation> allocations;
  std::vector<BufferId> releases;
};

struct OpaqueStep {
  NodeId call = 0;
  std::vector<NodeId> results;
  /// How many kernels run before it.
  size_t after_steps = 0;
  std::vector<BufferId> releases;
};

struct Plan {
  Binding binding;
  Segmentation segmentation;
  std::vector<Step> steps;
  std::vector<OpaqueStep> opaque_steps;
  /// What the host evaluates at each call, in order.
  std::vector<NodeId> host_nodes;
  /// For each output that is fresh; empty for the others.
  std::vector<std::vector<int64_t>> output_strides;
  BufferId buffer_count = 0;
};

/// May replace a heuristic's schedule by any valid one. A kernel that combines a split reduction
/// is never split again.
using Rescheduler = std::function<void(Schedule&, const RuntimeInfo&)>;

Plan makePlan(const Program& program, Binding binding, llvm::ArrayRef<ArgumentFacts> arguments,
              const DeviceInfo& device, const Rescheduler& reschedule = nullptr);

}  // namespace fusewright
