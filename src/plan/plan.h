// Everything about a call that follows from its arguments' metadata. Planning needs no device.
#pragma once

#include <functional>
#include <map>

#include "indexing/size_algebra.h"
#include "lower/kernel.h"
#include "plan/argument_facts.h"
#include "plan/program.h"
#include "segment/segmenter.h"

namespace fusewright {

/// Memory that the call allocates.
struct Allocation {
  BufferId buffer = 0;
  Quantity bytes;
};

/// One generated kernel, with all that it was made from.
struct Step {
  int segment = 0;
  std::string_view scheduler;
  IterationSpace space;
  RuntimeInfo runtime;
  AnySchedule schedule;
  Kernel kernel;
};

/// A product that the registry has left to a library.
struct LibraryStep {
  RuntimeInfo runtime;
  Choice choice;
};

/// One launch, or one call: an opaque one or a product.
struct Action {
  /// The steps that share the launch.
  llvm::SmallVector<int, 1> steps;
  /// The segment of a call.
  int call = -1;
  /// The buffers that it writes first.
  std::vector<Allocation> allocations;
  /// The intermediates and inputs that it uses last.
  std::vector<BufferId> releases;
};

struct Plan {
  /// The graph before any rewrite, which check mode compares with.
  std::shared_ptr<const Graph> written;
  /// Set for a class plan, whose binding is then that of the class's typical call.
  std::shared_ptr<SizeAlgebra> algebra;
  Binding binding;
  Segmentation segmentation;
  /// In the order of their segments.
  std::vector<Step> steps;
  /// By their segments.
  std::map<int, LibraryStep> library_steps;
  std::vector<Action> actions;
  /// What the host evaluates at each call, in order.
  std::vector<NodeId> host_nodes;
  /// Where each node lies if it is in memory, by NodeId.
  std::vector<Storage> storage;
  BufferId buffer_count = 0;

  /// The sizes that a class plan serves. Empty for an exact plan.
  SizeRanges ranges() const { return algebra ? algebra->ranges() : SizeRanges(); }
  /// Whether the host program or a library runs the segment with this number.
  bool isCall(int segment, const Graph& graph) const {
    return library_steps.contains(segment) || segmentation.segments[segment].isOpaque(graph);
  }
  KernelGroup kernelsOf(const Action& action) const;
  /// The kernels of each action that is no call.
  std::vector<KernelGroup> launches() const;
};

/// May replace a heuristic's schedule by any valid one. For a kernel that finishes another's
/// reductions, one that would not is ignored.
using Rescheduler = std::function<void(AnySchedule&, const RuntimeInfo&)>;

Plan makePlan(const Program& program, Binding binding, llvm::ArrayRef<ArgumentFacts> arguments,
              const DeviceInfo& device, const Rescheduler& reschedule = nullptr,
              std::shared_ptr<SizeAlgebra> algebra = nullptr);

}  // namespace fusewright
